"""Reading color and depth files, and showing depth as a picture."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from rgbd_edge.core.errors import InputError, brief
from rgbd_edge.core.files import read_text
from rgbd_edge.core.png import decode_png
from rgbd_edge.core.system import import_sdk

_EITHER = (".png", ".tif", ".tiff", ".pgm", ".ppm", ".pnm", ".bmp", ".webp", ".jp2", ".tga", ".qoi")
COLOR_SUFFIXES = (*_EITHER, ".jpg", ".jpeg", ".jfif", ".avif")
DEPTH_SUFFIXES = (*_EITHER, ".npy", ".npz", ".pfm", ".exr", ".raw")
MAX_PIXELS = 64_000_000
_MAX_BYTES = 8 * MAX_PIXELS + 2**20
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM", "JPEG2000", "QOI", "TGA", "AVIF")
_DAMAGE = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    IndexError,
    MemoryError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)
_SENSOR_BITS = (8, 10, 12, 14, 16)

LUMA = (0.299, 0.587, 0.114)  # the shares of red, green and blue in gray, as in ITU-R BT.601
# RGB from near (red) to far (blue). The color map's dark ends are left out, as they would look missing.
_TURBO_ROWS = np.linspace(240, 28, 255).astype(np.uint8)[:, None]
DEPTH_PALETTE = cv2.applyColorMap(_TURBO_ROWS, cv2.COLORMAP_TURBO)[:, 0, ::-1]
_BLACK_THEN_PALETTE = np.insert(DEPTH_PALETTE, 0, 0, axis=0)[:, None].copy()
_MIN_SPAN_M = 0.1  # a flat wall's noise must not fill the palette


def depth_range_m(depth_m: np.ndarray) -> tuple[float, float] | None:
    """The near and far ends of a frame's depth, less outliers. None if all of it is missing."""
    for sample_m in (depth_m[::8, ::8], depth_m):
        if (known_m := sample_m[(sample_m > 0) & (sample_m < np.inf)]).size:
            near_m, far_m = np.percentile(known_m, [1, 99]).tolist()
            return near_m, max(far_m, near_m + _MIN_SPAN_M)
    return None


def depth_picture(depth_m: np.ndarray, range_m: tuple[float, float] | None = None) -> np.ndarray:
    """(H, W, 3) uint8 RGB in `DEPTH_PALETTE`, over `range_m` or the frame's own. Missing depth is black."""
    near_m, far_m = range_m or depth_range_m(depth_m) or (0.0, 1.0)
    known = (depth_m > 0) & (depth_m < np.inf)
    shares = (np.where(known, depth_m, near_m).clip(near_m, far_m) - near_m) / max(far_m - near_m, 1e-6)
    return cv2.applyColorMap((1 + 254 * shares.clip(0, 1)).astype(np.uint8) * known, _BLACK_THEN_PALETTE)


def read_color(path: Path, bits: int = 8) -> np.ndarray:
    """(H, W, 3) uint8 RGB as stored, whatever a rotation tag says. Gray is repeated and alpha is dropped.

    A 16-bit file is scaled from the bits that its values use, or from `bits` if that is more.
    """
    return decode_color(_read_bytes(path), path, bits)


def decode_color(data: bytes, origin: Path | str, bits: int = 8) -> np.ndarray:
    if (stored := decode_png(data, MAX_PIXELS)) is None:
        with _opened(data, origin) as image:
            if image.mode == "F":
                raise InputError(f"{origin} holds floating-point values. Save color with 8 or 16 bits.")
            if not _is_deep(image):
                return np.array(image if image.mode == "RGB" else image.convert("RGB"))
            stored = _decode_deep(data)
    if stored.dtype != np.uint8:
        stored = (stored >> (max(bits, _bits_in(stored)) - 8)).astype(np.uint8)
    return stored if stored.ndim == 3 else cv2.cvtColor(stored, cv2.COLOR_GRAY2RGB)


def color_bits(path: Path) -> int:
    """The bits that a color file's values use. Sensors of 10 and 12 bits are saved in 16 without scaling."""
    with _decoding(path), Image.open(path, formats=_FORMATS) as image:
        _check_size(path, *image.size)
        return _bits_in(_decode_deep(_read_bytes(path))) if _is_deep(image) else 8


def image_size_px(path: Path) -> tuple[int, int]:
    """Width and height as stored, from the header alone where the format has one."""
    return size_and_orientation(path)[0]


