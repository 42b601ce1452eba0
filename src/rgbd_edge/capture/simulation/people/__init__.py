"""People: a body of any build, in a pose, in clothes."""
