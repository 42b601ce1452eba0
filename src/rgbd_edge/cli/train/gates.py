"""rgbd-train gates"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rgbd_edge.cli.progress import ProgressLine
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.model_files import is_checkpoint
from rgbd_edge.core.rules import DEFAULT_CANDIDATES, MAX_GATED_CANDIDATES, Rule
from rgbd_edge.core.system import require_torch
from rgbd_edge.datasets.formats import open_dataset


def gates(
    color_model: Annotated[str, Argument(help="A checkpoint or FP32 .onnx file that reads color alone.")],
    depth_model: Annotated[str, Argument(help="One that reads depth alone.")],
    data: Annotated[str, Option(metavar="DATASET", help="Labelled frames with color and depth.")],
    output: Annotated[Path, Option("--output", "-o", help="The .safetensors file to write.")],
    split: Annotated[str, Option(help="Frames that neither expert trained on.")] = "val",
    rule: Annotated[Rule, Option(help="max, and and sum are fixed rules, for comparison.")] = "both-gates",
    candidates: Annotated[
        int, Option(min=10, max=MAX_GATED_CANDIDATES, help="How many of each expert's best boxes are gated.")
    ] = DEFAULT_CANDIDATES,
    samples: Annotated[int, Option(min=1, max=20_000, help="Damaged copies of frames to fit on.")] = 600,
    seed: Annotated[int, Option(min=0, help="Of the damage.")] = 0,
    depth_units_per_meter: Annotated[
        float | None, Option(metavar="N", help="The stored value of one meter: 1000 for mm.")
    ] = None,
) -> None:
    """Join a color and a depth expert by learned gates."""
    output = output.expanduser()
    if not is_checkpoint(output):
        raise InputError(f"The output's name must end in .safetensors, and {output} does not.")
    if output.resolve() in [Path(model).expanduser().resolve() for model in (color_model, depth_model)]:
        raise InputError(f"{output} is one of the experts. Write to another file.")
    if split in ("train", "test"):
        raise InputError(
            f"Gates cannot be fitted on {split}: experts are too sure of the frames that they trained on, "
            "and test must stay unseen. Use --split val."
        )
    dataset = open_dataset(data, split, depth_units_per_meter=depth_units_per_meter)
    require_torch("Fitting gates")
    from rgbd_edge.models.checkpoint import save_checkpoint
    from rgbd_edge.train.gates import fit_gates

    with ProgressLine() as line:
        network = fit_gates(
            color_model,
            depth_model,
            dataset,
            rule=rule,
            candidates=candidates,
            samples=samples,
            seed=seed,
            progress=line.count,
        )
    save_checkpoint(network, output)
    print(f"{output}: {rule} for {', '.join(network.spec.labels)}, fitted on {split}")
