from rgbd_edge.capture.sources import open_source


def test_images_and_the_optical_center_are_unmirrored(kinect_v2):
    with open_source("kinect-v2:0") as source:
        frame = next(source)
    assert frame.color[0, -1].tolist() == [255, 0, 0]
    assert frame.depth[0, -5:].tolist() == [2, 0, 0, 0, 1]
    assert frame.intrinsics.cx == 1919 - 950
    assert not kinect_v2.held and not kinect_v2.running
