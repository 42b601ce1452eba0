"""The architectures, one sub-package each behind `registry`, and their checkpoints. Needs torch."""
