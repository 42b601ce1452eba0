import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgbd_edge import Frame
from rgbd_edge.core.backend import blank_inputs
from rgbd_edge.core.resize import InputWriter, frame_inputs, place, resize_depth
from rgbd_edge.core.spec import ModelSpec

SPEC = ModelSpec(architecture="toy", labels=("object",), size_px=(32, 32), pad_value=114)
sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))


def filled(size_px, value=200):
    width, height = size_px
    return Frame(np.full((height, width, 3), value, np.uint8), np.full((height, width), 2, np.float32))


def test_a_letterboxed_box_maps_back_to_the_frame():
    placement = place((1280, 720), (416, 416), "letterbox")
    box = np.array([[104, 149.5, 208, 266.5]], np.float32)
    assert placement.rows == slice(91, 325)
    assert placement.to_frame(box)[0] == pytest.approx([320, 180, 640, 540], abs=1e-3)


@given(sizes, st.sampled_from(["letterbox", "stretch"]))
def test_the_frame_lands_where_the_placement_says(size_px, resize):
    inputs, placement = frame_inputs(filled(size_px), SPEC.replace(resize=resize))
    left, top, right, bottom = placement.to_input(np.array([0, 0, *size_px])).round().astype(int)
    inside = np.zeros((32, 32), bool)
    inside[top:bottom, left:right] = True
    assert np.array_equal(inputs["depth"][0], 2.0 * inside)
    assert np.array_equal(inputs["color"][0, ..., 1], np.where(inside, 200, 114))
    assert inside.all() or resize == "letterbox"


def test_resizing_invents_no_surface():
    out = np.empty((1, 2), np.float32)
    resize_depth(np.array([[1, 3, 0, 2]], np.float32), out)
    assert out.tolist() == [[3, 2]]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1, 65535])
@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_unusable_depth_becomes_missing(value, shape):
    frame = Frame(depth=np.zeros(shape, np.float32))
    frame.depth[:] = value  # a new frame would take 65535 for millimeters
    inputs, _ = frame_inputs(frame, SPEC)
    assert not inputs["depth"].any()


def test_a_reversed_view_keeps_red_first():
    blue_first = np.full((32, 32, 3), (0, 0, 255), np.uint8)
    assert frame_inputs(Frame(blue_first[..., ::-1]), SPEC)[0]["color"][0, 5, 5].tolist() == [255, 0, 0]


@given(st.lists(st.tuples(sizes, st.sampled_from(["both", "color", "depth"])), min_size=2, max_size=4))
def test_reused_buffers_keep_nothing_of_earlier_frames(steps):
    inputs = blank_inputs(SPEC)
    writer = InputWriter(SPEC, inputs)
    for size_px, sensors in steps:
        full = filled(size_px)
        frame = Frame(None if sensors == "depth" else full.color, None if sensors == "color" else full.depth)
        writer.write(full)
        writer.write(frame)
        assert all(
            np.array_equal(inputs[name], fresh) for name, fresh in frame_inputs(frame, SPEC)[0].items()
        )


@pytest.mark.parametrize("step", [1, 2, 3, 4, 6])
def test_a_whole_step_takes_the_depth_under_each_center(step):
    depth_m = np.random.default_rng(0).uniform(0.5, 5, (12 * step, 16 * step)).astype(np.float32)
    resize_depth(depth_m, small := np.empty((12, 16), np.float32))
    assert np.array_equal(small, cv2.resize(depth_m, (16, 12), interpolation=cv2.INTER_NEAREST_EXACT))
