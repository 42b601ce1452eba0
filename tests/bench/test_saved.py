import json

import pytest
from toy_model import ToyDataset

from rgbd_edge.bench.benchmark import benchmark
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.datasets.formats import open_dataset


@pytest.fixture
def score(tmp_path):
    write_dataset(tmp_path / "data", {"test": ToyDataset()})

    def run(text):
        (tmp_path / "found").write_text(text)
        return benchmark(detections=tmp_path / "found", data=tmp_path / "data", protocol="eer").result.figures

    return run


def test_coco_results_use_the_ids_of_the_label_file(score, tmp_path):
    results = json.loads((tmp_path / "data/test.json").read_text())["annotations"]
    assert score(json.dumps([one | {"score": 0.9} for one in results[::-1]])) == {"eer": 1, "f_score": 1}
    assert score("[]") == {"eer": None, "f_score": 0}
    for change, cause in [({"category_id": 0}, "category_id 0"), ({"bbox": [9, 9, -1, 1]}, "negative size")]:
        with pytest.raises(InputError, match=cause):
            score(json.dumps([results[0] | {"score": 0.9} | change]))


def test_each_frame_needs_exactly_one_line(score, tmp_path):
    names = [files.name for files in open_dataset(tmp_path / "data", "test").files]
    lines = [json.dumps({"name": name, "detections": []}) for name in [*names, "of another split"]]
    assert score("\n".join(lines))["f_score"] == 0
    for bad, cause in [(lines[1:], "no line for 1"), (lines * 2, "repeats"), ([lines[0], "{"], "Line 2")]:
        with pytest.raises(InputError, match=cause):
            score("\n".join(bad))


def test_of_runs_appended_to_one_file_only_the_last_counts(score, tmp_path, caplog):
    dataset = open_dataset(tmp_path / "data", "test")

    def run(label):
        for number, (files, truth) in enumerate(zip(dataset.files, dataset.truths, strict=True)):
            found = [{"label": label, "score": 0.9, "box": truth.boxes[0].tolist()}] if label else []
            yield json.dumps({"frame": number, "name": files.name, "detections": found})

    assert score("\n".join([*run(None), *run("object")]))["f_score"] == 1
    assert score("\n".join([*run("object"), *run(None)]))["f_score"] == 0
    assert "only the last is used" in caplog.text
    with pytest.raises(InputError, match="no line for 3"):  # a cut run is not filled up from an earlier one
        score("\n".join([*run("object"), next(run(None))]))
