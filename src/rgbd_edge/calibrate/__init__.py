"""Camera calibration and INT8 activation ranges."""
