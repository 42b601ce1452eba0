import numpy as np
import pytest

from rgbd_edge.capture.simulation import KINDS, patterns, render_scene
from rgbd_edge.core.errors import InputError

SIZE = (160, 120)


@pytest.fixture(scope="module")
def scenes():
    return [render_scene(seed, SIZE) for seed in range(40)]


def test_a_seed_gives_the_same_scene_whatever_was_rendered_before(scenes):
    for bank in (patterns.design, patterns.photo, patterns.grain, patterns.white_noise):
        bank.cache_clear()
    again = render_scene(7, SIZE)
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
        large = render_scene(seed, (480, 360))
        same = np.isclose(large.true_depth_m[1::3, 1::3], scenes[seed].true_depth_m, atol=1e-3)
        assert same.mean() > 0.999


def test_noisy_depth_has_holes_and_stays_near_the_truth(scenes):
    for scene in scenes:
        depth = scene.frame.depth
        assert np.isfinite(depth).all() and depth.min() >= 0
        error = np.abs(depth[depth > 0] / scene.true_depth_m[depth > 0] - 1)
        assert 0 < np.median(error) < 0.02
    assert 0.03 < np.mean([scene.frame.depth == 0 for scene in scenes]) < 0.4


def test_scenes_cover_every_kind_and_sparse_and_dense_layouts(scenes):
    assert {kind for scene in scenes for kind in scene.kinds} == set(range(len(KINDS)))
    counts = [len(scene.boxes) for scene in scenes]
    assert min(counts) <= 1 and max(counts) >= 12
    assert 0 < np.concatenate([scene.ignored for scene in scenes]).mean() < 0.2


@pytest.mark.parametrize("size", [(16, 16), (33, 97), (400, 16)])
def test_odd_sizes_render(size):
    assert render_scene(1, size).frame.size_px == size


@pytest.mark.parametrize(("seed", "size"), [(-1, SIZE), (0, (0, 120)), (0, (100_000, 120))])
def test_bad_arguments_are_refused(seed, size):
    with pytest.raises(InputError, match="must be"):
        render_scene(seed, size)
