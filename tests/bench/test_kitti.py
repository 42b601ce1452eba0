import json
import re
import subprocess

import cv2
import pytest
from toy_model import ToyDataset

from rgbd_edge.bench.kitti import check_truth
from rgbd_edge.bench.saved import score_saved
from rgbd_edge.core.errors import InputError


def line(label, x, height=50, score="", occlusion=0, width=50):
    return f"{label} 0 {occlusion} 0 {x} 0 {x + width} {height} 1 1 1 0 0 9 0 {score}\n"


@pytest.fixture
def score(tmp_path):
    """41 frames, each with a car that is found, and with the given lines."""

    def run(labels="", results="", split=None):
        for folder, text in (
            ("label_2", line("Car", 0) + labels),
            ("found", line("car", 0, score=0.5) + results),
        ):
            (tmp_path / folder).mkdir(exist_ok=True)
            for index in range(41):
                (tmp_path / folder / f"{index:06}.txt").write_text(text)
        return score_saved(tmp_path / "found", str(tmp_path), split, None, "kitti")

    return run


@pytest.mark.parametrize(
    ("labels", "results", "easy", "hard"),
    [
        ("", "", 1, 1),
        ("", line("Car", 100, score=0.9), 0.5, 0.5),
        ("", line("Car", 100, height=30, score=0.9), 1, 0.5),
        (line("Van", 100), line("Car", 100, score=0.9), 1, 1),
        (line("Truck", 100), line("Car", 100, score=0.9), 0.5, 0.5),
        (line("DontCare", 100, width=500), line("Car", 100, score=0.9), 1, 1),
        (line("Car", 100, occlusion=2), "", 1, 0.5),
        (line("Car", 100), line("Car", 100, width=33, score=0.9), 0.25, 0.25),
    ],
)
def test_what_counts(score, labels, results, easy, hard):
    details = score(labels, results).result.details
    assert (details["Car easy"]["ap40"], details["Car hard"]["ap40"]) == pytest.approx((easy, hard))


def test_a_named_split_needs_all_its_results(score, tmp_path):
    (tmp_path / "ImageSets").mkdir()
    (tmp_path / "ImageSets/val.txt").write_text("000001\n000002\n")
    assert (score().frames, score(split="val").frames) == (41, 2)
    (tmp_path / "found/000002.txt").unlink()
    assert score_saved(tmp_path / "found", str(tmp_path / "label_2"), None, None, "voc").frames == 40
    with pytest.raises(InputError, match="such as 000002"):
        score_saved(tmp_path / "found", str(tmp_path), "val", None, "kitti")


def test_mistakes_are_named(score):
    with pytest.raises(InputError, match="line 2 has no score"):
        score(results=line("Car", 9))
    with pytest.raises(InputError, match="negative size"):
        score(results=line("Car", 9, width=-5, score=1))
    with pytest.raises(InputError, match="only KITTI labels"):
        check_truth(ToyDataset()[0].truth)


def test_curves_are_written_and_drawn(score, command, tmp_path):
    pytest.importorskip("matplotlib")
    score(results=line("Car", 100, score=0.9))
    options = ["--protocol", "kitti", "--json", "out.json", "--plot", "out.png"]
    done = command("rgbd-bench", "--data", "label_2", "--detections", "found", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    curves = json.loads((tmp_path / "out.json").read_text())["result"]["curves"]
    assert curves["Car hard"]["precision"] == [0.5] * 41
    assert cv2.imread(str(tmp_path / "out.png")).std(axis=2).any()  # only the curves have a color


def test_the_official_figures(real_data, command, tmp_path):
    subprocess.run(["tar", "xf", real_data / "kitti-eval.tar.xz", "-C", tmp_path], check=True)
    done = command(
        "rgbd-bench", "--data", ".", "--detections", "detections", "--protocol", "kitti", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    for label in ("Car", "Pedestrian", "Cyclist"):
        (row,) = re.findall(rf"^\| {label} \|.*", (real_data / "README.md").read_text(), re.MULTILINE)
        printed = re.findall(rf"{label} (?:easy|moderate|hard) +(\S+) +(\S+)", done.stdout)
        ours = [float(pair[column]) for column in (0, 1) for pair in printed]
        assert len(ours) == 6
        assert ours == pytest.approx([float(one) for one in re.findall(r"[\d.]+", row)], abs=0.05)
