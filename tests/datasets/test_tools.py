"""The labelling tools' own formats, and what is said of those that are not read."""

import json

import pytest
from label_examples import color, put, studio_task

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.formats import open_dataset


def boxes(root, name, text):
    color(root / "a.png")
    put(root / name, text if isinstance(text, str) else json.dumps(text))
    dataset = open_dataset(root, "train")
    assert len(dataset) == 1 and dataset.labels == ("cup",)
    return dataset[0].truth.boxes.round(3).tolist()


def test_labelme_shapes(tmp_path, caplog):
    drawn = [
        ("polygon", [[1, 2], [9, 3], [5, 8]], 1),
        ("circle", [[20, 20], [23, 24]], None),
        ("polygon", [[30, 2], [31, 3], [30, 4]], 1),
        ("point", [[5, 5]], None),
    ]
    shapes = [
        {"label": "cup", "shape_type": kind, "points": at, "group_id": group} for kind, at, group in drawn
    ]
    found = boxes(tmp_path, "b.json", {"shapes": shapes, "imagePath": "C:\\me\\a.png", "imageData": "AAAA"})
    assert found == [[1, 2, 31, 8], [15, 15, 25, 25]] and "dropped (1 in train)" in caplog.text


def test_label_studio_shapes(tmp_path):
    task = studio_task(
        "/data/local-files/?d=set/a.png",
        {"x": 50, "y": 25, "width": 25, "height": 12.5, "rotation": 90, "rectanglelabels": ["cup"]},
        {"points": [[25, 50], [50, 25], [75, 50]], "polygonlabels": ["cup"]},
        {"x": 50, "y": 50, "radiusX": 12.5, "radiusY": 12.5, "rotation": 90, "ellipselabels": ["cup"]},
        {"x": 5, "y": 5, "width": 1, "keypointlabels": ["cup"]},
        created_at="2024-02-01",
    )
    task["annotations"] += [{"result": [], "created_at": "2024-01-01"}, {"was_cancelled": True}]
    found = boxes(tmp_path, "project-1.json", [task, {"data": {"image": "never-labelled.png"}}])
    assert found == [[28, 8, 32, 24], [16, 8, 48, 16], [28, 8, 36, 24]]


def test_cvat_shapes(tmp_path):
    shapes = (
        '<box label="cup" xtl="10" ytl="14" xbr="30" ybr="18" rotation="90"/><tag label="night"/>'
        '<polygon label="cup" points="1,2;9,3;5,8"/><ellipse label="cup" cx="20" cy="16" rx="4" ry="2"/>'
        '<mask label="cup" rle="0, 6" left="3" top="4" width="2" height="3"/>'
    )
    found = boxes(
        tmp_path, "annotations.xml", f'<annotations><image name="a.png">{shapes}</image></annotations>'
    )
    assert found == [[18, 6, 22, 26], [1, 2, 9, 8], [16, 14, 24, 18], [3, 4, 5, 7]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", [studio_task("a.png", {"rle": [0], "brushlabels": ["cup"]})], "brush mask"),
        ("min.json", [{"image": "a.png", "label": [{"rectanglelabels": ["cup"]}]}], "JSON-MIN"),
        ("train.json", [{"image": "a.png", "annotations": [{"coordinates": {}}]}], "CreateML"),
        ("via.json", {"a.png1": {"regions": [{"shape_attributes": {}}]}}, "VGG Image Annotator"),
        ("train/_annotations.csv", "filename,class,xmin\n", "labels as a table"),
        ("annotations.xml", "<annotations><track/></annotations>", "CVAT's format for video"),
        ("a.json", '{"shapes": [', "not a LabelMe file"),
        ("a.txt", "1.0 0.0 0.0 0.0", "images but no labels"),
        ("set/data.yaml", "train: images\nnc: 1", "set is. Give that folder"),
    ],
)
def test_a_refusal_says_what_the_file_is(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        boxes(tmp_path, name, text)


def test_labelme_ignore_region_and_one_file_alone(tmp_path):
    shapes = [{"label": name, "points": [[1, 2], [9, 8]]} for name in ("cup", "__ignore__")]
    boxes(tmp_path, "a.json", {"shapes": shapes, "imagePath": "a.png"})
    assert open_dataset(tmp_path, "train")[0].truth.ignored.tolist() == [False, True]
    with pytest.raises(InputError, match="Give its folder"):
        open_dataset(tmp_path / "a.json", "train")
