import pytest
from label_examples import color, depth, put, write_yolo
from PIL import Image

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.dataset import collecting
from rgbd_edge.datasets.formats import dataset_splits, open_dataset

BOX = [[16, 8, 48, 24]]


@pytest.fixture
def root(tmp_path):
    return write_yolo(tmp_path / "set")


def first(root, rows, more=""):
    put(root / "data.yaml", f"train: images/train\nnc: 3\n{more}")
    put(root / "labels/train/a1.txt", rows)
    return open_dataset(root, "train")[0]


@pytest.mark.parametrize(
    ("rows", "more", "boxes"),
    [
        ("", "", []),
        ("0.0\t.5 .5 .5 .5\n0 0.5 0.5 0.5 0.5", "", BOX),
        ("0 .5 .5 .5 .5 .9", "", BOX),
        ("0 .25 .25 .75 .5 .5 .75", "", BOX),
        ("0 .5 .5 .5 .5 .1 .1 2 .9 .9 2", "kpt_shape: [2, 3]", BOX),
        ("0 .5 .5 1.01 1.01", "", [[0, 0, 64, 32]]),
    ],
)
def test_rows(root, rows, more, boxes):
    assert first(root, rows, more).truth.boxes.tolist() == boxes


BAD_ROWS = {
    "3 .5 .5 .5 .5": "class 3",
    "0 0,5 0,5 0,5 0,5": "decimal points",
    "0 nan .5 .5 .5": "not a row",
    "0 32 16 8 8": "Divide pixels",
    "0 .5 .5 .5 .5 .1 .1 2": "kpt_shape",
    "0 .5 .5 .5 .2 1.57": "rotated box",
    "0 .5 .5 -.1 .5": "no area",
    "0 .9 .5 .5 .5": "outside",
}


@pytest.mark.parametrize(("row", "cause"), BAD_ROWS.items())
def test_bad_row(root, row, cause):
    with pytest.raises(InputError, match=f"a1.txt, line 2.*{cause}"):
        first(root, f"\n{row}")


def test_every_problem_is_collected(root):
    with collecting() as problems:
        item = first(root, "\n".join([*BAD_ROWS, "0 .5 .5 .5 .5"]))
    assert (len(problems), item.truth.boxes.tolist()) == (len(BAD_ROWS), BOX)


@pytest.mark.parametrize(
    "paths",
    [
        "train: ../images/train",
        "path: C:\\Users\\me\\set\ntrain: images\\train",
        "train: /elsewhere/data/images/train",
        "train: [images/train, list.txt]",
        "train: list.txt\ntest:",
        "train: [images/train/a1.png, images/train/é2.png]",
    ],
)
def test_paths(root, paths):
    put(root / "list.txt", "./images/train/a1.png\nD:\\old\\images\\train\\é2.png")
    file = put(root / "mine.yml", f"{paths}\nnames:\n  2: on\n  0: 007\n  1: no")
    dataset = open_dataset(file, "train")
    assert (len(dataset), dataset.labels) == (2, ("007", "no", "on"))


def test_roboflow_export(tmp_path):
    put(tmp_path / "data.yaml", "train: ../train/images\nvalid: ../valid/images\ntest: ../test/images\nnc: 1")
    image = color(tmp_path / "valid/images/a_png.rf.0f.jpg")
    put(tmp_path / "valid/labels/a_png.rf.0f.txt", "0 .5 .5 .5 .5")
    assert dataset_splits(tmp_path) == ["train", "val"]
    assert open_dataset(tmp_path, "val")[0].frame.depth is None
    depth(tmp_path / "depth/a.png")
    frame = open_dataset(tmp_path, "val", depth_units_per_meter=1000)[0].frame
    assert (frame.name, frame.depth.max()) == ("a", 1.5)
    color(image, (32, 32))
    with pytest.raises(InputError, match=r"rf\.0f\.jpg is 32x32"):
        open_dataset(tmp_path, "val", depth_units_per_meter=1000)
    with pytest.raises(InputError, match=r"no \.\./train/images"):
        open_dataset(tmp_path, "train")


def test_label_studio_export_is_divided_in_recorded_order(tmp_path):
    put(tmp_path / "classes.txt", "cup")
    for stem in ("ffffffff-1", "bbbbbbbb-2", "aaaaaaaa-3"):
        color(tmp_path / f"images/{stem}.png")
        put(tmp_path / f"labels/{stem}.txt", "")
    assert [open_dataset(tmp_path, s)[0].frame.name for s in dataset_splits(tmp_path)] == ["1", "2", "3"]


def test_depth_scale_is_a_divisor(root):
    (root / "camera.json").unlink()
    assert first(root, "", "depth_scale: 500").frame.depth.max() == 3


def test_missing_labels(root):
    (root / "labels/train/a1.txt").unlink()
    assert not len(open_dataset(root, "train")[0].truth.boxes)
    (root / "labels").rename(root / "moved")
    with pytest.raises(InputError, match="No image of the split has a label"):
        open_dataset(root, "train")


def test_rotation_tag(root):
    (root / "images/train/a1.png").unlink()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (64, 32)).save(root / "images/train/a1.jpg", exif=exif)
    with pytest.raises(InputError, match="rotation tag"):
        open_dataset(root, "train")


def test_nothing_is_executed(root):
    marker = root / "ran"
    first(root, "", f"download: open('{marker}', 'w')\nx: !!python/object/apply:os.mkdir ['{marker}']")
    assert not marker.exists()


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (ALIASES + "names: [*a60, a, b]", "in place of a class name"),
        (ALIASES + "val: *a60", "plain value"),
        ("names: " + "[" * 600, "not valid YAML"),
        ("names: [a, b]", "counts 3 classes but names 2"),
        ("val: a\nvalidation: b", "val twice"),
    ],
    ids=range(5),
)
def test_bad_config(root, more, cause):
    with pytest.raises(InputError, match=cause):
        first(root, "", more)


@pytest.mark.parametrize(("text", "cause"), [("train: images", "no classes"), ("train:\nnc: 1", "no split")])
def test_half_a_config(root, text, cause):
    put(root / "data.yaml", text)
    with pytest.raises(InputError, match=cause):
        open_dataset(root, "train")


@pytest.mark.parametrize(
    ("images", "labels", "split"),
    [
        ("images", "labels", "train"),
        (".", ".", "train"),
        ("images/Validation", "labels/Validation", "val"),
        ("valid/images", "valid/labels", "val"),
    ],
)
def test_without_a_config(tmp_path, images, labels, split):
    color(tmp_path / images / "0.png")
    put(tmp_path / labels / "0.txt", "1 0.5 0.5 0.5 0.5\n")
    dataset = open_dataset(tmp_path, split)
    assert (dataset.labels, dataset[0].truth.boxes.tolist()) == (("class_0", "class_1"), BOX)
    put(tmp_path / labels / "classes.txt", "cup\nbox")
    assert open_dataset(tmp_path, split).labels == ("cup", "box")
