"""rgbd-train fit, sweep and gates. Each parameter has the name of the library's argument."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from rich import box
from rich.console import Console
from rich.table import Table
from typer import Argument, Context, Option

from rgbd_edge.cli.progress import ProgressLine
from rgbd_edge.cli.shell import say_each_message_once
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import Inputs, parse_size_px
from rgbd_edge.models.combo_hod import Adaptation
from rgbd_edge.models.gated import DEFAULT_CANDIDATES, Rule
from rgbd_edge.train import fit as fitting
from rgbd_edge.train import sweep as sweeping
from rgbd_edge.train.gates import DEFAULT_SAMPLES, fit_gates
from rgbd_edge.train.ranks import Device, Ranks
from rgbd_edge.train.recipe import DEFAULT_MINUTES, DEFAULTS
from rgbd_edge.train.sweep.report import Score, SweepReport

_files, _model, _training, _papers, _sweep, _gates = (
    partial(Option, rich_help_panel=subject)
    for subject in ("Files", "Model", "Training", "The papers' methods", "What to compare", "Gates")
)
_DATASET = "A dataset folder, or simulated:N for N simulated scenes."
_Units = Annotated[float | None, _files(metavar="N", help="The stored value of one meter: 1000 for mm.")]
_Size = Annotated[
    str | None,
    _model("--size", metavar="WxH", help="The input size. [default: --init's, or 320x256; yolov2: 416x416]"),
]
_Width = Annotated[float | None, _model(help="Scales channels; less is faster. [default: --init's, or 1]")]
_Init = Annotated[
    str | None,
    _model(
        help="The starting weights: a checkpoint, an imported .onnx detector, 'starter' or 'random'. "
        "[default: ImageNet's for compact, random for yolov2]"
    ),
]
_BatchSize = Annotated[int, _training(help="Pictures in a step.")]
_LearningRate = Annotated[float, _training(help="The learning rate at its peak.")]
_Device = Annotated[Device, _training(help="Where to train.")]


def fit(
    context: Context,
    dataset: Annotated[list[str], Argument(help=f"{_DATASET} Several are joined by their classes' names.")],
    output: Annotated[Path, _files("--output", "-o", help="The .safetensors checkpoint to write.")],
    resume: Annotated[bool, _files("--resume", help="Go on with an interrupted run.")] = False,
    depth_units_per_meter: _Units = None,
    model: Annotated[
        str | None, _model(help="compact, yolov2 or combo-hod. [default: --init's, or compact]")
    ] = None,
    inputs: Annotated[Inputs | None, _model(help="The sensors to use. [default: --init's, or both]")] = None,
    init: _Init = None,
    size_px: _Size = None,
    width: _Width = None,
    blocks: Annotated[
        int | None, _model(help="Extra residual blocks in compact. [default: --init's, or 0]")
    ] = None,
    fuse_at: Annotated[
        int | None,
        _model(
            help="Where color and depth join: 0-4 in compact, 0-27 in yolov2, 2-5 if imported. "
            "[default: --init's, or 3; yolov2: 14]"
        ),
    ] = None,
    fuse_activation: Annotated[
        bool | None, _model("--fuse-activation", help="Put an activation after the fuse layer.")
    ] = None,
    depth_colors: Annotated[
        bool | None, _model("--depth-colors", help="Read depth as three colorized channels.")
    ] = None,
    threshold: Annotated[
        float | None, _model(help="The threshold to store in the model. [default: the best on val]")
    ] = None,
    minutes: Annotated[
        float | None, _training(help=f"Time budget. [default: {DEFAULT_MINUTES:g} without --steps]")
    ] = None,
    steps: Annotated[int | None, _training(help="Step budget; repeatable bit for bit on a CPU.")] = None,
    batch_size: _BatchSize = DEFAULTS.batch_size,
    learning_rate: _LearningRate = DEFAULTS.learning_rate,
    drop_depth: Annotated[
        float, _training(help="The share of pictures shown without depth.")
    ] = DEFAULTS.drop_depth,
    mirror: Annotated[
        bool | None,
        _training(help="Show mirrored pictures. [default: unless a class is named left or right]"),
    ] = None,
    freeze: Annotated[
        bool, _training(help="Keep the color layers up to stride 4 as they start, which is faster.")
    ] = True,
    seed: Annotated[int, _training(help="Seeds the first weights and the augmentation.")] = 0,
    device: _Device = "auto",
    mixed_precision: Annotated[bool, _training(help="Use bfloat16 on a GPU that has it.")] = True,
    gray: Annotated[bool | None, _papers("--gray", help="yolov2 reads color as one gray channel.")] = None,
    darknet: Annotated[
        str | None, _papers(metavar="FILE", help="Darknet-19's weights, for yolov2's transfer recipe.")
    ] = None,
    depth_from: Annotated[
        str | None, _papers(metavar="FILE", help="A depth-only yolov2, to start the depth stream from.")
    ] = None,
    adapt_from: Annotated[
        str | None, _papers(metavar="DATASET", help="Color images that help combo-hod to read depth.")
    ] = None,
    adaptation: Annotated[
        Adaptation | None, _papers(help="How to use --adapt-from. [default: mixed]")
    ] = None,
    gray_as_depth: Annotated[
        bool, _papers("--gray-as-depth", help="Show brightness as depth, to make a start for --init.")
    ] = False,
) -> None:
    """Train a detector on the `train` split, and validate it on `val`."""
    leads = Ranks.launched().leads
    say_each_message_once()
    with ProgressLine(hidden=not leads) as line:
        result = fitting.fit(**_arguments(context), on_progress=line if leads else None)
    if leads:
        print(f"{result.path}: {result.summary()}")
        if result.licence_notice:
            print(result.licence_notice)


def sweep(
    context: Context,
    dataset: Annotated[str, Argument(help=_DATASET)],
    output: Annotated[Path, _files("--output", "-o", help="The folder for runs, JSON and plot.")],
    report: Annotated[bool, _files("--report", help="Report the finished runs; train none.")] = False,
    depth_units_per_meter: _Units = None,
    levels: Annotated[str | None, _sweep(metavar="0,8,14", help="Where to fuse. [default: all]")] = None,
    variants: Annotated[str, _sweep(help="Any of plain,fuse-activation,depth-colors.")] = "plain",
    seeds: Annotated[int, _sweep(help="Runs of each level and baseline.")] = 3,
    model: Annotated[
        Literal["compact", "yolov2"] | None, _model(help="The architecture. [default: --init's, or compact]")
    ] = None,
    init: _Init = None,
    size_px: _Size = None,
    width: _Width = None,
    steps: Annotated[int, _training(help="Steps of each run.")] = 1000,
    stream_steps: Annotated[
        int,
        _training(help="yolov2: first train each sensor alone for this many steps, and start from those."),
    ] = 0,
    batch_size: _BatchSize = DEFAULTS.batch_size,
    learning_rate: _LearningRate = DEFAULTS.learning_rate,
    drop_depth: Annotated[
        float | None, _training(help="The share of the fused runs' pictures without depth. [default: 0]")
    ] = None,
    device: _Device = "auto",
) -> None:
    """Compare fusion levels with color-only and depth-only models on `val`."""
    lists: dict[str, Any] = {
        "levels": None if levels is None else _parse_levels(levels),
        "variants": [variant.strip() for variant in variants.split(",")],
    }
    with ProgressLine(hidden=Ranks.launched().count > 1) as line:
        result = sweeping.sweep(**_arguments(context) | lists, on_progress=line)
    if result:
        _print(result)


def gates(
    context: Context,
    color_model: Annotated[str, Argument(help="A checkpoint or FP32 .onnx file that reads color alone.")],
    depth_model: Annotated[str, Argument(help="One that reads depth alone.")],
    data: Annotated[str, _files(metavar="DATASET", help="Labelled frames with color and depth.")],
    output: Annotated[Path, _files("--output", "-o", help="The .safetensors file to write.")],
    split: Annotated[str, _files(help="A split that neither detector trained on.")] = "val",
    depth_units_per_meter: _Units = None,
    rule: Annotated[
        Rule, _gates(help="How to join scores. 'max', 'and' and 'sum' are fixed rules, for comparison.")
    ] = "both-gates",
    candidates: Annotated[
        int, _gates(help="How many of each detector's best boxes are gated.")
    ] = DEFAULT_CANDIDATES,
    samples: Annotated[int, _gates(help="Damaged copies of frames to fit on.")] = DEFAULT_SAMPLES,
    seed: Annotated[int, _gates(help="Seeds the damage.")] = 0,
) -> None:
    """Join a color detector and a depth detector by learned gates."""
    with ProgressLine() as line:
        result = fit_gates(**_arguments(context), on_progress=line)
    print(f"{result.path}: {rule} for {', '.join(result.labels)}, fitted on {split}")
    if result.trusted:
        print(
            f"Mixing showed no sure gain there, so {result.trusted} decides alone while its data is intact."
        )


def _arguments(context: Context) -> dict[str, Any]:
    size = context.params.get("size_px")
    return context.params | ({"size_px": parse_size_px(size)} if size else {})


def _parse_levels(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and len(part) < 10 for part in parts):
        raise InputError(f"`levels` {text!r} is not a list of levels. Write it as in 0,8,14.")
    return [int(part) for part in parts]


def _print(report: SweepReport) -> None:
    table = Table("", "seeds", "AP", "AP50", "latency, ms", box=box.SIMPLE_HEAD)
    for row in report.rows:
        scores = _spread(row.ap), _spread(row.ap50)
        table.add_row(row.candidate.name, str(len(row.ap.by_seed)), *scores, f"{row.latency_ms:.2f}")
    Console().print(table)
    print(f"AP: mean ± standard deviation over seeds, on {report.scored_frames} val frames.")
    print(f"Latency: {report.latency_method}.\n\n{report.verdict.text}")


def _spread(score: Score) -> str:
    return f"{score.mean:.3f}" + ("" if score.deviation is None else f" ± {score.deviation:.3f}")
