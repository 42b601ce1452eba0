import numpy as np
import pytest

from rgbd_edge.capture.simulation import KINDS, chance, patterns, render_any, render_scene
from rgbd_edge.core.errors import InputError

SIZE = (160, 120)


@pytest.fixture(scope="module")
def scenes():
    return [render_any(seed, SIZE) for seed in range(60)]


def test_a_seed_gives_the_same_scene_whatever_was_rendered_before(scenes):
    for bank in (patterns.design, patterns.photo, patterns.grain, patterns.collage, chance.white_noise):
        bank.cache_clear()
    again = render_any(7, SIZE)
    np.testing.assert_array_equal(again.frame.color, scenes[7].frame.color)
    np.testing.assert_array_equal(again.frame.depth, scenes[7].frame.depth)
    assert not np.array_equal(again.frame.color, scenes[8].frame.color)


def test_boxes_are_the_extent_of_the_visible_pixels(scenes):
    for scene in scenes:
        assert scene.instances.max() == len(scene.boxes) == len(scene.kinds) == len(scene.ignored)
        for index, box in enumerate(scene.boxes):
            rows, columns = np.nonzero(scene.instances == index + 1)
            assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_the_layout_does_not_depend_on_the_size(scenes):
    for seed in range(4):
        # The middle pixel of each 3x3 block lies on the ray of the small picture's pixel.
        large = render_any(seed, (480, 360))
        same = np.isclose(large.true_depth_m[1::3, 1::3], scenes[seed].true_depth_m, atol=1e-3)
        assert same.mean() > 0.999


def test_noisy_depth_has_holes_and_stays_near_the_truth(scenes):
    raw = [scene for scene in scenes if not scene.conditions.filled]
    for scene in raw:
        depth = scene.frame.depth
        assert np.isfinite(depth).all() and depth.min() >= 0
        error = np.abs(depth[depth > 0] / scene.true_depth_m[depth > 0] - 1)
        assert 0 < np.median(error) < 0.02
    assert 0.03 < np.mean([scene.frame.depth == 0 for scene in raw]) < 0.4
    assert all(scene.frame.depth.all() for scene in scenes if scene.conditions.filled)


def test_scenes_cover_every_sensor_and_light(scenes):
    assert len({(scene.conditions.sensor, scene.conditions.filled) for scene in scenes}) == 6
    levels = [scene.frame.color.mean() for scene in scenes]
    assert min(levels) < 15 and max(levels) > 190


def test_each_visible_point_lies_in_its_3d_box_and_over_the_floor(scenes):
    for scene in scenes:
        k, camera, (rows, columns) = scene.frame.intrinsics, scene.camera, np.indices(SIZE[::-1])
        rays = np.dstack([(columns - k.cx) / k.fx, (rows - k.cy) / k.fy, np.ones(rows.shape)])
        points = rays * scene.true_depth_m[..., None]
        for index, (center, axes, size) in enumerate(
            zip(scene.centers_m, scene.axes, scene.sizes_m, strict=True)
        ):
            assert (np.abs((points[scene.instances == index + 1] - center) @ axes) <= size / 2 + 1e-3).all()
        pitch, roll = camera.pitch_rad, camera.roll_rad
        down = np.array([np.sin(roll) * np.cos(pitch), np.cos(roll) * np.cos(pitch), np.sin(pitch)])
        assert (camera.height_m - points @ down).min() > -1e-3


def test_furniture_has_masks_of_its_own(scenes):
    assert not any((scene.furniture * scene.instances).any() for scene in scenes)
    assert np.median([scene.furniture.max() for scene in scenes[::5]]) > 5


def test_people_are_near_and_far_and_cut_by_the_edge(scenes):
    people = [(s, index) for s in scenes for index in np.flatnonzero(s.kinds == KINDS.index("person"))]
    ranges_m = [scene.centers_m[index, 2] for scene, index in people]
    assert min(ranges_m) < 0.8 and max(ranges_m) > 7
    assert any(scene.boxes[index, 0] == 0 and not scene.ignored[index] for scene, index in people)


def test_scenes_cover_every_kind_and_sparse_and_dense_layouts(scenes):
    assert {kind for scene in scenes for kind in scene.kinds} == set(range(len(KINDS)))
    counts = [len(scene.boxes) for scene in scenes]
    assert min(counts) <= 1 and max(counts) >= 12
    assert 0 < np.concatenate([scene.ignored for scene in scenes]).mean() < 0.25


@pytest.mark.parametrize("size", [(16, 16), (33, 97), (400, 16)])
@pytest.mark.parametrize("setting", ["table", "room"])
def test_odd_sizes_render(size, setting):
    assert render_scene(1, size, setting).frame.size_px == size


@pytest.mark.parametrize("arguments", [(-1, SIZE), (0, (0, 120)), (0, (100_000, 120)), (0, SIZE, "park")])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InputError, match="must be"):
        render_scene(*arguments)
