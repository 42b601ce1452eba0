"""Files under /sys, /proc and /etc. Standard library only, so that the doctor answers in a broken install."""

from pathlib import Path

ROOT = Path("/")


def stated(path: Path) -> str:
    """A system file's text, or "" where it is absent or closed to this user, as in a container."""
    try:
        # A sensor that is powered down answers "try again", which reads as None.
        return (path.read_bytes() or b"").decode("utf-8", "replace").strip("\0\n ")
    except OSError:
        return ""
