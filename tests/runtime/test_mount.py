import numpy as np
import pytest

from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.mount import Mount

POINT = np.array([[0.5, -0.2, 2.0]])
MATRIX = "0 0 1 0.1\n-1 0 0 0\n0 -1 0 0.3\n0 0 0 1\n"


@pytest.mark.parametrize(
    ("pose", "expected"),
    [
        ("0.1 0 0.3 0 0 0", [2.1, -0.5, 0.5]),
        ("[0.1, 0, 0.3, 0, 0, 0]", [2.1, -0.5, 0.5]),
        ("0,0,0,0,90,0", [0.2, -0.5, -2]),
        ("0 0 0 0 1.5707963 0 rad", [0.2, -0.5, -2]),
        ("0 0 0 0 0.00001 0 deg", [2, -0.5, 0.2]),
        ("0 0 0 180 0 0", [2, 0.5, -0.2]),
        ("0 0 0 0 90 0", [0.2, -0.5, -2]),
        ("0 0 0 0 0 90", [0.5, 2, 0.2]),
        ("0 0 0 90 90 90", [0.2, -0.5, -2]),
        ("0 0 0 0 90 90", [0.5, 0.2, -2]),
    ],
)
def test_a_pose_is_in_ros_body_axes(pose, expected):
    assert Mount.parse(pose).apply(POINT)[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "text", [MATRIX, "\ufeff# camera 1\r\n" + MATRIX.replace(" ", ","), MATRIX.replace("-1", "-0.995")]
)
def test_a_matrix_file_starts_from_the_optical_frame(tmp_path, text):
    (tmp_path / "mount.txt").write_text(text, encoding="utf-8")
    mount = Mount.parse(str(tmp_path / "mount.txt"), "torso")
    assert mount.apply(POINT)[0] == pytest.approx([2.1, -0.5, 0.5])
    assert (mount.frame_name, mount.path) == ("torso", tmp_path / "mount.txt")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0 0", "six finite"),
        ("0 0 nan 0 0 0", "six finite"),
        ("0,1 0 0,3 0 0 0", "decimal commas"),
        ("0,1 0,3 15 0", "decimal commas"),
        ("0,1; 0; 0,3; 0", "decimal commas"),
        ("0.1 0 0.3 0 0.26 0", "radians or degrees"),
        ("0 0 0.3 -1.5708 0 4.712", "radians or degrees"),
        ("100 0 300 0 0 0", "in meters"),
        ("absent.txt", "neither a file"),
        ("x" * 5000, "neither a file"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_pose_is_explained(text, cause):
    with pytest.raises(InputError, match=cause):
        Mount.parse(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MATRIX[:-8], "4x4"),
        (MATRIX.replace("-1 0 0 0", "1 0 0 0"), "mirrors"),
        (MATRIX.replace("-1", "-2"), "scales"),
        ("0 -1 0 0\n0 0 -1 0\n1 0 0 0\n0.1 0 0.3 1", "transpose"),
    ],
)
def test_a_wrong_matrix_is_explained(tmp_path, text, cause):
    (tmp_path / "mount.txt").write_text(text)
    with pytest.raises(InputError, match=f"mount.txt.*{cause}"):
        Mount.parse(tmp_path / "mount.txt")


@pytest.mark.parametrize("pose", ["0.1 -0.2 0.3 5 15.5 -170", "0 0 1 20 90 0", "0 0 0.8 0.3 1.25 0 deg"])
def test_a_mount_prints_as_the_text_that_gives_it(pose):
    assert str(Mount.parse(pose)) == pose
