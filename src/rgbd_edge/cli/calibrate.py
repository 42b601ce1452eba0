"""rgbd-calibrate"""

import logging
import math
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rgbd_edge.cli import options
from rgbd_edge.cli.shell import Command, new_app, run_app
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import parse_size_px

if TYPE_CHECKING:
    from rgbd_edge.calibrate.boards import Chessboard
    from rgbd_edge.calibrate.fitting import Fit
    from rgbd_edge.calibrate.views import Views

app = new_app("Calibrate a camera or a stereo pair, and check that depth lines up with color.")
_log = logging.getLogger(__name__)
_STREAM_VIEWS = 25
_ENOUGH_COVERAGE = 0.6


@app.command(cls=Command)
def fit(
    source: Annotated[
        str, Argument(help="A folder of pictures or pairs, a video, a camera's number, or stereo:LEFT,RIGHT.")
    ],
    square: Annotated[str, Option(metavar="LENGTH", help="A square's side with its unit, as in 25mm.")],
    chessboard: Annotated[str | None, Option(metavar="WxH", help="A chessboard's inner corners.")] = None,
    charuco: Annotated[str | None, Option(metavar="WxH", help="A ChArUco board's squares.")] = None,
    marker: Annotated[str | None, Option(metavar="LENGTH", help="A ChArUco marker's side.")] = None,
    dictionary: Annotated[str, Option(metavar="NAME", help="Of the ChArUco markers.")] = "4X4_50",
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")] = Path("calibration"),
    views: Annotated[
        int | None, Option(min=6, max=100, help="Stop at this many. [default: 25; 100 from a folder]")
    ] = None,
    mode: Annotated[str | None, Option(metavar="WxH@FPS", help="The mode of a live camera.")] = None,
    max_skew_ms: Annotated[float, Option(help="The most time between the two pictures of a pair.")] = 20.0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier calibration.")] = False,
) -> None:
    """Fit a camera or a pair to views of a board. Write camera.json, coverage.png and rectified.png."""
    from rgbd_edge.calibrate.camera_json import CAMERA_FILE
    from rgbd_edge.calibrate.fitting import fit_rig
    from rgbd_edge.calibrate.rig_files import write_rig
    from rgbd_edge.calibrate.views import MAX_VIEWS, collect_views
    from rgbd_edge.capture.board_shots import open_shots
    from rgbd_edge.capture.source import SourceOptions

    board = _board(chessboard, charuco, square, marker, dictionary)
    if output.is_file() or output.suffix == ".json":
        raise InputError(f"{output} is a file's name. Give -o a folder, for {CAMERA_FILE} and the pictures.")
    if (output / CAMERA_FILE).exists() and not overwrite:
        raise InputError(f"{output / CAMERA_FILE} exists. Give another folder with -o, or add --overwrite.")
    output.mkdir(parents=True, exist_ok=True)  # fail now, not after minutes of holding a board
    with open_shots(source, SourceOptions(mode=mode, max_skew_ms=max_skew_ms)) as (shots, moving):
        if moving:
            _log.info("Looking for a still board. Ctrl-C fits the views taken so far.")
        found = collect_views(board, shots, moving, views or (_STREAM_VIEWS if moving else MAX_VIEWS))
    fitted = fit_rig(board, found)
    _show(fitted, found, output)
    write_rig(fitted.rig, output / CAMERA_FILE)
    print(f"Wrote {CAMERA_FILE}, coverage.png and rectified.png in {output}")


@app.command(cls=Command)
@options.with_source_options
def edges(
    source: Annotated[str, Argument(help="A camera, a recording or a folder, as for rgbd-run.")],
    output: Annotated[Path, Option("--output", "-o", help="The picture to write.")] = Path("edges.png"),
    frame: Annotated[
        int | None, Option(min=0, help="Frames to skip. [default: 0; 30 while a live camera settles]")
    ] = None,
    **source_options: Any,
) -> None:
    """Draw the edges of depth in red over color. Where the two are aligned, they follow the outlines."""
    from rgbd_edge.calibrate.previews import depth_edges_picture, write_picture
    from rgbd_edge.capture.sources import open_source

    if output.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"Cannot save a picture as {output}. Give a .png or .jpg file.")
    with open_source(source, **source_options) as frames:
        first = (30 if frames.live else 0) if frame is None else frame
        for one in islice(frames, first, first + 100):
            if one.color is not None and one.depth is not None:
                write_picture(output, depth_edges_picture(one.color, one.depth))
                print(output)
                return
    raise InputError(
        f"{source} gave no frame with both color and depth from frame {first} on. Lower --frame, or raise "
        "--max-skew-ms."
    )


def _board(
    chessboard: str | None, charuco: str | None, square: str, marker: str | None, dictionary: str
) -> "Chessboard":
    from rgbd_edge.calibrate.boards import Charuco, Chessboard, parse_length_m

    if chessboard and not charuco and not marker:
        return Chessboard(*parse_size_px(chessboard), parse_length_m(square))
    if charuco and marker and not chessboard:
        columns, rows = parse_size_px(charuco)
        return Charuco(columns - 1, rows - 1, parse_length_m(square), parse_length_m(marker), dictionary)
    raise InputError(
        "Describe one board: --chessboard 9x6 (inner corners), or --charuco 7x5 (squares) with --marker 18mm."
    )


def _show(fitted: "Fit", found: "Views", output: Path) -> None:
    from rgbd_edge.calibrate import previews
    from rgbd_edge.calibrate.fitting import row_errors_px
    from rgbd_edge.calibrate.rectification import Rectification

    rig = fitted.rig
    for name, why in fitted.dropped.items():
        _log.warning("Dropped %s: %s.", name, why)
    print(f"Views: {len(fitted.views)} used, {len(fitted.dropped)} dropped")
    print(
        f"Reprojection error: {fitted.error_px:.3f} px RMS, worst view {fitted.view_errors_px.max():.3f} px"
    )
    if rig.second is None:
        lenses = {"Camera": rig.first}
        preview = previews.undistorted_picture(rig.first, *found.sample)
    else:
        lenses = {"Left": rig.first, "Right": rig.second}
        rectification = Rectification(rig, found.size_px)
        preview = previews.rectified_picture(rectification, *found.sample)
        errors_px = row_errors_px(fitted, rectification)
        print(
            f"Row error after rectification: {errors_px.mean():.3f} px mean, worst {errors_px.max():.3f} px"
        )
        print(f"Baseline: {1000 * math.hypot(*rig.translation_m):.1f} mm")
    for side, (name, lens) in enumerate(lenses.items()):
        camera, share = lens.intrinsics, previews.covered_cells(fitted.views, side, found.size_px).mean()
        print(
            f"{name}: fx {camera.fx:.1f}, fy {camera.fy:.1f}, cx {camera.cx:.1f}, cy {camera.cy:.1f}, "
            f"coverage {share:.0%}"
        )
        if share < _ENOUGH_COVERAGE:
            _log.warning("%s: distortion is a guess in the red parts of coverage.png. Add views there.", name)
    previews.write_picture(output / "coverage.png", previews.coverage_picture(fitted.views, found.sample))
    previews.write_picture(output / "rectified.png", preview)


def main() -> None:
    run_app(app)
