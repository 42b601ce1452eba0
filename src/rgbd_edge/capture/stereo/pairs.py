"""Raw left and right images from cameras, videos or folders. No calibration is needed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rgbd_edge.calibrate.rig_files import CAMERA_FILE
from rgbd_edge.capture import video
from rgbd_edge.capture.folder import pair_files
from rgbd_edge.capture.frame_files import FrameFiles, images_by_stem, times_s
from rgbd_edge.capture.frame_names import natural_key
from rgbd_edge.capture.options import DEFAULT_MAX_SKEW_MS, SourceOptions
from rgbd_edge.capture.source import Reader
from rgbd_edge.capture.stereo import PREFIX, kitti_folder
from rgbd_edge.core.errors import CameraError, InputError
from rgbd_edge.core.files import read_text
from rgbd_edge.core.images import read_color

RawPair = tuple[float | None, str | None, np.ndarray, np.ndarray]  # seconds, name, left RGB, right RGB

_SIDES = ("left", "right")
_KITTI_RATE_HZ = 10.0
_RAW_CALIBRATION = "calib_cam_to_cam.txt"
_MAX_TIMESTAMP_BYTES = 2**25  # a million frames
_USAGE = (
    "Give stereo:0,1 for two cameras, stereo:0 for a side-by-side one, stereo:LEFT.mp4,RIGHT.mp4, "
    "stereo:BOTH.mp4, or a folder with left/ and right/ or with names such as left01.png and right01.png."
)


@dataclass(frozen=True)
class PairFiles:
    """`left` or `right` is None for an image without a partner. `calibration` is the layout's own."""

    time_s: float | None
    name: str
    left: Path | None
    right: Path | None
    calibration: Path | None = None

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        if self.left is None or self.right is None:
            raise InputError(f"{self.left or self.right} has no partner. Restore the other camera's image.")
        left, right = read_color(self.left), read_color(self.right)
        if left.shape != right.shape:
            raise InputError(f"{self.left} and {self.right} differ in size. Use one mode for both cameras.")
        return left, right


class Pairs(Reader[RawPair]):
    """The left and right images of a stereo source.

    Attributes:
        unpaired: How many images without a partner were skipped so far.
        calibration: The source's own file for the latest pair, or at first for the first, if it has one.
    """

    def __init__(self, source: str, options: SourceOptions) -> None:
        self.live = False
        self.unpaired = 0
        self.calibration: Path | None = None
        stated_ms = options.get("max_skew_ms")
        self._skew_ms = DEFAULT_MAX_SKEW_MS if stated_ms is None else stated_ms
        self._open = ExitStack()
        names = stereo_inputs(source)
        paths = [Path(name).expanduser() for name in names]
        rate_hz = options.get("rate_hz")
        if not any(map(video.is_camera, names)) and all(path.is_dir() for path in paths):
            if options.get("mode"):
                raise InputError(f"`mode` is for live cameras. Leave it out for {source}.")
            listed = self._list(paths)
            if rate_hz:
                stated_s = times_s([FrameFiles(one.name, one.left, one.right) for one in listed], rate_hz)
                listed = [replace(one, time_s=time_s) for one, time_s in zip(listed, stated_s, strict=True)]
            whole = [files for files in listed if files.left and files.right]
            if not whole:
                raise InputError(f"{' and '.join(names)}: no left image has a right one. {_USAGE}")
            self.calibration = whole[0].calibration or self.calibration
            self.description = f"{' and '.join(names)}: {len(whole)} stereo pair{'s' * (len(whole) != 1)}"
            self._stream = self._from_files(listed)
            return
        with ExitStack() as opened:
            readers = [
                opened.enter_context(video.VideoReader(name, options.get("mode"), rate_hz)) for name in names
            ]
            self._open = opened.pop_all()
        self.live = readers[0].live
        kind = "camera" if self.live else "video"
        if len(readers) == 1:
            self.description, self._stream = f"side-by-side {kind} {names[0]}", _halves(readers[0])
        else:
            self.description, self._stream = f"stereo {kind}s {' and '.join(names)}", self._by_time(*readers)

    def _list(self, folders: list[Path]) -> list[PairFiles]:
        if len(folders) == 2:
            return _pair_images(images_by_stem(folders[0]), images_by_stem(folders[1]), self._skew_ms)
        if kitti_folder(folders[0]):
            return kitti_pairs(folders[0])
        if (folders[0] / CAMERA_FILE).exists():
            self.calibration = folders[0] / CAMERA_FILE
        return _folder_pairs(folders[0], self._skew_ms)

    def _from_files(self, listed: list[PairFiles]) -> Iterator[RawPair]:
        for files in listed:
            if files.left and files.right:
                self.calibration = files.calibration or self.calibration
                yield files.time_s, files.name, *files.read()
            else:
                self.unpaired += 1

    def _by_time(self, *readers: video.VideoReader) -> Iterator[RawPair]:
        while True:
            images = [next(reader, None) for reader in readers]
            skipped_s: list[float] = []
            while (
                len(taken_s := _times_s(images)) == 2 and abs(taken_s[0] - taken_s[1]) * 1000 > self._skew_ms
            ):
                # A live camera's newest image may be just ahead of its partner, which is no fault.
                self.unpaired += bool(skipped_s) or not self.live
                skipped_s.append(max(taken_s))
                if self.live and skipped_s[-1] - skipped_s[0] > video.STALL_S:
                    raise CameraError(
                        f"The {self.description} take no images within {self._skew_ms:g} ms of each other. "
                        "Synchronize them, or raise `max_skew_ms` if the scene is still."
                    )
                older = int(taken_s[1] < taken_s[0])
                images[older] = next(readers[older], None)
            left, right = images
            if left is None or right is None:
                self.unpaired += bool(left or right) + sum(1 for reader in readers for _ in reader)
                return
            if left[1].shape != right[1].shape:
                raise InputError(f"The {self.description} differ in image size. Use one mode for both.")
            yield left[0], None, left[1], right[1]

    def close(self) -> None:
        super().close()
        self._open.close()


