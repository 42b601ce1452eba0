"""Training: the loop, losses and augmentation. All but pre-labelling needs torch."""
