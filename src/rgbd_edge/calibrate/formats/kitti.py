"""KITTI's object, tracking and raw calibration: the rectified color cameras, 2 and 3."""

from pathlib import Path

from rgbd_edge.calibrate.formats.fields import Fields, checked_lens, checked_pair, first_of, numbers
from rgbd_edge.calibrate.rig import Rig


def parse(text: str) -> Fields:
    """Tracking files leave the colon off some keys, so this is not YAML."""
    rows = (line.replace(":", " ").split() for line in text.splitlines())
    return {row[0].lower(): row[1:] for row in rows if row}


def matches(fields: Fields) -> bool:
    return {"p2", "p3"} <= fields.keys() or "p_rect_02" in fields


def read(path: Path, fields: Fields) -> Rig:
    lenses, shifts_m = [], []
    for camera in "23":
        stated = first_of(fields, f"p_rect_0{camera}", f"p{camera}")
        projection = numbers(path, f"P{camera}", stated, 12).reshape(3, 4)
        size = fields.get(f"s_rect_0{camera}")
        size_px = None if size is None else numbers(path, f"S_rect_0{camera}", size, 2)
        lenses.append(checked_lens(path, projection[:, :3], size_px, [], "pinhole"))
        shifts_m.append(projection[0, 3] / projection[0, 0])
    # The rows are rectified already, so the millimeters of shift in y and z must not turn the images.
    return checked_pair(path, lenses[0], lenses[1], [0, 0, 0], [shifts_m[1] - shifts_m[0], 0, 0])
