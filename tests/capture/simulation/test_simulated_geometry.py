import numpy as np
import pytest

from rgbd_edge.capture.simulation.camera import Camera
from rgbd_edge.capture.simulation.geometry import Body, cuboid, lathe, turn
from rgbd_edge.capture.simulation.materials import Material
from rgbd_edge.capture.simulation.objects import KINDS
from rgbd_edge.capture.simulation.people.person import draw_person
from rgbd_edge.capture.simulation.people.poses import POSES
from rgbd_edge.capture.simulation.render import World, look
from rgbd_edge.capture.simulation.scene import photograph
from rgbd_edge.capture.simulation.table_layout import arrange

GRAY = Material((128, 128, 128), 0)
ABOVE = Camera(np.diag([1.0, -1, -1]), np.array([0, 0, 1.0]), 1.5)
FLOOR = Body((cuboid(GRAY, (40, 40, 0.02), (0, 0, -0.01)),), shell=True)
SIZE = (96, 72)


def visible_points(part):
    """World points of the part, lifted from its depth through the camera's intrinsics."""
    surfaces = look(World([Body.of([part])]), ABOVE, SIZE)
    rows, columns = np.nonzero(surfaces.owners == 0)
    assert len(rows) > 200
    k, depth = ABOVE.intrinsics(SIZE), 1 / surfaces.nearness[rows, columns]
    return np.c_[(columns - k.cx) / k.fx * depth, (k.cy - rows) / k.fy * depth, 1 - depth]


def test_a_sphere_has_its_radius():
    points = visible_points(lathe(GRAY, (0, -0.1), (0, 0.1), bulge=1).moved(np.eye(3), (0.1, 0.05, 0)))
    np.testing.assert_allclose(np.linalg.norm(points - (0.1, 0.05, 0), axis=1), 0.1, atol=0.003)  # its facets
    assert np.median(points[:, 2]) > 0.05


def test_a_turned_cuboid_has_its_sides():
    pose = turn(0, 0.5) @ turn(1, 0.7)
    points = visible_points(cuboid(GRAY, (0.2, 0.1, 0.3)).moved(pose))
    np.testing.assert_allclose(np.abs(points @ pose / (0.1, 0.05, 0.15)).max(1), 1, atol=1e-3)


def test_a_vessel_is_hollow():
    points = visible_points(lathe(GRAY, (0, 0), (0.1, 0), (0.1, 0.2), (0.08, 0.2), (0.08, 0.01), (0, 0.01)))
    radii = np.hypot(*points[:, :2].T)
    assert points[radii < 0.07, 2] == pytest.approx(0.01, abs=1e-4)
    assert points[radii > 0.085, 2] == pytest.approx(0.2, abs=1e-4)


def test_a_floor_that_passes_behind_the_camera_has_no_crack():
    camera = Camera(turn(0, 0.8) @ ABOVE.rotation, ABOVE.position_m, 1.5)
    k, rows = camera.intrinsics(SIZE), np.arange(SIZE[1])[:, None]
    expected = np.cos(0.8) + (rows - k.cy) / k.fy * np.sin(0.8) + np.zeros(SIZE[0])
    np.testing.assert_allclose(look(World([FLOOR]), camera, SIZE).nearness, expected, rtol=1e-5)


def test_depth_misses_glass_and_color_shows_it():
    glass = Material((255, 0, 0), 0, opacity=0.5)
    pane = Body.of([cuboid(glass, (0.2, 0.2, 0.3), (0, 0, 0.15))], KINDS.index("box"))
    scene = photograph(np.random.default_rng(0), ABOVE, [pane], [FLOOR], SIZE)
    on_it = scene.instances == 1
    assert scene.true_depth_m[on_it] == pytest.approx(0.7)
    assert np.median(scene.frame.depth[on_it]) == pytest.approx(1, abs=0.02)
    red, green, _ = scene.frame.color[on_it].mean(0)
    assert red > 1.5 * green > 30


def test_objects_stand_on_the_surface_or_on_others_and_never_in_a_box():
    raised = 0
    for seed in range(30):
        bodies = arrange(np.random.default_rng(seed), 1.0)
        for body in bodies:
            assert body.vertices_m[:, 2].min() > -1e-6
            raised += body.vertices_m[:, 2].min() > 0.01
            for box in (other for other in bodies if other is not body and KINDS[other.kind] == "box"):
                corners, points = box.vertices_m @ box.axes, body.vertices_m @ box.axes
                assert not ((points > corners.min(0) + 0.01) & (points < corners.max(0) - 0.01)).all(1).any()
    assert raised > 5


def height_m(pose, child=False):
    people = (draw_person(np.random.default_rng(seed), pose, child) for seed in range(7))
    return np.median([person.body.vertices_m[:, 2].max() for person in people])


def test_people_are_as_tall_as_their_age_and_pose_make_them():
    heights = {pose: height_m(pose) for pose in POSES}
    assert 1.6 < heights["standing"] < 1.85
    assert 1 < height_m("standing", child=True) < 1.5
    assert 0.7 < heights["sitting"] < 1.05  # above the seat
    assert heights["lying"] < 0.65 < heights["crouching"] < heights["bending"] < heights["walking"]
