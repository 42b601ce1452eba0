import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from rgbd_edge.core import images
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.images import (
    color_bits,
    decode_stored_depth,
    image_size_px,
    read_color,
    read_stored_depth,
    upright,
)
from rgbd_edge.core.png import decode_png, encode_png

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


@pytest.mark.parametrize("array", [np.array([[{}]]), NOISE, np.zeros(4), np.zeros((0, 2))])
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


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_in_a_sixteen_bit_file(tmp_path, suffix, bits):
    cv2.imwrite(str(path := tmp_path / f"color{suffix}"), NOISE[..., ::-1].astype(np.uint16) << (bits - 8))
    assert np.array_equal(read_color(path), NOISE) and color_bits(path) == bits


@pytest.mark.parametrize("suffix", [".jp2", ".tga", ".bmp", ".pnm"])
def test_other_lossless_color(tmp_path, suffix):
    Image.fromarray(NOISE).save(path := tmp_path / f"color{suffix}")
    assert np.array_equal(read_color(path), NOISE)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_upright_as_a_viewer_shows_it(orientation):
    picture = Image.fromarray(NOISE)
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    assert np.array_equal(upright(NOISE, orientation), ImageOps.exif_transpose(picture))


DEPTH = NOISE[..., 0].astype(np.uint16) * 9 + 1


def opencv(array, *settings):
    return lambda path: cv2.imwrite(str(path), array, settings)


def exr(path, channel="Z"):
    pytest.importorskip("OpenEXR").File({}, {channel: DEPTH.astype(np.float32)}).write(str(path))


def snapshot(path):
    DEPTH.tofile(path)
    path.with_name("a_Depth_metadata.csv").write_text("Type,Depth\nResolution x,64\nResolution y,48\n")


DEPTH_FILES = {
    "doubles.tiff": opencv(DEPTH.astype(np.float64)),
    # Uncompressed, since OpenCV 4.8 would choose LogLuv, which is lossy.
    "three floats.tiff": opencv(np.dstack([DEPTH.astype(np.float32)] * 3), cv2.IMWRITE_TIFF_COMPRESSION, 1),
    "three channels.png": opencv(np.dstack([DEPTH] * 3)),
    "a.pgm": opencv(DEPTH),
    "own maximum.pgm": lambda path: path.write_bytes(b"P5 64 48 4095\n" + DEPTH.astype(">u2").tobytes()),
    "a.jp2": lambda path: Image.fromarray(DEPTH).save(path),
    "one.npz": lambda path: np.savez(path, DEPTH),
    "several.npz": lambda path: np.savez_compressed(path, rgb=NOISE, depth=DEPTH, depth_scale=1),
    "batch.npy": lambda path: np.save(path, DEPTH[None]),
    "a.exr": exr,
    "blender.exr": lambda path: exr(path, "Depth.V"),
    "a_Depth.raw": snapshot,
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", DEPTH_FILES)
def test_depth_files(tmp_path, name):
    DEPTH_FILES[name](path := tmp_path / name)
    assert np.array_equal(read_stored_depth(path), DEPTH) and image_size_px(path) == (64, 48)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"{name}.*corrupt"):
        read_stored_depth(path)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.npz", lambda path: np.savez(path, a=DEPTH, b=DEPTH), "the arrays a, b"),
        ("a.jp2", lambda path: Image.fromarray(DEPTH).save(path, irreversible=True), "not keep depth"),
        ("a.webp", lambda path: Image.fromarray(NOISE[..., 0]).save(path), "not keep depth"),
        ("a.raw", DEPTH.tofile, "no header"),
    ],
)
def test_depth_that_is_not_read(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(InputError, match=cause):
        read_stored_depth(tmp_path / name)


@given(st.integers(1, 70), st.integers(1, 9), st.booleans())
def test_our_png_is_an_ordinary_one(height, width, is_color):
    random = np.random.default_rng(height)
    image = (
        random.integers(0, 256, (height, width, 3), "u1")
        if is_color
        else random.integers(0, 2**16, (height, width), "u2")
    )
    data = encode_png(image)
    assert np.array_equal(decode_png(data, 1000), image)
    assert np.array_equal(Image.open(io.BytesIO(data)), image)
    assert np.array_equal(
        cv2.imdecode(np.frombuffer(data, "u1"), -1), image[..., ::-1] if is_color else image
    )


def test_any_damage_to_our_png_is_refused():
    image = DEPTH[:4, :4]
    data = encode_png(image)
    for place in range(len(data) - 12):  # the end marker holds no pixel
        for damaged in data[:place], data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]:
            with pytest.raises(InputError):
                decode_stored_depth(damaged, "a.png")
