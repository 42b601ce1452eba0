"""The case of Spinello and Arras: gates that join a color and a depth expert on people, lit and in the dark.

    python benchmarks/gates_on_people.py DATA COLOR.onnx DEPTH.safetensors --teacher detr.onnx

DATA and the teacher are those of people.py. The gates are fitted on the first third of `people`, and all is
scored on the rest.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from adaptive_fusion import contenders
from people import DEVELOPMENT_FRAMES, People, changed, read_people

from rgbd_edge import fit_gates
from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.models.checkpoint import load_checkpoint

CONDITIONS = ("lit", "dark", "no depth")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in "data", "color", "depth":
        parser.add_argument(name, type=Path)
    parser.add_argument("--teacher", type=Path, required=True)
    options = parser.parse_args()
    samples, cut = read_people(options.data / "people", options.teacher, False), DEVELOPMENT_FRAMES // 2
    with TemporaryDirectory() as work:
        gated = fit_gates(options.color, options.depth, People(samples[:cut]), Path(work, "g.safetensors"))
        models = contenders(load_checkpoint(gated.path))
    print(f"The gates trust {gated.trusted or 'neither expert'} alone on clean frames.\n")
    truths, cells = [one.truth for one in samples[cut:]], {name: [] for name in models}
    for condition in CONDITIONS:
        found = [[model(frame) for model in models.values()] for frame in changed(samples[cut:], condition)]
        for name, own in zip(models, zip(*found, strict=True), strict=True):
            accuracy = evaluate(own, truths, People.labels)
            cells[name].append(f"{100 * accuracy.ap:.1f} / {100 * accuracy.ap50:.1f}")
    print(f"| AP / AP50 | {' | '.join(CONDITIONS)} |\n|---|---|---|---|")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
