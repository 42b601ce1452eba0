"""PNG files that are quick to write and to read back, for recordings. Any other program reads them too.

libpng spends its time in zlib and in undoing filters pixel by pixel. Here ISA-L compresses, and each row is
stored as its difference from the row above, which whole-array operations can undo.
"""

import struct

import numpy as np
from isal import igzip_lib, isal_zlib

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_RGB8, _GRAY16 = (8, 2), (16, 0)  # PNG's bit depth and color type
_BAND_ROWS = 32  # the first row of each band is stored whole, so that all bands are restored at once
_FILTERS = b"\0" + b"\2" * (_BAND_ROWS - 1)  # each row begins with its filter: None, or Up


def encode_png(image: np.ndarray) -> bytes:
    """Of (H, W, 3) uint8 RGB, or of (H, W) uint16."""
    height, width = image.shape[:2]
    packer, parts = isal_zlib.compressobj(1), []
    for top in range(0, height, _BAND_ROWS):  # a band stays in the processor's cache
        band = np.ascontiguousarray(image[top : top + _BAND_ROWS], image.dtype.newbyteorder(">"))
        rows = band.view(np.uint8).reshape(len(band), -1)
        filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
        filtered[:, 0], filtered[0, 1:] = np.frombuffer(_FILTERS, np.uint8, len(rows)), rows[0]
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        parts.append(packer.compress(filtered.data))
    head = _head(width, height, _RGB8 if image.ndim == 3 else _GRAY16)
    return b"".join((head, *_chunk(b"IDAT", b"".join((*parts, packer.flush()))), *_chunk(b"IEND")))


def decode_png(data: bytes, max_pixels: int) -> np.ndarray | None:
    """The image of a file from `encode_png`. None for any other file, and for a damaged one."""
    width, height, bits, color_type = struct.unpack(">IIBB", data[16:26].ljust(10))
    kind, end = (bits, color_type), b"".join(_chunk(b"IEND"))
    head = _head(width, height, kind)
    if not (data.startswith(head) and kind in (_RGB8, _GRAY16) and 0 < width * height <= max_pixels):
        return None
    packed = memoryview(data)[len(head) + 8 : -len(end) - 4]
    start, _, checksum = _chunk(b"IDAT", packed)
    if not (data.startswith(start, len(head)) and data.endswith(checksum + end)):
        return None
    rows = np.empty((height, width * (3 if kind == _RGB8 else 2)), np.uint8)
    unpacker = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        for top in range(0, height, _BAND_ROWS):
            band = rows[top : top + _BAND_ROWS]
            unpacked = unpacker.decompress(b"" if top else packed, band.size + len(band))
            filtered = np.frombuffer(unpacked, np.uint8).reshape(len(band), 1 + band.shape[1])
            if filtered[:, 0].tobytes() != _FILTERS[: len(band)]:
                return None
            band[:] = filtered[:, 1:]
    except (isal_zlib.error, ValueError, EOFError):  # type: ignore[misc]
        return None
    for row in range(1, min(_BAND_ROWS, height)):
        rows[row::_BAND_ROWS] += rows[row - 1 : -1 : _BAND_ROWS]
    return rows.reshape(height, width, 3) if kind == _RGB8 else rows.view(">u2").astype(np.uint16)


def _head(width: int, height: int, kind: tuple[int, int]) -> bytes:
    header = _chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, *kind))
    return b"".join((_SIGNATURE, *header, *_chunk(b"tEXt", b"Software\0rgbd-edge")))


def _chunk(name: bytes, content: bytes | memoryview = b"") -> tuple[bytes, bytes | memoryview, bytes]:
    """In parts, so that a large one is not copied."""
    checksum = isal_zlib.crc32(content, isal_zlib.crc32(name))
    return struct.pack(">I", len(content)) + name, content, struct.pack(">I", checksum)
