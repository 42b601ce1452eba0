import pytest
from label_examples import put

from rgbd_edge.capture.folder import list_frames, named_frames
from rgbd_edge.capture.frame_files import color_images
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.dataset import collecting
from rgbd_edge.datasets.formats.label_files import pair_depth


def paired(root, colors, depths):
    for name in depths:
        put(root / name, "")
    paths = [put(root / name, "") for name in colors]
    found = {color: depth.relative_to(root).as_posix() for color, depth in pair_depth(paths, root, {})}
    return list(map(found.get, paths))


@pytest.mark.parametrize(
    ("color", "depth", "decoy"),
    [
        ("rgb/1.jpg", "Depth/1.NPY", "Depth/10.png"),
        ("images/train/1.jpg", "depth/train/1.png", "depth/val/1.png"),
        ("train/images/1.jpg", "train/depth/1.png", "depth/1.png"),
        ("train/images/1.jpg", "depth/train/1.png", "depth/1.png"),
        ("all/1_color.png", "all/1-depth.png", "all/2-depth.png"),
        ("all/1.png", "all/1_depth.png", "all/11_depth.png"),
        ("color/rgb_7.png", "depth/depth_7.png", "depth/depth_8.png"),
        ("train/images/f-1-color_png.rf.0a1b.jpg", "depth/f-1.depth.png", "depth/f-2.depth.png"),
        ("images/0a1b2c3d-1.png", "depth/1.png", "depth/2.png"),
        ("images/20240101-1.png", "depth/20240101-1.png", "depth/1.png"),
        ("images/caf\u00e9.png", "depth/cafe\u0301.png", "depth/cafe.png"),
        ("rgb/1305031102.175.png", "depth/1305031102.170.png", "depth/1305031102.190.png"),
        ("rgb/1305031102-175_png.rf.0a.jpg", "depth/1305031102.170.png", "depth/1305031102.190.png"),
    ],
)
def test_layouts(tmp_path, color, depth, decoy):
    assert paired(tmp_path, [color], [depth, decoy]) == [depth]
    if color.count("/") == 1 and not color.startswith("all"):
        assert tmp_path / depth in [files.depth for files in list_frames(tmp_path) if files.color]


@pytest.mark.parametrize(
    ("colors", "depths", "message"),
    [
        (["images/1.png"], ["depth/2.png"], "1.png is missing its depth"),
        (["val/images/1.png"], ["train/depth/1.png"], "missing its depth"),
        (["images/train/1.png"], ["depth/val/1.png"], "missing its depth"),
        (["rgb/10.100.png"], ["depth/10.130.png"], "missing its depth"),
        (["images/1.png"], ["depth/1.png", "depth/1.npy"], "could both be"),
        (["images/1_png.rf.a.jpg", "images/1_png.rf.b.jpg"], ["depth/1.png"], "Augmented"),
    ],
)
def test_refused(tmp_path, colors, depths, message):
    with pytest.raises(InputError, match=message):
        paired(tmp_path, colors, depths)


def test_a_gap_is_not_filled_from_another_folder(tmp_path):
    with collecting() as problems:
        found = paired(tmp_path, ["a/rgb/1.png", "a/rgb/2.png"], ["a/depth/1.png", "depth/2.png"])
    assert (found, len(problems)) == (["a/depth/1.png", None], 1)


def test_color_only_keeps_augmented_copies(tmp_path, caplog):
    pairs = pair_depth([put(tmp_path / f"images/1_png.rf.{copy}.jpg", "") for copy in "ab"], tmp_path, {})
    frames = named_frames(pairs, [color.stem for color, _ in pairs], tmp_path)
    assert [frame.depth for frame in frames] == [None, None] and frames[0].name != frames[1].name
    assert "only color" in caplog.text


def test_depth_among_the_images_is_not_color(tmp_path):
    paths = [put(tmp_path / name, "") for name in ("1.PNG", "1_depth.png", "._1.png", "1.txt")]
    assert color_images(tmp_path) == paths[:1]
