"""Turning a recording into a dataset, with a model as the labeller. Needs no torch."""
