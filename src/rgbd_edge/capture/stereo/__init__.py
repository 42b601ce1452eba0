"""Depth from two ordinary cameras. This module tells a stereo source by its name, without loading more."""

from pathlib import Path

PREFIX = "stereo:"


def kitti_folder(folder: Path) -> Path | None:
    """The folder that holds KITTI's left images: this one, or the training/ of the object set."""
    for one in (folder, folder / "training"):
        if (one / "image_2").is_dir() or (one / "image_02" / "data").is_dir():
            return one
    return None


def is_stereo(source: str) -> bool:
    if source.startswith(PREFIX):
        return True
    folder = Path(source).expanduser()
    if source == "stereo" and not folder.exists():
        return True
    if not source or not folder.is_dir() or (folder / "color").is_dir():
        return False
    return bool(kitti_folder(folder)) or all(any(folder.glob(f"{side}*")) for side in ("left", "right"))
