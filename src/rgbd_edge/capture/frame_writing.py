"""Writing frames as files, for recordings and datasets alike."""

from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge.capture.frame_files import COLOR_FOLDER, DEPTH_FOLDER
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import atomic_path

Encoded = dict[str, bytes]  # by path within the folder
_TIFF_UNCOMPRESSED = (cv2.IMWRITE_TIFF_COMPRESSION, 1)  # floats compress slowly and little


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists. Give a new or empty folder.")


def encode_frame(stem: str, color: np.ndarray | None, stored_depth: np.ndarray | None) -> Encoded:
    """Lossless files for RGB color, and for depth in uint16 units or float32 meters."""
    files = {}
    if color is not None:
        files[f"{COLOR_FOLDER}/{stem}.png"] = cv2.imencode(".png", cv2.cvtColor(color, cv2.COLOR_RGB2BGR))
    if stored_depth is not None:
        suffix, settings = (".tiff", _TIFF_UNCOMPRESSED) if stored_depth.dtype.kind == "f" else (".png", ())
        files[f"{DEPTH_FOLDER}/{stem}{suffix}"] = cv2.imencode(suffix, stored_depth, settings)
    return {name: data.tobytes() for name, (_, data) in files.items()}


def write_frame(folder: Path, files: Encoded) -> None:
    """No file gets its name until all are written, so a full disk leaves no half of a frame."""
    with ExitStack() as stack:
        for name, data in files.items():
            stack.enter_context(atomic_path(folder / name)).write_bytes(data)
