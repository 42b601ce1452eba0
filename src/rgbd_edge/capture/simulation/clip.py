"""A camera that looks around one scene. It only turns, so each frame is an exact warp of one wide picture."""

import math
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from rgbd_edge.capture.simulation.camera import draw_camera
from rgbd_edge.capture.simulation.geometry import turn
from rgbd_edge.capture.simulation.layout import arrange
from rgbd_edge.capture.simulation.room import furnish
from rgbd_edge.capture.simulation.scene import photograph
from rgbd_edge.core.frame import Frame, Intrinsics

MIN_OBJECTS, MAX_OBJECTS = 4, 9
_WIDER, _TALLER = 1.3, 1.2  # the picture against a frame
_PAN, _TILT = 0.085, 0.025  # how far the middle of the view swings, in frame widths


def render_clip(seed: int, size_px: tuple[int, int], frames: int) -> Iterator[Frame]:
    """One figure of eight, with no timestamps. Empty where the seed's scene has too few or many objects."""
    rng = np.random.default_rng([1, seed])
    camera = draw_camera(rng)
    objects = arrange(rng, float(np.linalg.norm(camera.position_m)) / camera.focal)
    if not (MIN_OBJECTS <= len(objects) <= MAX_OBJECTS and camera.focal >= 0.75):  # wider would see the edge
        return
    wide_px = round(size_px[0] * _WIDER), round(size_px[1] * _TALLER)
    wide = replace(camera, focal=camera.focal * size_px[0] / wide_px[0])
    scene = photograph(rng, wide, objects, furnish(rng, objects, camera.position_m), wide_px)
    if np.count_nonzero(~scene.ignored) < MIN_OBJECTS:
        return
    for index in range(frames):
        phase = 2 * math.pi * index / frames
        pan, tilt = _PAN * math.sin(phase) / camera.focal, _TILT * math.sin(2 * phase) / camera.focal
        yield turned(scene.frame, turn(1, pan) @ turn(0, tilt), camera.intrinsics(size_px), size_px)


def turned(frame: Frame, rotation: np.ndarray, camera: Intrinsics, size_px: tuple[int, int]) -> Frame:
    """What `camera` sees from the same spot. `rotation` takes its axes to those of the frame's camera."""
    assert frame.color is not None and frame.depth is not None and frame.intrinsics is not None
    warp = frame.intrinsics.matrix @ rotation @ np.linalg.inv(camera.matrix)
    color = cv2.warpPerspective(frame.color, warp, size_px, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    depth = cv2.warpPerspective(frame.depth, warp, size_px, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
    # Depth is along the optical axis, which has turned too.
    across, down, middle = warp[2].tolist()
    columns, rows = (np.arange(side, dtype=np.float32) for side in size_px)
    np.divide(depth, across * columns + (down * rows + middle)[:, None], out=depth)
    return Frame(color, depth, camera)
