"""python -m rgbd_edge.train.masks OUTPUT.onnx"""

import argparse
from pathlib import Path

import torch

from rgbd_edge.train.masks import SCENES, STEPS, fit_masks, write_masks
from rgbd_edge.train.masks.examples import gather_examples

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="Train the mask network. It takes about 8 minutes of one core."
    )
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    if output.exists():
        parser.error(f"{output} exists. Give a new name.")
    torch.set_num_threads(1)  # so small a network gains nothing from more, and sums keep their order
    write_masks(fit_masks(gather_examples(SCENES), STEPS), output)
