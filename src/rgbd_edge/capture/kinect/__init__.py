"""Kinect cameras and recordings."""
