"""Sources of aligned frames."""
