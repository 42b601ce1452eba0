"""One rig in every format: fx = 600, with the second camera 0.1 m to the right."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.calibrate.rig_files import read_rig, write_rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

CAMERA = Intrinsics(600, 600, 320, 240)
K, D, T = CAMERA.matrix, np.array([[-0.1, 1e-05, 0, 0, 0]]), np.array([[-0.1], [0], [0]])
R = cv2.Rodrigues(np.array([0.01, 0.02, -0.01]))[0]
LENSES, POSE = {"M1": K, "D1": D, "M2": K, "D2": D.T}, {"R": R, "T": T}


def storage(path, **fields):
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in fields.items():
        file.write(key, value)
    file.release()
    return path


def saved(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def old_opencv(folder):
    body = storage(folder / "a.yml", **LENSES, **POSE).read_text().split("\n", 1)[1]
    return saved(folder / "a.yml", "\ufeff%YAML:1.0\r\n" + body.replace("\n", "\r\n"))


def split_opencv(folder):
    storage(folder / "intrinsics.yml", **LENSES)
    return storage(folder / "extrinsics.yml", **POSE, P1=np.eye(3, 4), P2=np.eye(3, 4))


def npz(folder):
    np.savez(folder / "a.npz", mtxL=K, distL=D, mtxR=K, distR=D, **POSE, corners=np.array([{}]))
    return folder / "a.npz"


def ros_pair(folder, keys=None):
    turns_and_projections = cv2.stereoRectify(K, D, K, D, (640, 480), R, T)[:4]
    for index, side in enumerate(("left", "right")):
        matrices = [one.ravel().tolist() for one in (K, D, *turns_and_projections[index::2])]
        if keys:
            fields = dict(zip(keys, matrices, strict=True), width=640, height=480)
        else:
            names = "camera_matrix", "distortion_coefficients", "rectification_matrix", "projection_matrix"
            fields = {name: {"data": data} for name, data in zip(names, matrices, strict=True)}
        text = yaml.safe_dump(fields | {"distortion_model": "plumb_bob"})
        path = saved(folder / f"{side}.yaml", f"{text}---\n" * 2 if keys else text)
    return path


def camchain(folder, **changes):
    camera = {"intrinsics": [600, 600, 320, 240], "resolution": [640, 480], "distortion_model": "radtan"}
    camera |= {"distortion_coeffs": D[0, :4].tolist(), **changes}
    pose = np.block([[R, T], [0, 0, 0, 1]]).tolist()
    return saved(
        folder / "camchain.yaml", yaml.safe_dump({"cam0": camera, "cam1": camera | {"T_cn_cnm1": pose}})
    )


def ours(folder):
    lens = replace(CAMERA.distorted(D[0]), size_px=(640, 480))
    write_rig(Rig(lens, lens, R, T), folder / "camera.json")
    return folder / "camera.json"


WRITERS = {
    **{s: lambda f, s=s: storage(f / f"a.{s}", **LENSES, **POSE) for s in ("yaml", "xml", "json")},
    **{keys: lambda f, keys=keys: ros_pair(f, keys) for keys in ("KDRP", "kdrp")},
    **{one.__name__: one for one in (old_opencv, split_opencv, npz, ros_pair, camchain, ours)},
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rig_by_file_or_folder(tmp_path, name):
    for path in WRITERS[name](tmp_path), tmp_path:
        rig = read_rig(path)
        assert rig.first.distorted(()) == rig.second.distorted(()) == CAMERA
        assert rig.first.distortion[:2] == rig.second.distortion[:2] == (-0.1, 1e-05)
        assert np.allclose(rig.rotation, R) and np.allclose(rig.translation_m, T.ravel())


@pytest.mark.parametrize("key", ["P{}:", "P{}", "P_rect_0{}:"])
def test_kitti_baseline_is_between_the_color_cameras(tmp_path, key):
    rows = [f"{key.format(n)} 600 0 320 {x} 0 600 240 0 0 0 1 0\n" for n, x in ((2, 30), (3, -30))]
    rig = read_rig(saved(tmp_path / "calib.txt", "".join(rows) + "R_rect 1 0 0 0 1 0 0 0 1\n"))
    assert rig.first == CAMERA and rig.translation_m.tolist() == [-0.1, 0, 0]


def test_real_kitti_files(real_data):
    for path in real_data / "kitti-drive", min((real_data / "kitti-object" / "calib").iterdir()):
        assert read_rig(path).translation_m[0] == pytest.approx(-0.5327, abs=1e-4)


def test_ros_region_and_binning(tmp_path):
    roi = {"x_offset": 100, "y_offset": 40, "width": 400, "height": 400}
    fields = {"k": K.ravel().tolist(), "d": [], "p": [], "roi": roi, "binning_x": 2, "binning_y": 2}
    lens = read_rig(saved(tmp_path / "info.txt", yaml.safe_dump(fields))).first
    assert (lens.size_px, lens) == ((200, 200), Intrinsics(300, 300, 109.75, 99.75))


def test_a_plain_camera_json_is_one_clean_lens(tmp_path):
    rig = read_rig(saved(tmp_path / "camera.json", '{"fx": 600, "fy": 600, "cx": 320, "cy": 240}'))
    assert (rig.first, rig.first.distorts, rig.second) == (CAMERA, False, None)


ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)) + "K: *a40"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda f: storage(f / "a.yml", **LENSES, R=R, T=T * 1000), "100 m apart.*units"),
        (lambda f: storage(f / "a.yml", **LENSES, R=R * 2, T=T), "not a rotation"),
        (lambda f: storage(f / "a.yml", **LENSES), "no R and T"),
        (lambda f: storage(f / "a.yml", K=K * 0, D=D), "uncalibrated"),
        (lambda f: storage(f / "a.yml", K=K[::-1].copy() + 1, D=D), "row by row"),
        (lambda f: storage(f / "a.yml", M1=K, M2=K, **POSE), "lacks the distortion"),
        (lambda f: storage(f / "a.yml", K=K, D=D[:, :4]), "two lens models"),
        (lambda f: camchain(f, camera_model="ds"), "model ds"),
        (lambda f: camchain(f, distortion_model="fov"), "model fov"),
        (lambda f: camchain(f, intrinsics=[4, 4, 320, 240]), "in pixels"),
        (lambda f: saved(f / "a.yml", "K: [1, 2"), "cannot be read"),
        (lambda f: saved(f / "a.yml", "[" * 1000), "cannot be read"),
        (lambda f: saved(f / "a.yml", ALIASES), "9 finite numbers"),
        (lambda f: saved(f / "a.npz", "text"), "cannot be read"),
        (lambda f: saved(f / "a.yml", ""), "no camera matrix"),
        (lambda f: f / "absent.yml", "no file"),
        (lambda f: f, "exactly one"),
    ],
)
def test_mistakes_are_named(tmp_path, write, message):
    with pytest.raises(InputError, match=message) as caught:
        read_rig(write(tmp_path))
    assert str(tmp_path) in str(caught.value)


def test_distortion_reaches_the_frames_of_a_folder(tmp_path):
    lens = replace(Intrinsics(600, 600, 320, 240, (0.1, 0.0, 0.0, 0.0, 0.0)), size_px=(640, 480))
    write_rig(Rig(lens), tmp_path / "camera.json")
    camera = read_rig(tmp_path / "camera.json").intrinsics_for((320, 240), tmp_path / "a.png")
    assert (camera.fx, camera.distortion) == (300, lens.distortion)
