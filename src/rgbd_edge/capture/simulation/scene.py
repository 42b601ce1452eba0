"""Runs the steps in turn: camera, layout, rendering, sensors and labels."""

import copy
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np

from rgbd_edge.capture.simulation import sensors
from rgbd_edge.capture.simulation.camera import Camera, room_camera, table_camera
from rgbd_edge.capture.simulation.chance import Rng, pick
from rgbd_edge.capture.simulation.geometry import SAME, Body
from rgbd_edge.capture.simulation.light import illuminate
from rgbd_edge.capture.simulation.objects import PERSON
from rgbd_edge.capture.simulation.render import Surfaces, World, look
from rgbd_edge.capture.simulation.room import lay_out
from rgbd_edge.capture.simulation.table_layout import arrange
from rgbd_edge.capture.simulation.table_room import surround
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame

Setting = Literal["table", "room"]
MIN_SIDE_PX, MAX_SIDE_PX = 16, 4096
MIN_VISIBLE_SHARE = 0.1
MIN_EXTENT = 0.012  # Of the image's width.
MIN_PERSON_AREA = 0.001  # Of the square of the image's width.


@dataclass(frozen=True)
class Conditions:
    """How a scene is lit and sensed.

    Attributes:
        lighting: "lit", "glare", "dim" or "dark".
        sensor: "structured light", "active stereo" or "time of flight".
        filled: Depth is smoothed and has its holes filled in.
        cropped: Depth is kept only on the objects and what they stand on, as a workspace filter leaves it.
        harsh: The light is as uneven as in a room, and not as even as over a table.
    """

    lighting: str = "lit"
    sensor: str = sensors.STRUCTURED_LIGHT
    filled: bool = False
    cropped: bool = False
    harsh: bool = False


@dataclass(frozen=True, eq=False)
class Scene:
    """A simulated frame and the truth about it. Objects and people with no visible pixel are left out.

    Attributes:
        boxes: (n, 4) float32 left, top, right and bottom edges of each one's visible pixels.
        ignored: (n,) bool, for those of which only a sliver shows, and for crowds of small things.
        kinds: (n,) indices into KINDS.
        instances: (H, W) int32, i + 1 on object or person i and 0 elsewhere.
        true_depth_m: (H, W) float32 without noise, 0 where the ray meets nothing.
        furniture: (H, W) int32, a number of its own on each piece of furniture and 0 elsewhere.
        camera: Its true pose, in a world whose floor is at z = 0.
        centers_m: (n, 3) the middle of each one's whole 3D box, in the camera's optical frame.
        axes: (n, 3, 3) the directions of that box's sides, as columns, in the same frame.
        sizes_m: (n, 3) the lengths of those sides.
    """

    frame: Frame
    boxes: np.ndarray
    ignored: np.ndarray
    kinds: np.ndarray
    instances: np.ndarray
    true_depth_m: np.ndarray
    furniture: np.ndarray
    camera: Camera
    centers_m: np.ndarray
    axes: np.ndarray
    sizes_m: np.ndarray
    conditions: Conditions


def render_scene(seed: int, size_px: tuple[int, int] = (640, 480), setting: Setting = "table") -> Scene:
    """The scene of this seed, at a (width, height) that does not change the layout."""
    if seed < 0:
        raise InputError(f"A scene's seed must be 0 or more, not {seed}.")
    if not all(MIN_SIDE_PX <= side <= MAX_SIDE_PX for side in size_px):
        raise InputError(f"A scene's sides must be {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels, not {size_px}.")
    if setting not in ("table", "room"):
        raise InputError(f"A scene's setting must be 'table' or 'room', not {setting!r}.")
    rng = np.random.default_rng([2 if setting == "room" else 0, seed])
    if setting == "room":
        camera = room_camera(rng)
        return photograph(rng, camera, lay_out(rng, camera), [], size_px, _draw_conditions(rng, setting))
    camera = table_camera(rng)
    objects = arrange(rng, float(np.linalg.norm(camera.position_m)) / camera.focal)
    room, floor_m = surround(rng, objects, camera.position_m)
    objects, room = ([body.moved(SAME, (0, 0, -floor_m)) for body in group] for group in (objects, room))
    camera = replace(camera, position_m=camera.position_m - (0, 0, floor_m))
    return photograph(rng, camera, objects, room, size_px, _draw_conditions(rng, setting))


def render_any(seed: int, size_px: tuple[int, int]) -> Scene:
    """The mix that the starter learns from: of every five seeds, three are rooms and two are tables."""
    return render_scene(seed, size_px, "room" if seed % 5 % 2 == 0 else "table")


