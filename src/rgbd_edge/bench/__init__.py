"""Accuracy, latency and parity measurements."""
