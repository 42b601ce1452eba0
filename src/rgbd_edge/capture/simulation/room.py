"""Lays out a room in front of a camera: walls, furniture, things, and the people among them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from rgbd_edge.capture.simulation import decor, furniture
from rgbd_edge.capture.simulation.camera import Camera
from rgbd_edge.capture.simulation.chance import Rng, pick
from rgbd_edge.capture.simulation.furniture import Piece, Seat, Top
from rgbd_edge.capture.simulation.geometry import SAME, Body, Triple, cuboid, turn
from rgbd_edge.capture.simulation.materials import (
    Color,
    any_color,
    busy,
    covering,
    fabric,
    pale_color,
    plain,
    timber,
)
from rgbd_edge.capture.simulation.objects import KINDS, OBJECT_KINDS, draw_object
from rgbd_edge.capture.simulation.people.person import draw_person

Builder = Callable[[Rng], Piece]
OBJECT_RANGE_M = 3.0  # Small things that are farther than this are background.

_SEATS = (furniture.chair, furniture.office_chair, furniture.sofa)
_SOFT = (decor.coats, decor.heap, decor.jumble, decor.jumble, decor.drapes)
_LOOK_ALIKES = (*_SOFT, decor.plant, decor.lamp, decor.apparatus, decor.vessel)
_STORAGE = (furniture.cabinet, furniture.cabinet, furniture.shelves, furniture.shelves, furniture.table)
_ALONG_WALLS = (*_STORAGE * 3, *_SEATS, furniture.sofa, furniture.sofa, furniture.bed, *_LOOK_ALIKES)
_IN_THE_OPEN = (*[furniture.table] * 5, *_SEATS * 2, *_STORAGE[1:3], furniture.partition, *_LOOK_ALIKES)
_ON_WALLS = (*[decor.picture] * 5, decor.window, decor.window, decor.door, decor.hooks, decor.wall_shelf)
_ON_TOPS = (decor.plant, decor.plant, decor.lamp, decor.apparatus, decor.heap, decor.jumble)
_ON_FOOT = (*["standing"] * 8, *["walking"] * 8, "reaching", "reaching", "carrying", "bending", "bending")
_LOW = ("crouching", "crouching", "sitting on the floor", "lying")


@dataclass(eq=False)
class _Room:
    """A room that is being filled. Its floor is at z = 0, between the corners `low_m` and `high_m`."""

    rng: Rng
    camera: Camera
    low_m: np.ndarray
    high_m: np.ndarray
    child_share: float
    bodies: list[Body] = field(default_factory=list)
    taken: list[cv2.typing.RotatedRect] = field(default_factory=list)
    seats: list[tuple[Seat, float, Color]] = field(default_factory=list)  # with the heading and the color

    def in_view(self, point_m: Triple, margin: float = 0.0) -> bool:
        """Whether it lies between the picture's sides, widened by `margin` meters."""
        right, _, ahead = (point_m - self.camera.position_m) @ self.camera.rotation
        return bool(abs(right) < ahead * 0.5 / self.camera.focal + margin)

    def spot(self, near_m: float, far_m: float, at_edge: bool = False) -> np.ndarray:
        """A place on the floor that the camera looks over."""
        steepness = max(self.camera.pitch_rad - 0.4, 0)
        half_angle = math.atan(0.5 / self.camera.focal) * (1 + 3 * steepness**2)
        across = pick(self.rng, (-1, 1)) * self.rng.normal(1, 0.07) if at_edge else self.rng.uniform(-1, 1)
        right = self.camera.rotation[:, 0]
        way = turn(2, math.atan2(right[1], right[0]) + across * half_angle)[:, 1]
        wall_m = (np.where(way[:2] > 0, self.high_m, self.low_m) / (way[:2] + 1e-9)).min() - 0.25
        far_m = min(far_m / (1 + 2 * steepness), wall_m)
        near_m = min(near_m / (1 + 3 * steepness), far_m)
        return way * self.rng.uniform(near_m**0.5, far_m**0.5) ** 2

    def claim(self, spot_m: np.ndarray, size_m: Triple, heading: float) -> bool:
        """Takes a rectangle of floor, if it is free."""
        outline = (spot_m[:2].tolist(), (float(size_m[0]), float(size_m[1])), math.degrees(heading))
        if any(cv2.rotatedRectangleIntersection(outline, other)[0] for other in self.taken):
            return False
        self.taken.append(outline)
        return True

    def furnish(self, piece: Piece, spot_m: np.ndarray, heading: float, tucked_in: bool = False) -> bool:
        body, pose = Body.of(piece.parts), turn(2, heading)
        if not (tucked_in or self.claim(spot_m, np.ptp(body.vertices_m, axis=0) * 0.85, heading)):
            return False
        self.bodies.append(body.moved(pose, spot_m))
        for seat in piece.seats:
            if self.rng.random() < 0.12:
                self.bodies.append(Body.of([decor.thrown_cloth(self.rng, seat.spot_m)]).moved(pose, spot_m))
                continue
            placed = replace(seat, spot_m=tuple(pose @ seat.spot_m + spot_m))
            self.seats.append((placed, heading, piece.parts[0].material.color))
        for top in piece.tops:
            things = self._things(top, math.hypot(*spot_m))
            if top.room_m >= 0.5 and self.rng.random() < 0.4:
                ornament = Body.of(pick(self.rng, _ON_TOPS)(self.rng).parts)
                place_m = np.add(top.center_m, (self.rng.uniform(-0.5, 0.5) * top.size_m[0], 0.1, 0))
                things.append(ornament.moved(SAME * self.rng.uniform(0.3, 0.6), place_m))
            self.bodies += [thing.moved(pose, spot_m) for thing in things]
        return True

    def _things(self, top: Top, range_m: float) -> list[Body]:
        rng = self.rng
        if rng.random() < 0.15:
            return []
        if range_m > OBJECT_RANGE_M:
            return [Body.of(decor.odds_and_ends(rng, top))]
        if top.room_m < 0.45 or rng.random() < 0.35:
            return [Body(tuple(decor.odds_and_ends(rng, top)), KINDS.index("compound"), crowd=True)]
        cells = np.maximum(np.divide(top.size_m, 0.3).astype(int), 1)
        things = []
        for cell in rng.permutation(cells.prod())[: rng.integers(1, 6)]:
            place_m = ((np.array(divmod(cell, cells[1])) + 0.5) / cells - 0.5) * top.size_m
            thing = draw_object(rng, pick(rng, OBJECT_KINDS), rng.uniform(0.9, 1.3))
            things.append(thing.moved(turn(2, rng.uniform(0, 7)), np.append(place_m, 0) + top.center_m))
        return things

    def add_person(self, pose: str, spot_m: Triple, heading: float, color: Color | None = None) -> None:
        rng = self.rng
        person = draw_person(rng, pose, rng.random() < self.child_share, color)
        self.bodies.append(person.body.moved(turn(2, heading), spot_m))
        if pose == "carrying":
            load = draw_object(rng, pick(rng, OBJECT_KINDS), rng.uniform(1, 1.6))
            held = load.moved(SAME, person.hands_m - (0, 0.1, 0.04))
            self.bodies.append(held.moved(turn(2, heading), spot_m))