def size_and_orientation(path: Path) -> tuple[tuple[int, int], int]:
    """The orientation is EXIF's: 1 for upright, and 5 to 8 where a viewer swaps width and height."""
    with _decoding(path):
        if path.suffix.lower() not in _ARRAY_READERS:
            try:
                with Image.open(path, formats=_FORMATS) as image:
                    # PNG's own method would decode the pixels, to look for tags behind them.
                    tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
                    return image.size, tag if tag in range(2, 9) else 1
            except (Image.UnidentifiedImageError, KeyError):
                pass  # a TIFF of doubles is read below, and anything else is refused there
    height, width = read_stored_depth(path).shape
    return (width, height), 1


def upright(image: np.ndarray, orientation: int) -> np.ndarray:
    """As a viewer shows a picture with this EXIF orientation."""
    image = image.swapaxes(0, 1) if orientation >= 5 else image
    down, across = ((1, 1), (1, -1), (-1, -1), (-1, 1))[(orientation - 1) % 4]
    return np.ascontiguousarray(image[::down, ::across])


def read_stored_depth(path: Path) -> np.ndarray:
    """(H, W) values exactly as the file holds them, in no particular unit."""
    if reader := _ARRAY_READERS.get(path.suffix.lower()):
        with _decoding(path):
            return _one_channel(np.asarray(reader(path)), path)
    return decode_stored_depth(_read_bytes(path), path)


def decode_stored_depth(data: bytes, origin: Path | str) -> np.ndarray:
    if (stored := decode_png(data, MAX_PIXELS)) is not None:
        return _one_channel(stored, origin)
    with _decoding(origin):
        if _is_tiff_for_opencv(data, origin):
            return _one_channel(_decode_deep(data), origin)
    with _opened(data, origin) as image:
        if not _is_lossless(image.format, data):
            raise InputError(
                f"{origin} is a {image.format} picture, which does not keep depth values exact. "
                "Save the sensor's raw depth as 16-bit PNG."
            )
        # Pillow would cut three channels to 8 bits, and stretch a PGM to its stated maximum.
        if (image.format == "PPM" and image.mode != "F") or (_is_deep(image) and image.mode[0] != "I"):
            return _one_channel(_decode_deep(data), origin)
        plain = image.mode in ("L", "F") or image.mode[0] == "I"
        return _one_channel(np.asarray(image if plain else image.convert("RGB")), origin)


def _one_channel(stored: np.ndarray, origin: Path | str) -> np.ndarray:
    """Also from (1, H, W), and from gray that was saved as three equal channels."""
    if stored.ndim == 3 and stored.shape[0] == 1 and stored.shape[2] > 4:
        stored = stored[0]
    if stored.ndim not in (2, 3) or stored.shape[2:] > (4,) or stored.dtype.kind not in "uif":
        raise InputError(
            f"{origin} holds {stored.dtype} {stored.shape}. Depth must be numbers of shape (H, W)."
        )
    _check_size(origin, stored.shape[1], stored.shape[0])
    if stored.ndim == 2:
        return stored
    if not all(np.array_equal(stored[..., 0], one, equal_nan=True) for one in stored.transpose(2, 0, 1)[1:3]):
        raise InputError(
            f"{origin} has several channels, as a color picture does: distances cannot be recovered from a "
            "colorized view. Save the sensor's raw depth as one-channel 16-bit PNG."
        )
    return stored[..., 0]


def _is_lossless(image_format: str | None, data: bytes) -> bool:
    if image_format == "JPEG2000":  # the last field of its coding style names the reversible wavelet
        return data[data.find(b"\xff\x52", data.find(b"\xff\x4f\xff\x51")) + 13] == 1
    return b"VP8L" in data[:64] if image_format == "WEBP" else image_format not in ("JPEG", "MPO", "AVIF")


def _is_deep(image: Image.Image) -> bool:
    """Whether it has over 8 bits a channel. For color, only the decoder's settings tell."""
    settings = str([tile[3] for tile in getattr(image, "tile", ())[:1]])
    return image.mode[0] == "I" or (image.format != "BMP" and bool(re.search(r";16|, 65535\)", settings)))


def _is_tiff_for_opencv(data: bytes, origin: Path | str) -> bool:
    """Pillow opens neither doubles nor several channels of floats, and is slow on plain floats."""
    if data[:4] not in (b"II*\0", b"MM\0*"):
        return False
    tags, file = TiffImagePlugin.ImageFileDirectory_v2(data[:8]), io.BytesIO(data)
    file.seek(tags.next or 0)
    tags.load(file)
    bits = tags.get(ExifTags.Base.BitsPerSample, (8,))
    plain_floats = tags.get(ExifTags.Base.SampleFormat) == (3,) and tags.get(ExifTags.Base.Compression) == 1
    if bits[0] < 32 or (sum(bits) == 32 and not plain_floats) or tags.get(ExifTags.Base.Orientation, 1) > 1:
        return False
    _check_size(origin, tags.get(ExifTags.Base.ImageWidth, 0), tags.get(ExifTags.Base.ImageLength, 0))
    return True


