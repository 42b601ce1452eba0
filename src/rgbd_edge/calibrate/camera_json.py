"""Going away: use Rig, read_rig and write_rig."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from rgbd_edge.calibrate.fields import read_fields as _read_fields
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.calibrate.rig_files import read_rig, write_rig
from rgbd_edge.core.frame import Intrinsics

MAX_BYTES = 0


def read_fields(path: Path, _: int) -> dict:
    return dict(_read_fields(path))


@dataclass(frozen=True)
class Camera:
    path: Path
    size_px: tuple[int, int] | None = None
    intrinsics: Intrinsics | None = None
    depth_units_per_meter: float | None = None
    frames: dict[str, "Camera"] = field(default_factory=dict)
    rig: Rig | None = None

    def intrinsics_for(self, size_px: tuple[int, int], image: Path) -> Intrinsics | None:
        own = self.frames.get(image.stem, self)
        return Rig(_sized(own), path=self.path).intrinsics_for(size_px, image)


def _sized(camera: Camera) -> Intrinsics | None:
    return camera.intrinsics and replace(camera.intrinsics, size_px=camera.size_px)


def read_camera(path: Path) -> Camera:
    def made(rig: Rig) -> Camera:
        frames = {stem: made(own) for stem, own in rig.frames.items()}
        size_px = rig.first.size_px if rig.first else None
        return Camera(
            path, size_px, rig.first, rig.depth_units_per_meter, frames, rig if rig.second else None
        )

    return made(read_rig(path, partial=True))


def write_camera(camera: Camera) -> None:
    frames = {stem: Rig(_sized(own)) for stem, own in camera.frames.items()}
    rig = replace(camera.rig or Rig(), first=_sized(camera), frames=frames)
    write_rig(replace(rig, depth_units_per_meter=camera.depth_units_per_meter), camera.path)