def lay_out(rng: Rng, camera: Camera) -> list[Body]:
    """A room for a camera that stands above the origin."""
    length_m = rng.uniform(2.6, 10.5)
    left_m, right_m = rng.uniform(0.7, 1.5 + 0.55 * length_m, 2)
    child_share = pick(rng, (0.05, 0.05, 0.05, 0.1, 0.7))
    room = _Room(rng, camera, np.array([-left_m, -2]), np.array([right_m, length_m]), child_share)
    room.claim(np.zeros(3), (0.7, 0.7), 0)
    people = pick(rng, (0, 0, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8))
    on_foot = rng.binomial(people, pick(rng, (0.2, 0.5, 0.7, 1)))
    _put_on_foot(room, on_foot)
    _build_shell(room)
    for _ in range(int(rng.uniform(0.3, 1.7) * (length_m + 1))):
        _put_in_the_open(room, pick(rng, _IN_THE_OPEN), room.spot(1.6, 9))
    for _ in range(pick(rng, (0, 0, 1, 2))):  # or whatever is near and cut by the frame would be a person
        _put_in_the_open(room, pick(rng, (*_SEATS, *_LOOK_ALIKES)), room.spot(0.9, 2.5, at_edge=True))
    for _ in range(pick(rng, (0, 0, 1, 3))):
        spot_m = room.spot(0.6, OBJECT_RANGE_M)
        if room.claim(spot_m, (0.3, 0.3), 0):
            thing = draw_object(rng, pick(rng, OBJECT_KINDS), rng.uniform(1, 1.6))
            room.bodies.append(thing.moved(turn(2, rng.uniform(0, 7)), spot_m))
    seats = [entry for entry in room.seats if room.in_view(np.array(entry[0].spot_m), 0.1)]
    chosen = rng.permutation(len(seats))[: people - on_foot]
    for seat, heading, color in (seats[index] for index in chosen):
        room.add_person(
            seat.pose, seat.spot_m, heading + rng.normal(0, 0.2), color if rng.random() < 0.1 else None
        )
    _put_on_foot(room, people - on_foot - len(chosen))
    return room.bodies