def _draw_conditions(rng: Rng, setting: Setting) -> Conditions:
    room = setting == "room"
    lighting = pick(rng, ("lit",) * (20 if room else 50) + ("glare", "dim", "dark"))
    sensor = pick(rng, (sensors.STRUCTURED_LIGHT,) * 4 + (sensors.ACTIVE_STEREO, sensors.TIME_OF_FLIGHT))
    filled = rng.random() < (0.45 if room else 0.04)
    return Conditions(lighting, sensor, filled, not (room or filled) and rng.random() < 0.45, room)


def photograph(
    rng: Rng,
    camera: Camera,
    objects: list[Body],
    room: list[Body],
    size_px: tuple[int, int],
    conditions: Conditions = Conditions(),
) -> Scene:
    """Lights, renders and labels bodies that are already in place. `room[0]` is what they stand on."""
    bodies = objects + room
    world = World(bodies)
    surfaces = look(world, camera, size_px)
    same_light = copy.deepcopy(rng)
    image = illuminate(rng, world, surfaces, camera, conditions.harsh)
    nearness, opacity = surfaces.nearness, surfaces.finish("opacity")
    if opacity.min() < 1:
        behind = look(world, camera, size_px, through_glass=True)
        through = illuminate(same_light, world, behind, camera, conditions.harsh)
        image, nearness = cv2.blendLinear(image, through, opacity, 1 - opacity), behind.nearness
    color = sensors.sense_color(rng, image, conditions.lighting, conditions.harsh)
    gray = cv2.cvtColor(surfaces.albedo, cv2.COLOR_RGB2GRAY)
    echo = surfaces.finish("echo") * np.where(gray < rng.uniform(0, 40), np.float32(0.4), np.float32(1))
    if conditions.cropped:
        nearness = nearness * (surfaces.owners <= len(objects))
    reach_m = rng.uniform(3.5, 9) if rng.random() < (0.08 if conditions.filled else 0.3) else 11
    depth = sensors.sense_depth(
        rng, nearness, echo, conditions.sensor, reach_m, 7 if conditions.harsh else 2.8
    )
    if conditions.filled:
        depth = sensors.fill_in(rng, depth, color)
    return _labelled(Frame(color, depth, camera.intrinsics(size_px)), bodies, surfaces, camera, conditions)


def _labelled(
    frame: Frame, bodies: list[Body], surfaces: Surfaces, camera: Camera, conditions: Conditions
) -> Scene:
    width_px, slots = frame.size_px[0], surfaces.owners + 1
    shown_px = np.bincount(slots.ravel(), minlength=len(bodies) + 1)[1:]
    instance_of, furniture_of = np.zeros((2, len(bodies) + 1), np.int32)
    boxes, ignored, kinds, solids = [], [], [], []
    for index in np.flatnonzero(shown_px):
        body = bodies[index]
        if body.kind is None:
            furniture_of[index + 1] = 0 if body.shell else furniture_of.max() + 1
            continue
        x, y, width, height = cv2.boundingRect((surfaces.owners == index).view(np.uint8))
        boxes.append((x, y, x + width, y + height))
        least_px = MIN_VISIBLE_SHARE * surfaces.whole_px[index]
        if body.kind == PERSON:
            least_px = max(least_px, MIN_PERSON_AREA * width_px**2)
        ignored.append(body.crowd or shown_px[index] < least_px or min(width, height) < MIN_EXTENT * width_px)
        kinds.append(body.kind)
        solids.append(_solid(body, camera))
        instance_of[index + 1] = len(boxes)
    solid = np.array(solids, np.float32).reshape(-1, 5, 3)
    return Scene(
        frame,
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(ignored, bool),
        np.array(kinds, np.int64),
        instance_of.take(slots),
        np.divide(1, surfaces.nearness, out=np.zeros_like(surfaces.nearness), where=surfaces.nearness > 0),
        furniture_of.take(slots),
        camera,
        centers_m=solid[:, 0],
        sizes_m=solid[:, 1],
        axes=solid[:, 2:],
        conditions=conditions,
    )


def _solid(body: Body, camera: Camera) -> np.ndarray:
    """The center, the sides and the three rows of the axes of the box around a body."""
    along_m = body.axes.T @ (body.vertices_m - camera.position_m).T
    low_m, high_m, axes = along_m.min(1), along_m.max(1), camera.rotation.T @ body.axes
    return np.array([axes @ (low_m + high_m) / 2, high_m - low_m, *axes])
