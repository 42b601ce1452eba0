"""Kalibr's camchain, of which cam0 and cam1 are read."""

from pathlib import Path

from rgbd_edge.calibrate.formats.fields import Fields, checked_lens, checked_pair, numbers, stated_size
from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.core.errors import InputError


def matches(fields: Fields) -> bool:
    return isinstance(fields.get("cam0"), dict)


def read(path: Path, fields: Fields) -> Rig:
    first = _lens(path, fields["cam0"])
    if not isinstance(second := fields.get("cam1"), dict):
        return Rig(first)
    pose = numbers(path, "T_cn_cnm1", second.get("T_cn_cnm1"), 16).reshape(4, 4)
    return checked_pair(path, first, _lens(path, second), pose[:3, :3], pose[:3, 3])


def _lens(path: Path, camera: Fields) -> Lens:
    if (model := camera.get("camera_model", "pinhole")) != "pinhole":
        raise InputError(
            f"{path} uses the camera model {model if isinstance(model, str) else '(not a name)'}, which is "
            "not supported. Calibrate with pinhole-radtan or pinhole-equi."
        )
    if "distortion_model" not in camera:
        raise InputError(f"{path} lacks distortion_model. Add radtan, equidistant or none.")
    fx, fy, cx, cy = numbers(path, "intrinsics", camera.get("intrinsics"), 4)
    lens_model = camera["distortion_model"]
    distortion = [] if lens_model == "none" else camera.get("distortion_coeffs")
    return checked_lens(
        path, [fx, 0, cx, 0, fy, cy, 0, 0, 1], stated_size(path, camera), distortion, lens_model
    )
