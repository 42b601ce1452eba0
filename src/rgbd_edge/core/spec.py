"""How a model file describes itself."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from rgbd_edge.core.errors import InputError, ModelError, require_number

FORMAT_VERSION = 2  # the newest that can be read. A file states the oldest that reads it rightly.
METADATA_KEY = "rgbd_edge"  # in the safetensors header and the ONNX metadata alike
MAX_SIDE_PX = 4096
DEFAULT_THRESHOLD = 0.4  # the score from which a detection counts
DEFAULT_SIZE_PX = (320, 256)
DEFAULT_CANDIDATES = 768  # up to 12 cells score on one object, and a tray holds 64 parts
_FIRST_DEFAULT_CANDIDATES = 300  # in checkpoints of release 0.1.0, and too few for a tray of parts
MAX_CANDIDATES = 3840  # the largest TopK that TensorRT builds
UNUSED_LABEL = "N/A"  # fills the gaps between COCO's ids, and always scores 0
COCO_GAPS = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)  # of its 91 ids, those that name no class

Inputs = Literal["both", "color", "depth"]
Precision = Literal["fp32", "fp16", "int8"]
ChannelOrder = Literal["rgb", "bgr"]
Resize = Literal["letterbox", "corner", "stretch"]
Target = Literal["cpu", "tensorrt"]
_Side = Annotated[int, msgspec.Meta(gt=0, le=MAX_SIDE_PX)]


class DepthScale(msgspec.Struct, frozen=True):
    """Depth as a share from 0 to 1, by the meters at each end. It is linear in meters or in their inverse."""

    zero_m: Annotated[float, msgspec.Meta(ge=0)]
    one_m: Annotated[float, msgspec.Meta(ge=0)]
    inverse: bool = False

    def __post_init__(self) -> None:
        if self.zero_m == self.one_m or (self.inverse and not self.zero_m * self.one_m):
            raise ValueError("the range of depth is empty or has no inverse")

    @property
    def gain_and_offset(self) -> tuple[float, float]:
        zero, one = (1 / end_m if self.inverse else end_m for end_m in (self.zero_m, self.one_m))
        return 1 / (one - zero), -zero / (one - zero)


class ModelSpec(msgspec.Struct, frozen=True, kw_only=True):
    """All that is needed to rebuild a network, feed it and read its outputs. Stored as JSON."""

    format_version: int = 1
    architecture: str
    options: dict[str, Any] = {}  # the architecture's own, such as `fuse_at`
    labels: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    inputs: Inputs = "both"
    size_px: tuple[_Side, _Side] = DEFAULT_SIZE_PX  # width, height
    resize: Resize = "letterbox"
    pad_value: Annotated[int, msgspec.Meta(ge=0, le=255)] = 0  # of color; depth is padded as missing
    depth_encoding: str = "log-slope"
    depth_image: DepthScale | None = None  # if set, depth is resized and padded as a gray 8-bit image
    max_candidates: Annotated[int, msgspec.Meta(gt=0)] = DEFAULT_CANDIDATES  # K, the rows of each output
    nms_iou: float | None = 0.6  # None for a model that selects its own boxes
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] = DEFAULT_THRESHOLD
    precision: Precision = "fp32"
    target: Target = "cpu"
    fp32_nodes: tuple[str, ...] = ()  # ONNX nodes that stay FP32 at every precision

    @property
    def uses_color(self) -> bool:
        return self.inputs != "depth"

    @property
    def uses_depth(self) -> bool:
        return self.inputs != "color"

    def replace(self, **changes: Any) -> "ModelSpec":
        return msgspec.structs.replace(self, **changes)

    def resized(self, size_px: tuple[int, int]) -> "ModelSpec":
        """The spec for another input size. A larger input holds more objects, so K grows with its area."""
        growth = size_px[0] * size_px[1] / (self.size_px[0] * self.size_px[1])
        candidates = round(self.max_candidates * max(growth, 1))
        if candidates >= _FIRST_DEFAULT_CANDIDATES:  # a smaller K was chosen on purpose
            candidates = max(candidates, DEFAULT_CANDIDATES)
        return self.replace(size_px=size_px, max_candidates=min(candidates, MAX_CANDIDATES))

    def to_metadata(self) -> dict[str, str]:
        # A reader of version 1 passes over fields that it does not know, and would feed such a model wrongly.
        needed = 2 if self.resize == "corner" or self.depth_image else 1
        stored = self.replace(format_version=max(self.format_version, needed))
        return {METADATA_KEY: msgspec.json.encode(stored).decode()}

    @classmethod
    def from_metadata(cls, metadata: dict[str, str] | None, path: Path) -> "ModelSpec":
        """Read the spec from the metadata of the file at `path`."""
        text = (metadata or {}).get(METADATA_KEY)
        if text is None:
            raise ModelError(
                f"{path} is not an rgbd-edge model: it does not describe its inputs and labels. "
                "Use a file written by rgbd-train or rgbd-export, which also imports other ONNX detectors: "
                "rgbd-export THEIRS.onnx -o OURS.onnx"
            )
        try:
            version = msgspec.json.decode(text, type=_Versioned).format_version
            if version > FORMAT_VERSION:
                raise ModelError(
                    f"{path} has format version {version}, and this rgbd-edge reads up to {FORMAT_VERSION}. "
                    "Upgrade rgbd-edge."
                )
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise ModelError(f"{path} has a damaged description ({error}). Write it again.") from error


class _Versioned(msgspec.Struct):
    format_version: int


def parse_size_px(text: str) -> tuple[int, int]:
    """Read WIDTHxHEIGHT."""
    sides = [side.strip() for side in text.lower().split("x")]
    if len(sides) != 2 or not all(side.isdecimal() and 0 < int(side) <= MAX_SIDE_PX for side in sides):
        raise InputError(f"{text!r} is not a size. Write WIDTHxHEIGHT, as in 320x256, up to {MAX_SIDE_PX}.")
    return int(sides[0]), int(sides[1])


def require_size_px(size_px: object) -> None:
    """Check an argument `size_px`, or None for one that was left out."""
    if size_px is None:
        return
    if not isinstance(size_px, tuple | list) or len(size_px) != 2 or None in size_px:
        raise InputError(f"`size_px` is a width and a height, as in (320, 256), not {size_px!r}.")
    for side in size_px:
        require_number("size_px", side, 1, MAX_SIDE_PX, whole=True)
