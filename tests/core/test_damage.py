import numpy as np
import pytest

from rgbd_edge.core.damage import Damage, random_damage, without_sensor
from rgbd_edge.core.frame import Frame


@pytest.mark.parametrize(("lost", "kept"), [("color", "depth"), ("depth", "color")])
def test_only_the_named_sensor_of_a_copy_is_blank(lost, kept):
    frame = Frame(np.ones((2, 3, 3), np.uint8), np.ones((2, 3), np.float32), name="a")
    damaged = without_sensor(frame, lost)
    assert not getattr(damaged, lost).any()
    assert getattr(damaged, kept).all() and getattr(frame, lost).all() and damaged.name == "a"


GRAY = Frame(np.full((120, 160, 3), 100, np.uint8), np.ones((120, 160), np.float32))


def damaged(frame=GRAY, **amounts):
    return Damage(**amounts).apply(frame, np.random.default_rng(0))


@pytest.mark.parametrize("share", [0, 0.25, 0.5, 1])
def test_the_stated_share_is_lost_in_patches(share):
    frame = damaged(no_color=share, no_depth=share)
    dazzled = damaged(without_sensor(GRAY, "color"), glare=share)  # on black, the halo saturates nothing
    for lost in (frame.color[..., 0] == 0, frame.depth == 0, dazzled.color[..., 0] == 255):
        assert lost.mean() == pytest.approx(share, abs=0.03)
        assert np.diff(lost).mean() < 0.05
    assert (GRAY.color == 100).all() and GRAY.depth.all()


def test_darkness_and_misalignment_touch_one_sensor_each():
    dark, slid = damaged(darkness=0.5), damaged(misalignment=1)
    assert dark.color.mean() == pytest.approx(25, abs=0.5) and dark.depth.all()
    assert np.hypot((slid.depth[60] == 0).sum(), (slid.depth[:, 80] == 0).sum()) == pytest.approx(16, abs=1)
    assert (slid.color == 100).all()
    assert damaged(Frame(depth=GRAY.depth), glare=1, no_color=1).color is None


def test_random_damage_spans_clean_to_wholly_out():
    rng = np.random.default_rng(0)
    draws = [random_damage(rng) for _ in range(200)]
    assert {Damage(), Damage(no_color=1), Damage(no_depth=1)} <= set(draws)
    assert any(0.4 < one.no_depth < 0.6 for one in draws)