def _put_on_foot(room: _Room, count: int) -> None:
    rng, last_m = room.rng, None
    reaches_m = pick(rng, ((0.6, 3), (1, 4), (1.5, 8.5), (2.5, 8.5), (3.5, 8.5)))
    for _ in range(count):
        way = rng.random()
        spot_m = room.spot(20, 20) if way < 0.12 else room.spot(*reaches_m, at_edge=way > 0.85)
        if last_m is not None and rng.random() < 0.3:  # in company
            spot_m = last_m + turn(2, rng.uniform(0, 7))[0] * rng.uniform(0.45, 0.9)
            spot_m[:2] = spot_m[:2].clip(room.low_m + 0.25, room.high_m - 0.25)
        pose, heading = pick(rng, _LOW if rng.random() < 0.13 else _ON_FOOT), rng.uniform(0, 2 * math.pi)
        if not room.claim(spot_m, (0.5, 1.7) if pose == "lying" else (0.42, 0.35), heading):
            continue
        room.add_person(pose, spot_m, heading)
        last_m, range_m = spot_m, math.hypot(*spot_m)
        if range_m > 2 and rng.random() < 0.3:  # half hidden
            nearer_m = spot_m * (1 - rng.uniform(0.7, 1.2) / range_m) + (rng.normal(0, 0.25), 0, 0)
            _put_in_the_open(room, pick(rng, _IN_THE_OPEN), nearer_m)


def _put_in_the_open(room: _Room, build: Builder, spot_m: np.ndarray) -> None:
    rng, piece = room.rng, build(room.rng)
    heading = pick(rng, (rng.integers(4) * math.pi / 2, rng.uniform(0, 2 * math.pi), rng.normal(0, 0.7)))
    if not room.furnish(piece, spot_m, heading) or build is not furniture.table:
        return
    (width_m, depth_m), chair = piece.tops[0].size_m, pick(rng, _SEATS[:2])(rng)
    places = [
        (x, side) for side in (0, math.pi) for x in np.arange(0.3 - width_m / 2, width_m / 2 - 0.2, 0.62)
    ]
    share = pick(rng, (0, 0.5, 0.9)) * (piece.tops[0].center_m[2] > 0.6)
    for x, side in places:
        if rng.random() < share:
            place_m = spot_m + turn(2, heading + side) @ (x, depth_m / 2 + rng.uniform(0.15, 0.4), 0)
            if math.hypot(*place_m) > 0.7:
                room.furnish(chair, place_m, heading + side + rng.normal(0, 0.25), tucked_in=True)


