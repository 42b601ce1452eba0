import cv2
import numpy as np
import pytest
import torch
from skimage.feature import hog

from rgbd_edge.models.combo_hod.network import Hog, depth_as_intensity, mirrored

IMAGE = cv2.GaussianBlur(np.random.default_rng(0).uniform(0, 255, (48, 64)), (0, 0), 1.5)


def reference(cell_px):
    blocks = hog(IMAGE, 9, (cell_px, cell_px), (2, 2), "L2-Hys", feature_vector=False)
    return blocks.reshape(*blocks.shape[:2], 36).transpose(2, 0, 1)


@pytest.mark.parametrize("cell_px", [4, 8])
def test_with_hard_bins_it_is_scikit_images_descriptor(cell_px):
    ours = Hog(cell_px, floor=1e-5, blend=1e-9)(torch.from_numpy(IMAGE)[None, None])[0].numpy()
    # Only the image's top and bottom rows, whose gradients lie exactly between two bins, are split otherwise.
    np.testing.assert_allclose(ours[:, 1:-1], reference(cell_px)[:, 1:-1], atol=1e-5)


def test_with_interpolated_bins_it_stays_close():
    ours = Hog(8)(torch.from_numpy(IMAGE)[None, None])[0].numpy()
    assert np.corrcoef(ours.ravel(), reference(8).ravel())[0, 1] > 0.9


def test_mirroring_a_descriptor_is_describing_the_mirror_image():
    image = torch.from_numpy(IMAGE)[None, None]
    torch.testing.assert_close(mirrored(Hog(8)(image)), Hog(8)(image.flip(3)), atol=1e-4, rtol=0)


def test_a_flat_wall_with_a_small_hole_has_no_gradient():
    depth_m = torch.full((1, 32, 32), 2.0)
    depth_m[0, 10:13, 10:13] = 0
    assert depth_as_intensity(depth_m).unique().tolist() == [51.0]
    assert not Hog(8)(depth_as_intensity(depth_m)).any()
