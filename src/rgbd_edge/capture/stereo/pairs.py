"""Raw left and right images from cameras, videos or folders. No calibration is needed."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from rgbd_edge.calibrate.camera_json import CAMERA_FILE
from rgbd_edge.capture import video
from rgbd_edge.capture.frame_files import images_by_stem
from rgbd_edge.capture.reader import Reader
from rgbd_edge.capture.source import SourceOptions
from rgbd_edge.capture.stereo.kitti import kitti_pairs
from rgbd_edge.capture.stereo.layouts import PREFIX, kitti_folder
from rgbd_edge.capture.stereo.pair_files import PairFiles, folder_pairs, pair_images
from rgbd_edge.core.errors import CameraError, InputError

RawPair = tuple[float, str | None, np.ndarray, np.ndarray]  # seconds, name, left RGB, right RGB

_USAGE = (
    "Give stereo:0,1 for two cameras, stereo:0 for a side-by-side one, stereo:LEFT.mp4,RIGHT.mp4, "
    "stereo:BOTH.mp4, or a folder with left/ and right/ or with names such as left01.png and right01.png."
)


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
        self._skew_ms = options.max_skew_ms
        self._open = ExitStack()
        names = stereo_inputs(source)
        paths = [Path(name).expanduser() for name in names]
        if not any(map(video.is_camera, names)) and all(path.is_dir() for path in paths):
            listed = self._list(paths)
            whole = [files for files in listed if files.left and files.right]
            if not whole:
                raise InputError(f"{' and '.join(names)}: no left image has a right one. {_USAGE}")
            self.calibration = whole[0].calibration or self.calibration
            self.description = f"{' and '.join(names)}: {len(whole)} stereo pair{'s' * (len(whole) != 1)}"
            self._stream = self._from_files(listed)
            return
        with ExitStack() as opened:
            readers = [opened.enter_context(video.VideoReader(name, options.mode)) for name in names]
            self._open = opened.pop_all()
        self.live = readers[0].live
        kind = "camera" if self.live else "video"
        if len(readers) == 1:
            self.description, self._stream = f"side-by-side {kind} {names[0]}", _halves(readers[0])
        else:
            self.description, self._stream = f"stereo {kind}s {' and '.join(names)}", self._by_time(*readers)

    def _list(self, folders: list[Path]) -> list[PairFiles]:
        if len(folders) == 2:
            return pair_images(images_by_stem(folders[0]), images_by_stem(folders[1]), self._skew_ms)
        if kitti_folder(folders[0]):
            return kitti_pairs(folders[0])
        if (folders[0] / CAMERA_FILE).exists():
            self.calibration = folders[0] / CAMERA_FILE
        return folder_pairs(folders[0], self._skew_ms)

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
            while images[0] and images[1] and abs(images[0][0] - images[1][0]) * 1000 > self._skew_ms:
                # A live camera's newest image may be just ahead of its partner, which is no fault.
                self.unpaired += bool(skipped_s) or not self.live
                skipped_s.append(max(images[0][0], images[1][0]))
                if self.live and skipped_s[-1] - skipped_s[0] > video.STALL_S:
                    raise CameraError(
                        f"The {self.description} take no images within {self._skew_ms:g} ms of each other. "
                        "Synchronize them, or raise --max-skew-ms if the scene is still."
                    )
                older = int(images[1][0] < images[0][0])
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


def open_pairs(source: str | Path, options: SourceOptions | None = None) -> Pairs:
    """`source` is a stereo source as on the command line, where the prefix "stereo:" is optional."""
    return Pairs(str(source), options or SourceOptions())


def stereo_inputs(source: str) -> list[str]:
    """The one or two cameras, files or folders that `source` names."""
    text = source.removeprefix(PREFIX)
    names = [text] if Path(text).expanduser().exists() else [name.strip() for name in text.split(",")]
    distinct = len(set(names)) == len(names) <= 2
    bare = source == "stereo" and not Path(source).exists()
    if bare or not all(names) or not distinct or len(set(map(video.is_camera, names))) > 1:
        raise InputError(f"'{source}' does not name a stereo pair. {_USAGE}")
    return names


def _halves(reader: video.VideoReader) -> Iterator[RawPair]:
    for time_s, image in reader:
        if image.shape[1] % 2:
            raise InputError(f"{reader.name} has an odd width, so it is not two images side by side.")
        left, right = np.hsplit(image, 2)
        yield time_s, None, left.copy(), right.copy()
