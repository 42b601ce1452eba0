"""Text from users' files and devices, which must not be able to steer a terminal."""


def printable(text: str) -> str:
    """What cannot be printed is escaped, as in Python."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
