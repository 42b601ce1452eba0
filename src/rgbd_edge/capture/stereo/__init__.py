"""Depth from two ordinary cameras."""
