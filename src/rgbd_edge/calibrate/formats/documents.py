"""Reading YAML, XML, JSON, text and .npz calibration files into plain fields."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from rgbd_edge.calibrate.formats import kitti
from rgbd_edge.calibrate.formats.fields import Fields
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_json, read_text

MAX_BYTES = 2**21  # OpenCV's sample also stores every corner of every view
_MAX_ARRAY_BYTES = 2**12  # larger arrays in an .npz are rectification maps


def read_fields(path: Path, max_json_bytes: int) -> Fields:
    suffix = path.suffix.lower()
    try:
        if suffix == ".npz" and path.is_file():
            found = _from_npz(path)
        elif suffix == ".json":
            found = read_json(path, dict, "a camera file", max_json_bytes)
        else:
            found = _from_text(read_text(path, MAX_BYTES))
    except InputError:
        raise
    except (yaml.YAMLError, SyntaxError, RecursionError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{path} cannot be read as a calibration: {cause}. Write it again.") from error
    return {str(key).lower(): value for key, value in found.items()} if isinstance(found, dict) else {}


def _from_text(text: str) -> Any:
    if text.lstrip().startswith("<"):
        root = ElementTree.fromstring(text.lstrip())
        return {node.tag: (node.findtext("data") or node.text or "").strip().strip('"') for node in root}
    if kitti.matches(rows := kitti.parse(text)) and "!!opencv" not in text:
        return rows
    # OpenCV's "%YAML:1.0" is not YAML. The base loader passes over its tags, and builds only text and lists.
    documents = yaml.load_all(re.sub(r"(?m)^%YAML.*", "", text), yaml.BaseLoader)
    return next(filter(None, documents), None)


def _from_npz(path: Path) -> dict[str, Any]:
    found = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.file_size <= _MAX_ARRAY_BYTES and member.filename.endswith(".npy"):
                with archive.open(member) as stream:
                    try:
                        found[member.filename[:-4]] = np.lib.format.read_array(stream).tolist()
                    except (ValueError, MemoryError):
                        continue  # pickled, as lists of corners are: never loaded
    return found
