import pytest

from rgbd_edge.capture.ros.topics import choose_topics
from rgbd_edge.capture.source import SourceOptions
from rgbd_edge.core.errors import InputError

REALSENSE = {
    "/depth_cam/color/image_raw": "rgb8",
    "/depth_cam/color/image_raw/compressed": "rgb8",
    "/depth_cam/depth/image_rect_raw": "16UC1",
    "/depth_cam/aligned_depth_to_color/image_raw": "16UC1",
    "/depth_cam/infra1/image_rect_raw": "mono8",
}


@pytest.mark.parametrize("topics", [REALSENSE, dict.fromkeys(REALSENSE, "")])
def test_aligned_and_uncompressed_topics_are_preferred(topics):
    assert choose_topics(topics, SourceOptions(), "a.bag") == {
        "color": "/depth_cam/color/image_raw",
        "depth": "/depth_cam/aligned_depth_to_color/image_raw",
    }


def test_a_choice_lists_the_topics():
    topics = {"/front/image": "rgb8", "/rear/image": "bgr8"}
    for asked in (None, "/typo"):
        with pytest.raises(InputError, match="--color-topic one of: /front/image, /rear/image"):
            choose_topics(topics, SourceOptions(color_topic=asked), "a.bag")
    assert choose_topics(topics, SourceOptions(color_topic="rear/image"), "a.bag") == {"color": "/rear/image"}
