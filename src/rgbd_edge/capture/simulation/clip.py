"""A camera that looks around one scene. It only turns, so each frame is an exact warp of one wide picture."""

import math
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from rgbd_edge.capture.simulation.camera import across_table_camera
from rgbd_edge.capture.simulation.geometry import turn
from rgbd_edge.capture.simulation.objects import PERSON
from rgbd_edge.capture.simulation.scene import photograph
from rgbd_edge.capture.simulation.table_layout import arrange
from rgbd_edge.capture.simulation.table_room import surround
from rgbd_edge.core.frame import Frame, Intrinsics

MIN_OBJECTS, MAX_OBJECTS = 4, 9
_WIDER, _TALLER = 1.3, 1.2  # the picture against a frame
_PAN, _TILT = 0.085, 0.025  # how far the middle of the view swings, in frame widths


def render_clip(seed: int, size_px: tuple[int, int], frames: int) -> Iterator[Frame]:
    """One figure of eight, with no timestamps. Empty unless it shows a few objects and a person."""
    rng = np.random.default_rng([1, seed])
    camera = across_table_camera(rng)
    objects = arrange(rng, float(np.linalg.norm(camera.position_m)) / camera.focal)
    if not MIN_OBJECTS <= len(objects) <= MAX_OBJECTS:
        return
    wide_px = round(size_px[0] * _WIDER), round(size_px[1] * _TALLER)
    wide = replace(camera, focal=camera.focal * size_px[0] / wide_px[0])
    room, _ = surround(rng, objects, camera.position_m, visited=True)
    scene = photograph(rng, wide, objects, room, wide_px)
    people = scene.kinds == PERSON
    person_share = np.isin(scene.instances, np.flatnonzero(people) + 1).mean()
    if np.count_nonzero(~scene.ignored & ~people) < MIN_OBJECTS or person_share < 0.015:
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
