"""rgbd-calibrate"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rgbd_edge.cli import options
from rgbd_edge.cli.shell import Command, new_app, run_app

app = new_app("Calibrate a camera or a stereo pair, and check that depth lines up with color.")


def _board(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="The board")


def _views(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="The views")


@app.command(cls=Command)
def fit(
    source: Annotated[
        str, Argument(help="A folder of pictures or pairs, a video, a camera's number, or stereo:LEFT,RIGHT.")
    ],
    square: Annotated[str, _board("LENGTH", "A square's side with its unit, as in 25mm.")],
    chessboard: Annotated[str | None, _board("WxH", "A chessboard's inner corners.")] = None,
    charuco: Annotated[str | None, _board("WxH", "A ChArUco board's squares.")] = None,
    marker: Annotated[str | None, _board("LENGTH", "A ChArUco marker's side.")] = None,
    dictionary: Annotated[str, _board("NAME", "The dictionary of the ChArUco markers.")] = "4X4_50",
    views: Annotated[int | None, _views("N", "Stop at this many. [default: 25; 100 from a folder]")] = None,
    mode: Annotated[str | None, _views("WxH@FPS", "The mode of a live camera.")] = None,
    max_skew_ms: Annotated[float, _views("MS", "The most time between the two pictures of a pair.")] = 20.0,
    output: Annotated[
        Path, Option("--output", "-o", help="The folder to write.", rich_help_panel="Output")
    ] = Path("calibration"),
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an earlier calibration.", rich_help_panel="Output")
    ] = False,
) -> None:
    """Fit a camera or a pair to views of a board. Write camera.json, coverage.png and rectified.png."""
    from rgbd_edge.calibrate.boards import parse_board
    from rgbd_edge.capture.calibration import calibrate_camera

    board = parse_board(square, chessboard, charuco, marker, dictionary)
    found = calibrate_camera(
        source, board, output, views=views, mode=mode, max_skew_ms=max_skew_ms, overwrite=overwrite
    )
    print(f"{found}\nWrote camera.json, coverage.png and rectified.png in {output}")


@app.command(cls=Command)
@options.with_source_options
def edges(
    source: Annotated[str, Argument(help="A camera, a recording or a folder, as for rgbd-run.")],
    output: Annotated[
        Path, Option("--output", "-o", help="The picture to write.", rich_help_panel="Output")
    ] = Path("edges.png"),
    frame: Annotated[
        int | None,
        Option(help="Frames to skip. [default: 0; 30 while a live camera settles]", rich_help_panel="Output"),
    ] = None,
    **source_options: Any,
) -> None:
    """Draw the edges of depth in red over color. Where the two are aligned, they follow the outlines."""
    from rgbd_edge.runtime.edges import draw_depth_edges

    print(draw_depth_edges(source, output, frame=frame, **source_options))


def main() -> None:
    run_app(app)
