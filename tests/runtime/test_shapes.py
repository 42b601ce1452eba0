"""A box of 30 x 20 x 10 cm on a table, traced exactly."""

import json

import cv2
import numpy as np
import pytest

from rgbd_edge import Frame, Intrinsics, Mount
from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime import masks
from rgbd_edge.runtime.locate import locate, segment
from rgbd_edge.runtime.shapes import find_shapes

CAMERA = Intrinsics(560, 560, 319.5, 239.5)
MOUNT = Mount.parse("0 0 1.3 4 42 0")
TABLE = (0.7, 0, 0.675), (0.8, 0.7, 0.05), 0  # its center, its sides and its yaw
BOX = (0.7, 0.05, 0.75), (0.3, 0.2, 0.1), 25
FLOOR, WALL = ((0, 0, -0.5), (20, 20, 1), 0), ((3.5, 0, 0), (1, 20, 20), 0)


def traced(*solids, mount=MOUNT):
    """The frame, and the mask and box of the last solid."""
    pixels = np.mgrid[:480, :640][::-1].reshape(2, -1).T
    rays, depths_m = np.insert(CAMERA.rays(pixels), 2, 1, axis=1) @ mount.matrix[:3, :3].T, []
    for center_m, sides_m, yaw_deg in solids:
        turn = cv2.Rodrigues(np.radians([0, 0, yaw_deg]))[0]
        start_m, half_m = (mount.matrix[:3, 3] - center_m) @ turn, np.divide(sides_m, 2)
        a, b = (-half_m - start_m) / (rays @ turn), (half_m - start_m) / (rays @ turn)
        enter, leave = np.minimum(a, b).max(axis=1), np.maximum(a, b).min(axis=1)
        depths_m.append(np.where((enter > 0) & (enter < leave), enter, np.inf).reshape(480, 640))
    mask = np.argmin(depths_m, axis=0) == len(solids) - 1
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    depth_m = np.min(depths_m, axis=0) * np.random.default_rng(0).normal(1, 0.001, mask.shape)
    return Frame(depth=depth_m, intrinsics=CAMERA), mask, [x, y, x + width, y + height]


@pytest.fixture(scope="module")
def scene():
    return traced(FLOOR, WALL, TABLE, BOX)


def test_a_mask_follows_the_object(scene):
    frame, true, box = scene
    found = segment(frame, [[np.nan] * 4, box, [700, 0, 800, 9]])
    assert (found.shape, found.dtype) == ((3, 480, 640), bool) and not found[[0, 2]].any()
    assert (found[1] & true).sum() / (found[1] | true).sum() > 0.92
    (shape,) = find_shapes(frame, [box])
    drawn = cv2.fillPoly(np.zeros(true.shape, np.uint8), shape.outline, 1) > 0
    assert np.array_equal(shape.mask, found[1]) and (drawn ^ found[1]).sum() < 0.03 * true.sum()
    assert segment(frame, []).shape == (0, 480, 640)


@pytest.mark.parametrize("mount", [MOUNT, None])
def test_the_box_stands_on_the_table_and_not_on_the_floor(scene, mount):
    frame, _, box = scene
    (shape,) = find_shapes(frame, [box], mount)
    to_robot = np.asarray if mount else MOUNT.apply
    assert shape.box.size_m == pytest.approx(BOX[1], abs=0.015)
    assert shape.box.yaw_deg == pytest.approx(BOX[2], abs=2)
    assert to_robot(shape.box.center_m) == pytest.approx(BOX[0], abs=0.008)
    assert to_robot(shape.box.corners_m)[:4, 2] == pytest.approx(0.7, abs=0.004)
    assert to_robot(shape.top_m) == pytest.approx([0.7, 0.05, 0.8], abs=0.008)
    assert shape.height_m == pytest.approx(0.1, abs=0.003)
    x, y, z, w = shape.box.quaternion
    assert [1 - 2 * (y * y + z * z), 2 * (x * y + z * w)] == pytest.approx(shape.box.rotation[:2, 0])
    assert json.loads(json.dumps(shape.to_dict()))["box_3d"]["size_m"] == pytest.approx(BOX[1], abs=0.015)


