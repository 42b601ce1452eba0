"""Training: the loop, losses and augmentation. Needs torch."""
