"""Trains and exports the starter, from simulated scenes alone. Run it in a clone, with `make starter`.

It goes on from an earlier starter. That commit's recipe made those weights, from simulated scenes too.
"""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from rgbd_edge import export_model, fit
from rgbd_edge.core.model_files import STARTER_CHECKPOINT
from rgbd_edge.core.progress import Progress
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.models.checkpoint import load_checkpoint, save_checkpoint

EARLIER_STARTER = "8c86879:src/rgbd_edge/starter/starter.safetensors"
SCENES = SimulatedDataset(
    range(16_000, 32_000), people=True
)  # the earlier starter saw the seeds before these
THRESHOLD = 0.44  # chosen on the development frames of benchmarks/people.py, to keep false people rare


def show(progress: Progress) -> None:
    if progress.milestone:
        print(progress.detail, flush=True)


def train(output: Path) -> None:
    torch.set_num_threads(1)  # the order of sums, and so the weights, depend on it
    earlier = output.with_name("earlier.safetensors")
    earlier.write_bytes(subprocess.check_output(["git", "show", EARLIER_STARTER]))
    fit(
        SCENES,
        output,
        init=earlier,
        validation="simulated:stills",
        steps=18_000,
        learning_rate=0.002,
        drop_depth=0.4,
        seed=2,
        on_progress=show,
    )


def ship(checkpoint: Path) -> None:
    network = load_checkpoint(checkpoint)
    network.spec = network.spec.replace(threshold=THRESHOLD)
    save_checkpoint(network, STARTER_CHECKPOINT)
    for precision, name in (("fp32", "starter"), ("fp16", "starter.fp16"), ("int8", "starter.int8")):
        export_model("starter", STARTER_CHECKPOINT.with_name(f"{name}.onnx"), precision=precision)


if __name__ == "__main__":
    with TemporaryDirectory() as work:
        train(trained := Path(work, "trained.safetensors"))
        ship(trained)
