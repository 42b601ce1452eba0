"""Telling a RealSense recording from other ROS bags, with no SDK and without reading its images."""

import sqlite3
from contextlib import closing
from pathlib import Path

_INDEX_FIELD = b"index_pos="
_HEAD_BYTES = 8192
_INDEX_BYTES = 2**20


def is_realsense_recording(text: str) -> bool:
    path = Path(text).expanduser()
    check = {".bag": _is_realsense_bag, ".db3": _is_realsense_db3}.get(path.suffix.lower())
    try:
        return check is not None and path.is_file() and check(path)
    except (OSError, ValueError, sqlite3.Error):
        return False  # the reader of ROS bags says what is wrong with it


def _is_realsense_bag(path: Path) -> bool:
    """The SDK's own topic is listed in the index. A file that was cut short still starts with it."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        file.seek(int.from_bytes(head.partition(_INDEX_FIELD)[2][:8], "little"))
        return b"topic=/file_version" in head + file.read(_INDEX_BYTES)


def _is_realsense_db3(path: Path) -> bool:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
        return bool(database.execute("SELECT 1 FROM topics WHERE name GLOB '/device_0/sensor_*'").fetchone())
