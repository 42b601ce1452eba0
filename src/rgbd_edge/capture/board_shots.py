"""Raw pictures to calibrate from: of one camera, or of a stereo pair."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rgbd_edge.calibrate.views import Shot
from rgbd_edge.capture.frame_files import images_by_stem, natural_key
from rgbd_edge.capture.source import SourceOptions
from rgbd_edge.capture.stereo.layouts import PREFIX, is_stereo
from rgbd_edge.capture.stereo.pairs import open_pairs, stereo_inputs
from rgbd_edge.capture.video import VideoReader, is_camera
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.images import read_color


@contextmanager
def open_shots(source: str, options: SourceOptions) -> Iterator[tuple[Iterable[Shot], bool]]:
    """Yield the shots, and whether they are a stream from a camera or video and not chosen pictures."""
    path = Path(source).expanduser()
    if is_stereo(source):
        folders = Path(stereo_inputs(source)[0]).expanduser().is_dir()
        with open_pairs(source, options) as pairs:
            named = ((time_s, name or f"{time_s:.2f} s", both) for time_s, name, *both in pairs)
            yield named, pairs.live or not folders
    elif is_camera(source) or path.is_file():
        with VideoReader(source, options.mode) as video:
            yield ((time_s, f"{time_s:.2f} s", [picture]) for time_s, picture in video), True
    elif files := images_by_stem(path):
        yield ((0.0, stem, [read_color(files[stem])]) for stem in sorted(files, key=natural_key)), False
    else:
        raise InputError(
            f"There are no pictures at '{source}'. Give a folder of pictures, a video, a camera's number or "
            f"device, or a pair, as in {PREFIX}0,1."
        )
