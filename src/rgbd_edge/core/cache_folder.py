"""Where files that can be made again are kept."""

import os
from pathlib import Path

FOLDER_VARIABLE = "RGBD_EDGE_CACHE"


def cache_folder() -> Path:
    general = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get(FOLDER_VARIABLE) or general / "rgbd-edge").expanduser()
