import numpy as np
import pytest

from rgbd_edge.capture.simulation.camera import Camera
from rgbd_edge.capture.simulation.geometry import Body, Part, cuboid, turn
from rgbd_edge.capture.simulation.layout import arrange
from rgbd_edge.capture.simulation.light import draw_light
from rgbd_edge.capture.simulation.materials import Material
from rgbd_edge.capture.simulation.render import Canvas

GRAY = Material((128, 128, 128), 0)
ABOVE = Camera(np.diag([1.0, -1, -1]), np.array([0, 0, 1.0]), 1.5)


def visible_points(part):
    """World points of the part, lifted from its depth through the camera's intrinsics."""
    canvas = Canvas(ABOVE, draw_light(np.random.default_rng(0)), (96, 72))
    assert canvas.draw(Body.of([part]), 1) > 200
    rows, columns = np.nonzero(canvas.owner)
    k, depth = ABOVE.intrinsics((96, 72)), 1 / canvas.nearness[rows, columns]
    return np.c_[(columns - k.cx) / k.fx * depth, (k.cy - rows) / k.fy * depth, 1 - depth]


def test_a_sphere_has_its_radius():
    points = visible_points(Part(GRAY, np.array([0.1, 0.05, 0]), profile=((0, -0.1), (0, 0.1)), bulge=1))
    np.testing.assert_allclose(np.linalg.norm(points - (0.1, 0.05, 0), axis=1), 0.1, atol=1e-4)
    assert np.median(points[:, 2]) > 0.05


def test_a_turned_cuboid_has_its_sides():
    pose = turn(0, 0.5) @ turn(1, 0.7)
    part = Body.of([cuboid(GRAY, (0.2, 0.1, 0.3))]).moved(pose, np.zeros(3)).parts[0]
    np.testing.assert_allclose(np.abs(visible_points(part) @ pose / (0.1, 0.05, 0.15)).max(1), 1, atol=1e-3)


def test_a_vessel_is_hollow():
    cup = ((0, 0), (0.1, 0), (0.1, 0.2), (0.08, 0.2), (0.08, 0.01), (0, 0.01))
    points = visible_points(Part(GRAY, np.zeros(3), profile=cup))
    radii = np.hypot(*points[:, :2].T)
    assert points[radii < 0.07, 2] == pytest.approx(0.01, abs=1e-4)
    assert points[radii > 0.085, 2] == pytest.approx(0.2, abs=1e-4)


def test_objects_stand_on_the_surface_or_on_others_and_never_in_a_box():
    raised = 0
    for seed in range(30):
        bodies = arrange(np.random.default_rng(seed), 1.0)
        for body in bodies:
            assert body.hull_m[:, 2].min() > -1e-6
            raised += body.hull_m[:, 2].min() > 0.01
            for box in (other.parts[0] for other in bodies if other is not body):
                if not box.profile:
                    inside = np.abs((body.hull_m - box.center_m) @ box.axes) < box.half_m - 0.01
                    assert not inside.all(1).any()
    assert raised > 5
