"""What a calibration states: one camera or two, and the unit of stored depth."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics


@dataclass(frozen=True, eq=False)
class Rig:
    """The cameras of a device, a recording or a calibration file. What is not stated is None.

    A point p of the first camera is `rotation @ p + translation_m` in the second, as in OpenCV's stereo
    calibration: x is negative when the second is on the right.

    Attributes:
        first: The color camera, or the left one.
        second: The depth camera, or the right one. Without it, depth is aligned to color already.
        depth_units_per_meter: The stored value of one meter in depth files.
        frames: By stem, the frames of a folder whose first camera or unit differs from the rest.
        aligned_to: Set by the file of a stereo device, whose `second` is a right camera. It is the camera
            that the device's own depth is aligned to.
        path: Where this was read, for messages.
    """

    first: Intrinsics | None = None
    second: Intrinsics | None = None
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))
    translation_m: np.ndarray = field(default_factory=lambda: np.zeros(3))
    depth_units_per_meter: float | None = None
    frames: dict[str, "Rig"] = field(default_factory=dict)
    aligned_to: Intrinsics | None = None
    path: Path | None = None

    def pair(self) -> tuple[Intrinsics, Intrinsics]:
        """Both cameras, for work that needs two."""
        if self.first is None or self.second is None:
            raise InputError(
                "The calibration describes one camera, but stereo and registration need two. Give the file "
                "of the pair."
            )
        return self.first, self.second

    def updated(self, given: "Rig | None") -> "Rig":
        """This rig with what `given` states in place of its own, and all else kept. For RGB-D sources."""
        if given is None:
            return self
        if given.aligned_to:
            given = Rig(given.aligned_to, path=given.path)
        frames = {}
        for stem, own in self.frames.items():
            units = None if given.depth_units_per_meter else own.depth_units_per_meter
            if units or not given.first:
                frames[stem] = Rig(None if given.first else own.first, depth_units_per_meter=units)
        frames |= {stem: frames.get(stem, Rig()).updated(own) for stem, own in given.frames.items()}
        return replace(
            given if given.second else self,
            first=given.first or self.first,
            depth_units_per_meter=given.depth_units_per_meter or self.depth_units_per_meter,
            frames=frames,
            path=given.path if given.first or given.frames else self.path or given.path,
        )

    def for_frame(self, stem: str) -> "Rig":
        """The rig that took one frame of a folder."""
        own = self.frames.get(stem)
        if own is None:
            return replace(self, frames={}) if self.frames else self
        units = own.depth_units_per_meter or self.depth_units_per_meter
        first = own.first or (self.first if own.depth_units_per_meter else None)  # an empty entry: no camera
        return replace(self, first=first, depth_units_per_meter=units, frames={})

    def intrinsics_for(self, size_px: tuple[int, int], image: Path) -> Intrinsics | None:
        """The first camera for `image`, which may be a scaled version of the calibrated size."""
        camera = self.for_frame(image.stem).first
        try:
            return camera.fitted(size_px) if camera else None
        except InputError as error:
            raise InputError(f"{image} and {self.path}: {error}") from error
