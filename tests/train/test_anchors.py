import numpy as np
import pytest

from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.train.anchors import cluster, fit_to_data

SPEC = ModelSpec(architecture="yolov2", labels=("a",), size_px=(64, 64))


def street(ignored):
    truth = Truth(np.array([[0, 0, 64, 32], [0, 0, 9, 9]], np.float32), np.zeros(2, int), np.array(ignored))
    return [LabelledFrame(Frame(None, np.full((96, 128), 40, np.float32)), truth)]


def test_clusters_are_found():
    shapes = np.array([[1, 1], [1, 4], [6, 2]])
    sizes = np.repeat(shapes, 50, axis=0) * np.random.default_rng(0).uniform(0.9, 1.1, (150, 2))
    np.testing.assert_allclose(cluster(sizes, 3), shapes, rtol=0.03)


def test_anchors_are_in_cells_of_the_input_and_the_range_covers_the_scene():
    options = fit_to_data(SPEC, street([False, True])).options
    assert options == {"anchors": [[1, 0.5]] * 5, "depth_range_m": [0, 50]}


def test_given_anchors_stay():
    spec = SPEC.replace(options={"anchors": [[2, 3]]})
    assert fit_to_data(spec, street([False, False])).options["anchors"] == [[2, 3]]


def test_ignore_regions_alone_are_refused():
    with pytest.raises(InputError, match="only ignore regions"):
        fit_to_data(SPEC, street([True, True]))