def stereo_inputs(source: str) -> list[str]:
    """The one or two cameras, files or folders that `source` names."""
    text = source.removeprefix(PREFIX)
    names = [text] if Path(text).expanduser().exists() else [name.strip() for name in text.split(",")]
    distinct = len(set(names)) == len(names) <= 2
    bare = source == "stereo" and not Path(source).exists()
    if bare or not all(names) or not distinct or len(set(map(video.is_camera, names))) > 1:
        raise InputError(f"'{source}' does not name a stereo pair. {_USAGE}")
    return names


def stereo_paths(source: str) -> list[Path]:
    """The files and folders that `source` reads."""
    paths = [Path(name).expanduser() for name in stereo_inputs(source) if not video.is_camera(name)]
    return paths + [path.resolve().parent / _RAW_CALIBRATION for path in paths if kitti_folder(path)]


def _times_s(images: Sequence[tuple[float | None, np.ndarray] | None]) -> list[float]:
    """Those that are known. Videos without times pair frame by frame."""
    return [image[0] for image in images if image and image[0] is not None]


def _halves(reader: video.VideoReader) -> Iterator[RawPair]:
    for time_s, image in reader:
        if image.shape[1] % 2:
            raise InputError(f"{reader.name} has an odd width, so it is not two images side by side.")
        left, right = np.hsplit(image, 2)
        yield time_s, None, left.copy(), right.copy()


def _folder_pairs(folder: Path, max_skew_ms: float) -> list[PairFiles]:
    """From left/ and right/, or from names such as left01.jpg and right01.jpg."""
    if (folder / "left").is_dir():
        left, right = (images_by_stem(folder / side) for side in _SIDES)
    else:
        images = images_by_stem(folder)
        left, right = ({s: p for s, p in images.items() if side in s.lower()} for side in _SIDES)
    return _pair_images(left, right, max_skew_ms)


def _pair_images(left: Mapping[str, Path], right: Mapping[str, Path], max_skew_ms: float) -> list[PairFiles]:
    """Stems must be equal but for the words left and right, or else all be times."""
    return [
        PairFiles(files.time_s, files.image.stem, files.color, files.depth)
        for files in pair_files(_without(left, "left"), _without(right, "right"), max_skew_ms)
    ]


def _without(images: Mapping[str, Path], side: str) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for stem, path in images.items():
        key = re.sub(side, "", stem, flags=re.IGNORECASE).strip("_- ")
        if found.setdefault(key, path) != path:
            raise InputError(f"{found[key]} and {path.name} are the same frame. Remove one of them.")
    return found


def kitti_pairs(folder: Path) -> list[PairFiles]:
    """Every frame in order, with the path at which its calibration belongs."""
    root = kitti_folder(folder)
    if root is None:
        raise InputError(f"{folder} has neither image_2/ nor image_02/data/. Give a KITTI folder.")
    raw = not (root / "image_2").is_dir()
    sides = ("image_02/data", "image_03/data") if raw else ("image_2", "image_3")
    left, right = (images_by_stem(root / side) for side in sides)
    if not right:
        raise InputError(f"{root / sides[1]} has no images. Stereo needs KITTI's right color images too.")
    stems = sorted(left.keys() | right.keys(), key=natural_key)
    if raw:
        # The download keeps one calibration beside all the drives of a day.
        own = root / _RAW_CALIBRATION
        calibrations = [own if own.exists() else root.resolve().parent / _RAW_CALIBRATION] * len(stems)
        taken_s: Sequence[float | None] = _raw_times_s(root / "image_02" / "timestamps.txt", stems)
    else:
        calibrations = [root / "calib" / f"{stem}.txt" for stem in stems]
        taken_s = [None] * len(stems)  # unrelated stills
    return [
        PairFiles(time_s, stem, left.get(stem), right.get(stem), calibration)
        for time_s, stem, calibration in zip(taken_s, stems, calibrations, strict=True)
    ]


def _raw_times_s(path: Path, stems: list[str]) -> list[float]:
    """Seconds from the drive's start. An image's number is its line in the file."""
    numbers = [int(stem) for stem in stems] if all(map(str.isdecimal, stems)) else list(range(len(stems)))
    if not path.exists():
        return [number / _KITTI_RATE_HZ for number in numbers]
    lines = [line.strip() for line in read_text(path, _MAX_TIMESTAMP_BYTES).splitlines() if line.strip()]
    remedy = "Restore it, or remove it to play at 10 Hz."
    try:
        times = np.array(lines, "datetime64[ns]")
        taken_s = (times[numbers] - times[0]) / np.timedelta64(1, "s")
    except (ValueError, IndexError) as error:
        raise InputError(f"{path} lacks a time for each image ({error}). {remedy}") from error
    if not (np.diff(taken_s, prepend=-1) > 0).all():
        raise InputError(f"The times in {path} do not rise. {remedy}")
    return taken_s.tolist()
