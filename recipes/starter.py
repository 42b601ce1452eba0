"""Trains and exports the starter, from simulated scenes alone. Run it in a clone, with `make starter`.

It goes on from the first release's starter, which knew only objects; that commit's Makefile has its recipe.
"""

import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from rgbd_edge import export_model, fit
from rgbd_edge.core.model_files import STARTER_CHECKPOINT
from rgbd_edge.core.progress import Progress
from rgbd_edge.models.checkpoint import build_network, load_checkpoint, read_tensors, save_checkpoint

FIRST_STARTER = "dbe2815:src/rgbd_edge/starter/starter.safetensors"
SCENES = "simulated:stills:16000"
THRESHOLD = 0.47  # chosen on the development frames of benchmarks/people.py, to keep false people rare


class CropsDone(Exception):
    """The run has reached the point where it would go from crops to whole pictures."""


def show(progress: Progress) -> None:
    if progress.milestone:
        print(progress.detail, flush=True)


def stop_after_crops(progress: Progress) -> None:
    show(progress)
    if progress.milestone and progress.done >= 0.8:
        raise CropsDone


def learn_people(start: Path, output: Path) -> None:
    """The first 12,800 steps of a run. A run saves its state when it validates, as it does there."""
    with suppress(CropsDone):
        fit(SCENES, output, init=start, blocks=2, steps=16000, drop_depth=0.4, on_progress=stop_after_crops)
    keep_average(start, Path(f"{output}.resume"), output)


def keep_average(start: Path, state: Path, output: Path) -> None:
    spec = load_checkpoint(start).spec
    network = build_network(spec.replace(labels=("object", "person"), options=spec.options | {"blocks": 2}))
    tensors, _ = read_tensors(state)
    network.load_state_dict({name: tensors[f"averaged/{name}"] for name in network.state_dict()})
    save_checkpoint(network, output)


def refine(start: Path, output: Path) -> None:
    fit(
        SCENES,
        output,
        init=start,
        assign_by_size=True,
        steps=4600,
        learning_rate=0.0015,
        drop_depth=0.4,
        seed=1,
        threshold=THRESHOLD,
        on_progress=show,
    )


def ship(checkpoint: Path) -> None:
    STARTER_CHECKPOINT.write_bytes(checkpoint.read_bytes())
    for precision, name in (("fp32", "starter"), ("fp16", "starter.fp16"), ("int8", "starter.int8")):
        export_model("starter", STARTER_CHECKPOINT.with_name(f"{name}.onnx"), precision=precision)


def main() -> None:
    torch.set_num_threads(1)  # the order of sums, and so the weights, depend on it
    with TemporaryDirectory() as work:
        objects, people, refined = (Path(work, f"{n}.safetensors") for n in ("objects", "people", "refined"))
        objects.write_bytes(subprocess.check_output(["git", "show", FIRST_STARTER]))
        learn_people(objects, people)
        refine(people, refined)
        ship(refined)


if __name__ == "__main__":
    main()
