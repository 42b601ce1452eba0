import json
import re
from pathlib import Path

from toy_model import ToyDataset, toy_sample

from rgbd_edge.datasets.folder_writer import write_dataset

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_nearest_object(command):
    done = command("python", EXAMPLES / "nearest_object.py", "simulated", 2)
    assert done.returncode == 0 and re.search(r"frame \d: .+ at \d\.\d\d m", done.stdout)


def test_own_output(command, tmp_path):
    done = command("python", EXAMPLES / "own_output.py", "simulated", 3, tmp_path / "log")
    assert "in the way" in done.stdout and done.stdout.endswith("3 frames, 0 dropped\n")
    assert json.loads((tmp_path / "log").read_text().splitlines()[2])["coordinate_frame"] == "base_link"


def test_own_output_does_not_take_missing_depth_for_a_clear_way(command, tmp_path):
    sample = toy_sample(5)
    sample.frame.depth[:] = 0
    (dataset := ToyDataset(())).append(sample)
    write_dataset(tmp_path / "data", {"test": dataset})
    done = command("python", EXAMPLES / "own_output.py", tmp_path / "data", 1, tmp_path / "log")
    assert "frame 0: unknown" in done.stdout


def test_the_config_file(command):
    line = ["--config", EXAMPLES / "rgbd-run.toml", "--source", "simulated", "--frames", 1, "--no-view"]
    assert json.loads(command("rgbd-run", *line).stdout)["coordinate_frame"] == "base_link"
