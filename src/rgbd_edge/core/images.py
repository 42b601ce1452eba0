"""Reading color and depth files, and showing depth as a picture."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from rgbd_edge.core.errors import InputError

COLOR_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".npy", ".pfm")
MAX_PIXELS = 64_000_000
_MAX_BYTES = 8 * MAX_PIXELS + 2**20
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM")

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


def read_color(path: Path) -> np.ndarray:
    """(H, W, 3) uint8 RGB. Gray is repeated, alpha is dropped and 16 bits are cut to the top 8."""
    return decode_color(_read_bytes(path), path)


def decode_color(data: bytes, origin: Path | str) -> np.ndarray:
    with _opened(data, origin) as image:
        if image.mode == "F":
            raise InputError(f"{origin} holds floating-point values. Save color with 8 or 16 bits.")
        if image.mode.startswith("I"):
            return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_stored_depth(path: Path) -> np.ndarray:
    """(H, W) values exactly as the file holds them, in no particular unit."""
    if path.suffix.lower() == ".npy":
        return _read_npy(path)
    return decode_stored_depth(_read_bytes(path), path, path.suffix.lower() in DEPTH_SUFFIXES)


def decode_stored_depth(data: bytes, origin: Path | str, exact_format: bool = True) -> np.ndarray:
    with _opened(data, origin) as image:
        if not exact_format or image.format == "JPEG":
            raise InputError(
                f"{origin} is a {image.format} picture, which does not keep depth values exact. "
                "Save the sensor's raw depth as 16-bit PNG."
            )
        if image.mode not in ("L", "F") and not image.mode.startswith("I"):
            raise InputError(
                f"{origin} is a color picture ({image.mode}), not depth: distances cannot be recovered from "
                "a colorized view. Save the sensor's raw depth as one-channel 16-bit PNG."
            )
        return np.asarray(image)


def image_size_px(path: Path) -> tuple[int, int]:
    """Width and height, from the header alone."""
    if path.suffix.lower() == ".npy":
        height, width = _read_npy(path).shape
        return width, height
    with _decoding(path), Image.open(path, formats=_FORMATS) as image:
        return image.size


def _read_npy(path: Path) -> np.ndarray:
    with _decoding(path):
        stored = np.lib.format.open_memmap(path, mode="r")  # mapped, so the header is checked before reading
    if stored.ndim < 2 or stored.shape[2:] not in ((), (1,)) or stored.dtype.kind not in "uif":
        raise InputError(
            f"{path} holds {stored.dtype} {stored.shape}. Depth must be numbers of shape (H, W)."
        )
    _check_size(path, stored.shape[1], stored.shape[0])
    return np.asarray(stored).reshape(stored.shape[:2])


def _read_bytes(path: Path) -> bytes:
    with _decoding(path):
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is over the limit of {_MAX_BYTES >> 20} MiB. Scale it down.")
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
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path} is corrupt or not a readable image. Replace or remove it.") from error
    except PermissionError as error:
        raise InputError(f"{path} may not be read. Check its permissions.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(f"{path} is truncated or corrupt ({error}). Replace or remove it.") from error
