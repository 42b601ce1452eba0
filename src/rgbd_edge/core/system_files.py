"""Files under /sys, /proc and /etc. Standard library only, so that the doctor answers in a broken install."""

from pathlib import Path

ROOT = Path("/")


def stated(path: Path) -> str:
    """A system file's text, or "" where it is absent or closed to this user, as in a container."""
    try:
        return path.read_text("utf-8", "replace").strip("\0\n ")
    except OSError:
        return ""


def printable(text: str) -> str:
    """A device names itself, and must not be able to steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
