import struct

import cv2
import numpy as np
import pytest
from ros_bags import Messages

from rgbd_edge.capture.ros.messages import color_rgb, depth_m, intrinsics_of
from rgbd_edge.capture.ros.topics import choose_topics
from rgbd_edge.core.errors import InputError

make = Messages()


def png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


@pytest.mark.parametrize(
    ("encoding", "tile"),
    [
        ("rgb8", [[[255, 0, 0]]]),
        ("bgr8", [[[0, 0, 255]]]),
        ("bgra8", [[[0, 0, 255, 9]]]),
        ("bayer_rggb8", [[[255], [0]], [[0], [0]]]),
        ("bayer_grbg8", [[[0], [255]], [[0], [0]]]),
    ],
)
def test_red_stays_red(encoding, tile):
    rgb = color_rgb(make.image(np.tile(np.uint8(tile), (4, 4, 1)), encoding, padding=3), "/t")
    assert (rgb == (255, 0, 0)).all() and rgb.flags.writeable


def test_compressed_color():
    message = make.compressed(png(np.uint8([[[0, 0, 255]]])), "rgb8; png compressed bgr8")
    assert color_rgb(message, "/t").tolist() == [[[255, 0, 0]]]


@pytest.mark.parametrize(
    "message",
    [
        make.image(np.array([[0, 1500]], ">u2"), "16UC1", padding=1),
        make.image(np.float32([[np.nan, 1.5]]), "32FC1"),
        make.compressed(bytes(12) + png(np.uint16([[0, 1500]])), "16UC1; compressedDepth"),
        make.compressed(
            struct.pack("<iff", 0, 150, -10) + png(np.uint16([[0, 90]])), "32FC1; compressedDepth png"
        ),
    ],
)
def test_depth_is_meters(message):
    assert depth_m(message, "/t").tolist() == [[0, 1.5]]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (make.image(np.uint16([[1500]]), "mono16"), "depth_units_per_meter"),
        (make.image(np.uint8([[15]]), "16UC1"), "do not agree"),
        (make.compressed(bytes(40), "16UC1; compressedDepth rvl"), "RVL"),
        (make.compressed(bytes(4), "32FC1; compressedDepth"), "corrupt"),
    ],
)
def test_unusable_depth_is_named(message, cause):
    with pytest.raises(InputError, match=f"/t .*{cause}"):
        depth_m(message, "/t")


def test_lens_follows_rectification_binning_and_roi():
    info = make.info((0.1, 0, 0, 0, 0))
    info.p[0] = 50
    info.binning_x = info.binning_y = 2
    info.roi.x_offset, info.roi.width, info.roi.height = 8, 32, 48
    raw, rectified = intrinsics_of(info, "/t", False), intrinsics_of(info, "/t", True)
    assert (raw.fx, raw.cx, raw.size_px, raw.distortion[0]) == (
        30,
        11.75,
        (16, 24),
        0.1,
    )
    assert (rectified.fx, rectified.distortion) == (25, ())
    with pytest.raises(InputError, match="omni"):
        intrinsics_of(make.info((0.1, 0, 0, 0), "omni"), "/t", False)


REALSENSE = {
    "/depth_cam/color/image_raw": "rgb8",
    "/depth_cam/color/image_raw/compressed": "rgb8",
    "/depth_cam/depth/image_rect_raw": "16UC1",
    "/depth_cam/aligned_depth_to_color/image_raw": "16UC1",
    "/depth_cam/infra1/image_rect_raw": "mono8",
}
WITH_PLUGINS = [
    topic + transport
    for topic in REALSENSE
    if "compressed" not in topic
    for transport in ("", "/compressed", "/compressedDepth", "/zstd")
]


@pytest.mark.parametrize("topics", [REALSENSE, dict.fromkeys(REALSENSE, ""), dict.fromkeys(WITH_PLUGINS, "")])
def test_aligned_and_uncompressed_topics_are_preferred(topics):
    assert choose_topics(topics, None, None, "a.bag") == {
        "color": "/depth_cam/color/image_raw",
        "depth": "/depth_cam/aligned_depth_to_color/image_raw",
    }


def test_a_choice_lists_the_topics():
    topics = {"/front/image": "rgb8", "/rear/image": "bgr8"}
    for asked in (None, "/typo"):
        with pytest.raises(InputError, match="`color_topic` one of: /front/image, /rear/image"):
            choose_topics(topics, asked, None, "a.bag")
    assert choose_topics(topics, "rear/image", None, "a.bag") == {"color": "/rear/image"}


def test_without_raw_topics_each_sensor_takes_the_transport_that_suits_it():
    packed = {topic: "" for topic in WITH_PLUGINS if topic not in REALSENSE or "compressed" in topic}
    assert choose_topics(packed, None, None, "ROS 2") == {
        "color": "/depth_cam/color/image_raw/compressed",
        "depth": "/depth_cam/aligned_depth_to_color/image_raw/compressedDepth",
    }
    with pytest.raises(InputError, match="zstd, which is not read"):
        choose_topics({"/color/image/zstd": ""}, None, None, "ROS 2")
