"""Label formats, read as labelled frames."""
