"""Time and memory of opening a dataset, by its number of images. Each has depth and three boxes.

python benchmarks/datasets.py [--counts 10000 100000]
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from rgbd_edge.datasets.formats import open_dataset

LINKS_PER_FILE = 30_000  # ext4 allows 65,000
BOX = "<bndbox><xmin>{}</xmin><ymin>1</ymin><xmax>8</xmax><ymax>8</ymax></bndbox>"
OBJECT = f"<object><name>cup</name>{BOX}</object>"


def write(root, count):
    """Hard links to tiny files. The formats share their images."""
    contents = {
        "color/{}.png": lambda path: Image.new("RGB", (8, 8)).save(path),
        "depth/{}.png": lambda path: Image.fromarray(np.full((8, 8), 1000, np.uint16)).save(path),
        "yolo/labels/{}.txt": lambda path: path.write_text("".join(f"0 .5 .5 .{n} 1\n" for n in (5, 6, 7))),
        "voc/Annotations/{}.xml": lambda path: path.write_text(
            f"<annotation>{''.join(map(OBJECT.format, (1, 2, 3)))}</annotation>"
        ),
    }
    for pattern, save in contents.items():
        (root / pattern).parent.mkdir(parents=True)
        for index in range(count):
            path = root / pattern.format(index)
            if index % LINKS_PER_FILE == 0:
                save(original := path)
            else:
                path.hardlink_to(original)
    for name in ("yolo", "voc", "coco"):
        (root / name).mkdir(exist_ok=True)
        for sensor in ("color", "depth"):
            (root / name / sensor).symlink_to(root / sensor)
    (root / "yolo/data.yaml").write_text("train: color\nnames: [cup]\n")
    (root / "voc/train.txt").write_text("\n".join(map(str, range(count))))
    coco = {
        "images": [{"id": index, "file_name": f"{index}.png"} for index in range(count)],
        "categories": [{"id": 1, "name": "cup"}],
        "annotations": [
            {"image_id": n // 3, "category_id": 1, "bbox": [n % 3, 0, 5, 8]} for n in range(3 * count)
        ],
    }
    (root / "coco/train.json").write_text(json.dumps(coco))


def measure(path):
    """Images, CPU seconds, and the growth of the peak resident memory in MiB."""
    before_kib, start_s = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    count = len(open_dataset(path, "train", depth_units_per_meter=1000))
    cpu_s = time.process_time() - start_s
    return count, cpu_s, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before_kib) / 1024


def in_child(function, *arguments):
    """A process each, since a peak never falls."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as folder:
            in_child(write, Path(folder), count)
            for name in ("yolo", "voc", "coco"):
                opened, cpu_s, mib = in_child(measure, Path(folder) / name)
                print(f"{name:5} {opened:>9,} images {cpu_s:6.1f} CPU s {mib:6.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
