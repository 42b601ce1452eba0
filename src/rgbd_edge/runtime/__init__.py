"""Running a model on frames."""