def test_points_and_footprint_are_the_objects_own(scene):
    frame, true, box = scene
    (shape,) = find_shapes(frame, [box], MOUNT)
    assert len(shape.points_m) == pytest.approx(true.sum(), rel=0.06)
    assert np.mean(shape.points_m[:, 2] > 0.703) > 0.95
    assert cv2.contourArea(shape.footprint_m) == pytest.approx(0.06, rel=0.25)


def test_speckle_does_not_move_the_nearest_point(scene):
    frame, true, box = scene
    depth_m = frame.depth.copy()
    depth_m[np.random.default_rng(0).random(true.shape) < 0.01] = 0.3
    depth_m[box[1] + 60 : box[1] + 66, box[0] + 90 : box[0] + 96] = 0.4
    clean, speckled = (find_shapes(Frame(None, one, CAMERA), [box])[0] for one in (frame.depth, depth_m))
    nearest_m = np.linalg.norm(clean.points_m, axis=1).min()
    for shape in clean, speckled:
        assert np.linalg.norm(shape.nearest_m) == pytest.approx(nearest_m, abs=0.015)


def test_an_object_without_depth_has_a_mask_and_nothing_else(scene):
    frame, true, box = scene
    dark = Frame(None, np.where(true, 0, frame.depth), CAMERA)
    (shape,) = find_shapes(dark, [box], MOUNT)
    assert np.isnan(locate(dark, [box])).all() and shape.mask[true].mean() > 0.85
    assert not len(shape.points_m) and shape.footprint_m is None
    assert [name for name, value in shape.to_dict().items() if value is not None] == ["outline"]


def test_what_is_not_read_is_not_computed(scene, monkeypatch):
    monkeypatch.setattr(masks, "session", None)
    assert len(find_shapes(scene[0], [scene[2]] * 3, MOUNT)) == 3


def test_many_boxes_give_what_few_give():
    depth_m, corners = np.full((480, 640), 2, np.float32), np.mgrid[5:620:40, 5:460:40].reshape(2, -1).T
    for row, (x, y) in enumerate(corners):
        depth_m[y : y + 24, x : x + 24] = 1 + row / 1000
    frame, boxes = Frame(None, depth_m, CAMERA), np.hstack([corners, corners + 24])
    assert len(boxes) > masks.BATCH
    assert locate(frame, boxes)[:, 2] == pytest.approx(1 + np.arange(len(boxes)) / 1000)
    assert segment(frame, boxes[:30]).sum(axis=(1, 2)) == pytest.approx(24**2, rel=0.1)


@pytest.mark.parametrize("pose", ["0 0 1.3 4 42 0", "0 0 0.3 -8 0 0", "0 0 2.4 0 60 0"])
def test_the_mount_comes_from_the_floor_beyond_a_table(pose):
    mount = Mount.parse(pose)
    found = Mount.from_floor(traced(FLOOR, WALL, TABLE, BOX, mount=mount)[0])
    assert Mount.parse(str(found)).matrix == pytest.approx(mount.matrix, abs=0.004)


@pytest.mark.parametrize("pitch_deg", [-10, 0, 10])
def test_a_wall_is_no_floor(pitch_deg):
    frame = traced(WALL, mount=Mount.parse(f"2 0 1 0 {pitch_deg} 0"))[0]
    with pytest.raises(InputError, match="No floor"):
        Mount.from_floor([frame, frame])
    assert find_shapes(frame, [[200, 200, 300, 300]])[0].box is None


def test_finding_the_floor_needs_depth_and_intrinsics():
    with pytest.raises(InputError, match="depth and intrinsics"):
        Mount.from_floor(Frame(depth=np.ones((48, 64))))