def _decode_deep(data: bytes) -> np.ndarray:
    """Gray or RGB, with all its bits."""
    stored = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if stored is None:
        raise ValueError("its pixels cannot be decoded")
    return stored if stored.ndim == 2 else np.ascontiguousarray(stored[..., 2::-1])


def _bits_in(stored: np.ndarray) -> int:
    used = int(stored.max()).bit_length()
    return next((bits for bits in _SENSOR_BITS if used <= bits), used)


def _read_npy(path: Path) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")  # mapped, so the size is checked before reading


def _read_npz(path: Path) -> np.ndarray:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        fitting = [name for name in names if name.lower() == "depth.npy"]
        fitting = fitting or [name for name in names if "depth" in name.lower()] or names
        if len(fitting) != 1:
            listed = ", ".join(name.removesuffix(".npy") for name in names[:10])
            raise InputError(f"{path} holds the arrays {listed}. Name the one with the distances 'depth'.")
        _check_bytes(path, archive.getinfo(fitting[0]).file_size)
        with archive.open(fitting[0]) as stored:
            return np.lib.format.read_array(stored)


def _read_exr(path: Path) -> np.ndarray:
    exr = import_sdk("OpenEXR", f"Reading {path}", 'In the rgbd-edge checkout, run: pip install ".[exr]"')
    data = _read_bytes(path)
    if not data.startswith(b"v/1\x01"):
        raise Image.UnidentifiedImageError
    with exr.File(str(path), header_only=True) as file:
        first, last = file.header()["dataWindow"]
        _check_size(path, *(last.astype(int) - first + 1))
    with exr.File(str(path)) as file:
        channels = {name: channel.pixels for name, channel in file.channels().items()}
    fitting = [name for name in channels if re.search("^z$|depth", name, re.IGNORECASE)] or list(channels)
    if len(fitting) != 1:
        raise InputError(
            f"{path} holds the channels {', '.join(channels)}. Name the one with the distances Z."
        )
    return channels[fitting[0]]


def _read_raw(path: Path) -> np.ndarray:
    """As RealSense Viewer saves a snapshot: 16-bit values without a header, and their size in a table."""
    table = path.with_name(f"{path.stem}_metadata.csv")
    text = read_text(table, 2**20) if table.is_file() else ""
    width, height = (re.search(rf"Resolution {axis}[,;]\s*(\d{{1,5}})", text) for axis in "xy")
    if not (width and height):
        raise InputError(
            f"{path} has no header, and no {table.name} of RealSense Viewer states its size. Save depth as "
            "16-bit PNG, or give the camera's own recording."
        )
    return np.frombuffer(_read_bytes(path), "<u2").reshape(int(height[1]), int(width[1]))


_ARRAY_READERS = {".npy": _read_npy, ".npz": _read_npz, ".exr": _read_exr, ".raw": _read_raw}


def _read_bytes(path: Path) -> bytes:
    with _decoding(path):
        _check_bytes(path, path.stat().st_size)
        return path.read_bytes()


@contextmanager
def _opened(data: bytes, path: Path | str) -> Iterator[Image.Image]:
    with _decoding(path):
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            _check_size(path, *image.size)
            if image.format == "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) > 1:
                # Pillow would turn it, unlike any other format.
                raise InputError(f"{path} has a rotation tag. Remove the tag, or save the image as PNG.")
            image.verify()  # decoding skips PNG's checksums, and a flipped bit is a wrong distance
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            yield image


def _check_bytes(path: Path, count: int) -> None:
    if count > _MAX_BYTES:
        raise InputError(f"{path} is over the limit of {_MAX_BYTES >> 20} MiB. Scale it down.")


def _check_size(path: Path | str, width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f"{path} is {width}x{height}. Images must have 1 to {MAX_PIXELS:,} pixels.")


@contextmanager
def _decoding(path: Path | str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing. Restore the file.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is too large. Images must have 1 to {MAX_PIXELS:,} pixels.") from error
    except (Image.UnidentifiedImageError, KeyError) as error:  # the second for a format that Pillow lacks
        raise InputError(f"{path} is corrupt or not a readable image. Replace or remove it.") from error
    except PermissionError as error:
        raise InputError(f"{path} may not be read. Check its permissions.") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is truncated or corrupt ({brief(error)}). Replace or remove it.") from error
