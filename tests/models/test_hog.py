import cv2
import numpy as np
import torch
from skimage.feature import hog

from rgbd_edge.models.hog import Hog, mirrored

IMAGE = cv2.resize(
    np.random.default_rng(0).uniform(0, 255, (12, 16)), (64, 48), interpolation=cv2.INTER_CUBIC
)
IMAGE[[0, -1]] = 0  # the outer rows have no vertical gradient, which would put every vote on a tie


def blocks(module, image):
    return module(torch.tensor(image.copy(), dtype=torch.float32)[None, None])


def test_the_descriptor_is_that_of_scikit_image():
    """scikit-image gives each vote to one bin, and has next to no floor."""
    expected = hog(IMAGE, 9, (8, 8), (2, 2), "L2-Hys", feature_vector=False)
    found = blocks(Hog(8, floor=1e-5, blend=1e-4), IMAGE)[0].permute(1, 2, 0).reshape(expected.shape)
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_mirrored_descriptor_is_that_of_the_mirrored_image():
    np.testing.assert_allclose(mirrored(blocks(Hog(8), IMAGE)), blocks(Hog(8), IMAGE[:, ::-1]), atol=1e-4)
