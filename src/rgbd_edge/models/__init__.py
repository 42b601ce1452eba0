"""The networks and their checkpoints. Needs torch."""
