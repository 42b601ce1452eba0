import pytest
from label_examples import color, put, voc_object, write_voc

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.dataset import collecting
from rgbd_edge.datasets.formats import dataset_splits, open_dataset

CUP = voc_object("cup", (9, 5, 24, 20))


def first(root, body, head=""):
    put(write_voc(root) / "Annotations/a1.xml", f"{head}<annotation>{body}</annotation>")
    return open_dataset(root, "train")[0].truth


def test_difficult_is_ignored_and_parts_are_not_objects(tmp_path):
    part = voc_object("hand", (1, 1, 2, 2)).replace("object>", "part>")
    hard = voc_object("cup", (9, 5, 24, 20), f"{part}<difficult>1</difficult>")
    truth = first(tmp_path, f"{hard}{CUP}<size><width>0</width><depth>3</depth></size>")
    assert (truth.boxes.tolist(), truth.ignored.tolist()) == ([[8, 4, 24, 20]] * 2, [True, False])


@pytest.mark.parametrize("corners", [[0, 5, 24, 20], [8.5, 5.25, 24.5, 20]])
def test_corners_from_zero(tmp_path, corners):
    assert first(tmp_path, voc_object("cup", corners)).boxes.tolist() == [corners]


@pytest.mark.parametrize(
    ("body", "head", "cause"),
    [
        ("<size><width>128</width><height>64</height></size>", "", "128x64"),
        (voc_object("cup", ("1,5", 1, 9, 9)), "", "xmin '1,5'"),
        (voc_object("", (1, 1, 9, 9)), "", "empty"),
        ("<object>", "", "cannot be read as XML"),
        ("&a;", '<!DOCTYPE annotation [<!ENTITY a "x">]>', "entities"),
    ],
)
def test_refused(tmp_path, body, head, cause):
    with pytest.raises(InputError, match=f"a1.xml.*{cause}"):
        first(tmp_path, body, head)


def test_every_problem_is_collected(tmp_path):
    with collecting() as problems:
        truth = first(tmp_path, voc_object("cup", (9, 5, 99, 20)) + "<object/>" + CUP)
    assert (len(problems), len(truth.boxes)) == (2, 1)


@pytest.mark.parametrize(
    ("images", "xmls"), [("{}", "{}"), ("{}/images", "{}/annotations"), ("images/{}", "Annotations/{}")]
)
def test_split_folders_share_their_classes(tmp_path, images, xmls):
    for split, name in (("train", "mug"), ("valid", "box")):
        color(tmp_path / images.format(split) / "1.jpg")
        put(tmp_path / xmls.format(split) / "1.xml", f"<annotation>{CUP.replace('cup', name)}</annotation>")
    assert dataset_splits(tmp_path) == ["train", "val"]
    dataset = open_dataset(tmp_path, "train")
    assert (dataset.labels, dataset[0].truth.class_ids.tolist()) == (("box", "mug"), [1])


def test_no_stated_splits(tmp_path):
    put(tmp_path / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\nmug:1,2,3::")
    for stem in ("1", "2", "10"):
        color(tmp_path / f"{stem}.jpg")
        put(tmp_path / f"{stem}.xml", f"<annotation>{CUP}</annotation>")
    dataset = open_dataset(tmp_path, "test")
    assert (dataset.labels, [item.frame.name for item in dataset]) == (("mug", "cup"), ["10"])


def test_devkit(tmp_path):
    root = write_voc(tmp_path / "VOCdevkit/VOC2007")
    put(root / "ImageSets/Main/cup_train.txt", "a1 -1")
    put(root / "ImageSets/Main/validation.txt", "gone")
    assert dataset_splits(tmp_path) == ["train", "val"]
    with pytest.raises(InputError, match="line 1: 'gone' has no XML"):
        open_dataset(tmp_path, "val")


@pytest.mark.parametrize("stray", [(9, 5.7, 24, 20), (0, 5, 24, 20)])
def test_one_stray_corner_moves_no_other_box(tmp_path, stray):
    truth = first(tmp_path, voc_object("cup", (1, 1, 9, 9)) + voc_object("cup", stray))
    assert truth.boxes[0].tolist() == [0, 0, 9, 9]


def test_cvat_rotation(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    assert first(tmp_path, voc_object("cup", (11, 15, 30, 18), turn)).boxes.tolist() == [[18, 6, 22, 26]]


def test_two_spellings_of_a_class(tmp_path):
    with pytest.raises(InputError, match="both 'Cup' and 'cup'"):
        first(tmp_path, CUP + CUP.replace("cup", "Cup"))
