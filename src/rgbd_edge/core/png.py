"""PNG files that are quick to write and to read back, for recordings. Any other program reads them too.

libpng spends its time in zlib and in undoing filters pixel by pixel. Here ISA-L compresses, and each row is
stored as its difference from the row above, which whole-array operations can undo.
"""

import struct

import numpy as np
from isal import igzip_lib, isal_zlib

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_RGB8, _GRAY16 = (8, 2), (16, 0)  # PNG's bit depth and color type
_NO_FILTER, _UP_FILTER = 0, 2
_BAND_ROWS = 32  # the first row of each band is stored whole, so that all bands are restored at once


def encode_png(image: np.ndarray) -> bytes:
    """Of (H, W, 3) uint8 RGB, or of (H, W) uint16."""
    height, width = image.shape[:2]
    rows = np.ascontiguousarray(image, image.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0] = _filters(height)
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    filtered[::_BAND_ROWS, 1:] = rows[::_BAND_ROWS]
    head = _head(width, height, _RGB8 if image.ndim == 3 else _GRAY16)
    return b"".join((head, _chunk(b"IDAT", isal_zlib.compress(filtered.data, 1)), _chunk(b"IEND", b"")))


def decode_png(data: bytes, max_pixels: int) -> np.ndarray | None:
    """The image of a file from `encode_png`. None for any other file, and for a damaged one."""
    width, height, bits, color_type = struct.unpack(">IIBB", data[16:26].ljust(10))
    kind, end = (bits, color_type), _chunk(b"IEND", b"")
    head = _head(width, height, kind)
    if not (data.startswith(head) and kind in (_RGB8, _GRAY16) and 0 < width * height <= max_pixels):
        return None
    packed = data[len(head) + 8 : -len(end) - 4]
    if not data.startswith(_chunk(b"IDAT", packed) + end, len(head)):  # with its length and checksum
        return None
    size = height * (1 + width * (3 if kind == _RGB8 else 2))
    try:
        unpacked = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB).decompress(packed, size + 1)
    except igzip_lib.IsalError:
        return None
    if len(unpacked) != size:
        return None
    filtered = np.frombuffer(unpacked, np.uint8).reshape(height, -1)
    if not np.array_equal(filtered[:, 0], _filters(height)):
        return None
    rows = np.empty_like(filtered[:, 1:])
    rows[::_BAND_ROWS] = filtered[::_BAND_ROWS, 1:]
    for row in range(1, min(_BAND_ROWS, height)):
        np.add(filtered[row::_BAND_ROWS, 1:], rows[row - 1 : -1 : _BAND_ROWS], out=rows[row::_BAND_ROWS])
    return rows.reshape(height, width, 3) if kind == _RGB8 else rows.view(">u2").astype(np.uint16)


def _filters(height: int) -> np.ndarray:
    return np.where(np.arange(height) % _BAND_ROWS, _UP_FILTER, _NO_FILTER)


def _head(width: int, height: int, kind: tuple[int, int]) -> bytes:
    header = _chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, *kind))
    return _SIGNATURE + header + _chunk(b"tEXt", b"Software\0rgbd-edge")


def _chunk(name: bytes, content: bytes) -> bytes:
    checksum = isal_zlib.crc32(content, isal_zlib.crc32(name))
    return b"".join((struct.pack(">I", len(content)), name, content, struct.pack(">I", checksum)))
