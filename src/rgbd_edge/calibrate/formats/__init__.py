"""One reader for each calibration format of other tools."""