def _build_shell(room: _Room) -> None:
    """The floor, the ceiling, and three walls with what hangs on them and stands along them."""
    rng, (left_m, back_m), (right_m, far_m) = room.rng, room.low_m, room.high_m
    ceiling_m = max(rng.uniform(2.4, 3.4), room.camera.height_m + 0.2)
    paint = plain(rng, pale_color(rng))
    shell = [
        cuboid(pick(rng, (covering(rng, floor=True), timber(rng))), (30, 30, 0.02), (0, 0, -0.01)),
        cuboid(pick(rng, (paint, covering(rng))), (30, 30, 0.02), (0, 0, ceiling_m)),
    ]
    if rng.random() < 0.35:
        rug = pick(rng, (fabric(rng), busy(rng, rng.uniform(0.5, 2))))
        shell.append(cuboid(rug, (*rng.uniform(1, 3, 2), 0.016), room.spot(1.5, 5)))
    fullness = rng.uniform(0.35, 1)
    for heading, away_m, ends_m in (
        (0, far_m, (left_m, right_m)),
        (math.pi / 2, -left_m, (back_m, far_m)),
        (-math.pi / 2, right_m, (-far_m, -back_m)),
    ):
        pose = turn(2, heading)
        odd = pick(rng, (covering(rng), plain(rng, any_color(rng)), busy(rng, rng.uniform(0.5, 3))))
        wall = [cuboid(odd if rng.random() < 0.2 else paint, (30, 0.02, 8), (0, away_m + 0.01, 0))]
        for level_m in (0.04, rng.uniform(0.7, 1.2), ceiling_m - 0.1):
            if rng.random() < 0.35:
                wall.append(cuboid(timber(rng), (30, *rng.uniform(0.03, 0.16, 2)), (0, away_m, level_m)))
        shell += [part.moved(pose) for part in wall]
        _line_wall(room, heading, away_m, ends_m, fullness)
    for _ in range(pick(rng, (0, 0, 2, 5))):
        bulb = replace(paint, glow=rng.uniform(1, 4))
        size_m = rng.uniform((0.1, 0.1, 0.05), (0.4, 1.2, 0.5))
        shell.append(cuboid(bulb, size_m, (*room.spot(3, 9)[:2], ceiling_m)))
    room.bodies.append(Body(tuple(shell), shell=True))
    if rng.random() < 0.2:
        hanging = Body.of(decor.lamp(rng).parts[:2])
        room.bodies.append(hanging.moved(turn(0, math.pi), (*room.spot(2, 6)[:2], ceiling_m + 0.6)))


def _line_wall(
    room: _Room, heading: float, away_m: float, ends_m: tuple[float, float], fullness: float
) -> None:
    rng, pose = room.rng, turn(2, heading)
    along_m = ends_m[0]
    while (along_m := along_m + rng.uniform(0.5, 1.5)) < ends_m[1]:
        if room.in_view(pose @ (along_m, away_m, 1), 0.6) and rng.random() < fullness:
            # No two are in quite the same plane, or they would flicker through each other.
            spot_m = pose @ (along_m, away_m - rng.uniform(0, 0.01), 0)
            room.bodies.append(Body.of(pick(rng, _ON_WALLS)(rng)).moved(pose, spot_m))
    along_m = ends_m[0]
    while (along_m := along_m + rng.uniform(0, 0.3)) < ends_m[1] - 0.3:
        if not room.in_view(pose @ (along_m + 0.5, away_m, 0.5), 0.9) or rng.random() > fullness:
            along_m += 0.6
            continue
        piece = pick(rng, _ALONG_WALLS)(rng)
        width_m, depth_m, _ = np.ptp(Body.of(piece.parts).vertices_m, axis=0)
        room.furnish(piece, pose @ (along_m + width_m / 2, away_m - depth_m / 2 - 0.03, 0), heading)
        along_m += width_m
