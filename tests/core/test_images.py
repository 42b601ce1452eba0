import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from rgbd_edge.core import images
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.images import image_size_px, read_color, read_stored_depth

NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    ("stored", "rgb"),
    [
        (np.uint8([0, 0, 255]), [255, 0, 0]),
        (np.uint8([0, 0, 255, 255]), [255, 0, 0]),
        (np.uint16([0, 0x8000, 0xFFFF]), [255, 128, 0]),
        (np.uint8([90]), [90, 90, 90]),
        (np.uint16([0x8000]), [128, 128, 128]),
    ],
)
def test_color_is_always_eight_bit_rgb(tmp_path, stored, rgb, suffix):
    path = tmp_path / f"color{suffix}"
    cv2.imwrite(str(path), np.tile(stored, (2, 3, 1)))
    color = read_color(path)
    assert color.dtype == np.uint8 and color.tolist() == [[rgb] * 3] * 2


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_exif_rotation_is_not_applied(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    plain, tagged = tmp_path / f"plain{suffix}", tmp_path / f"tagged{suffix}"
    Image.fromarray(NOISE).save(plain)
    Image.fromarray(NOISE).save(tagged, exif=exif)
    assert np.array_equal(read_color(tagged), read_color(plain))
    assert image_size_px(tagged) == (64, 48)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif", ".webp"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_truncated_image(tmp_path, suffix, share):
    data = cv2.imencode(suffix, NOISE)[1].tobytes()
    path = tmp_path / f"cut{suffix}"
    path.write_bytes(data[: int(len(data) * share)])
    with pytest.raises(InputError, match=r"cut\..*corrupt"):
        read_color(path)


def test_tiff_with_a_rotation_tag_is_refused(tmp_path):
    Image.fromarray(NOISE).save(tmp_path / "turned.tif", tiffinfo={ExifTags.Base.Orientation: 3})
    with pytest.raises(InputError, match="rotation tag"):
        read_color(tmp_path / "turned.tif")


def test_flipped_bit_in_depth(tmp_path):
    data = cv2.imencode(".png", NOISE[..., 0].astype(np.uint16) * 257, [cv2.IMWRITE_PNG_COMPRESSION, 0])[1]
    data[1000] ^= 1
    data.tofile(tmp_path / "depth.png")
    with pytest.raises(InputError, match="corrupt"):
        read_stored_depth(tmp_path / "depth.png")


@pytest.mark.parametrize("array", [np.array([[{}]]), np.zeros((2, 2, 3)), np.zeros(4), np.zeros((0, 2))])
def test_array_that_is_no_depth_image(tmp_path, array):
    np.save(tmp_path / "depth.npy", array)
    with pytest.raises(InputError, match=r"depth\.npy"):
        read_stored_depth(tmp_path / "depth.npy")


def test_missing_image(tmp_path):
    with pytest.raises(InputError, match=r"gone\.png is missing"):
        read_color(tmp_path / "gone.png")


def test_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    Image.fromarray(NOISE).save(tmp_path / "large.png")
    with pytest.raises(InputError, match=r"large\.png is 64x48"):
        read_color(tmp_path / "large.png")
