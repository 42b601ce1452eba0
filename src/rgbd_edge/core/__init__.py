"""The types and small algorithms that every other package shares."""
