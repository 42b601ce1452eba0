"""Inference back ends."""
