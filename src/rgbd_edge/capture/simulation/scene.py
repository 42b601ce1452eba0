"""Runs the steps in turn: camera, layout, room, rendering, labels and sensors."""

from dataclasses import dataclass

import cv2
import numpy as np

from rgbd_edge.capture.simulation.camera import Camera, draw_camera
from rgbd_edge.capture.simulation.geometry import Body
from rgbd_edge.capture.simulation.layout import arrange
from rgbd_edge.capture.simulation.light import draw_light, illumination
from rgbd_edge.capture.simulation.render import Canvas
from rgbd_edge.capture.simulation.room import furnish
from rgbd_edge.capture.simulation.sensors import sense_color, sense_depth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame

MIN_SIDE_PX, MAX_SIDE_PX = 16, 4096
MIN_VISIBLE_SHARE = 0.1
MIN_EXTENT = 0.012  # Of the image's width.
_SURFACE, _ROOM = -1, -2


@dataclass(frozen=True, eq=False)
class Scene:
    """A simulated frame and the truth about it. Objects with no visible pixel are left out.

    Attributes:
        boxes: (n, 4) float32 left, top, right and bottom edges of each object's visible pixels.
        ignored: (n,) bool, for objects of which only a sliver shows.
        kinds: (n,) indices into KINDS.
        instances: (H, W) int32, i + 1 on object i and 0 elsewhere.
        true_depth_m: (H, W) float32 without noise, 0 where the ray meets nothing.
    """

    frame: Frame
    boxes: np.ndarray
    ignored: np.ndarray
    kinds: np.ndarray
    instances: np.ndarray
    true_depth_m: np.ndarray


def render_scene(seed: int, size_px: tuple[int, int] = (640, 480)) -> Scene:
    """The scene of this seed, at a (width, height) that changes neither the layout nor the light."""
    if seed < 0:
        raise InputError(f"A scene's seed must be 0 or more, not {seed}.")
    if not all(MIN_SIDE_PX <= side <= MAX_SIDE_PX for side in size_px):
        raise InputError(f"A scene's sides must be {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels, not {size_px}.")
    rng = np.random.default_rng([0, seed])
    camera = draw_camera(rng)
    objects = arrange(rng, float(np.linalg.norm(camera.position_m)) / camera.focal)
    return photograph(rng, camera, objects, furnish(rng, objects, camera.position_m), size_px)


def photograph(
    rng: np.random.Generator, camera: Camera, objects: list[Body], room: list[Body], size_px: tuple[int, int]
) -> Scene:
    """Lights, renders and labels bodies that are already in place. `room[0]` is what they stand on."""
    light, cropped = draw_light(rng), rng.random() < 0.45
    canvas = Canvas(camera, light, size_px)
    whole_px = [canvas.draw(body, index + 1) for index, body in enumerate(objects)]
    canvas.draw(room[0], _SURFACE)
    for body in room[:0:-1]:
        canvas.draw(body, _ROOM, light.room_gain)

    instances = np.zeros_like(canvas.owner)
    boxes, ignored, kinds = [], [], []
    for index, body in enumerate(objects):
        mask = canvas.owner == index + 1
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        if width:
            boxes.append((x, y, x + width, y + height))
            hidden = np.count_nonzero(mask) < MIN_VISIBLE_SHARE * whole_px[index]
            ignored.append(hidden or min(width, height) < MIN_EXTENT * size_px[0])
            kinds.append(body.kind)
            instances[mask] = len(boxes)

    nearness = canvas.nearness
    gain = illumination(rng, light, camera, objects, nearness, canvas.owner == _SURFACE)
    color = sense_color(rng, canvas.color, gain)
    depth = sense_depth(rng, nearness, canvas.color, canvas.owner != _ROOM if cropped else None)
    return Scene(
        Frame(color, depth, camera.intrinsics(size_px)),
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(ignored, bool),
        np.array(kinds, np.int64),
        instances,
        np.divide(1, nearness, out=np.zeros_like(nearness), where=nearness > 0),
    )
