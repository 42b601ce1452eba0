"""What depth adds to an imported detector: the same recipe with and without it, over three seeds, on `test`.

    python benchmarks/added_depth.py DATASET IMPORTED.onnx FOLDER --steps 450

FOLDER keeps the checkpoints, so a second call goes on where the first one stopped.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from people import changed

from rgbd_edge import Detector, fit, open_dataset
from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD

SETTINGS = {"size_px": (320, 256), "drop_depth": 0.1}
CONDITIONS = {"both": ("lit", "dark", "no depth"), "color": ("lit", "dark")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("parent", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    test, aps = open_dataset(options.dataset, "test"), defaultdict(list)
    samples = [test[index] for index in range(len(test))]
    for seed in range(options.seeds):
        for inputs, conditions in CONDITIONS.items():
            path = options.folder / f"{options.parent.stem}-{inputs}-{seed}.safetensors"
            if not path.exists():
                recipe = SETTINGS | {"inputs": inputs, "steps": options.steps, "seed": seed}
                print(path.stem, fit(options.dataset, path, init=options.parent, **recipe).summary())
            with Detector(path, threshold=EVALUATION_THRESHOLD) as detector:
                for condition in conditions:
                    found = list(map(detector, changed(samples, condition)))
                    accuracy = evaluate(found, [one.truth for one in samples], test.labels)
                    aps[inputs, condition].append(accuracy.ap)
                    print(f"{path.stem}, {condition}: AP {accuracy.ap:.3f}", flush=True)
    for (inputs, condition), values in aps.items():
        print(f"{inputs}, {condition}: mean AP {np.mean(values):.3f}, {min(values):.3f} to {max(values):.3f}")


if __name__ == "__main__":
    main()
