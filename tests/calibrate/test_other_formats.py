"""Files from other tools. Where one states a camera, it has fx = fy = 150, cx = 80 and cy = 60."""

import json
from pathlib import Path

import numpy as np
import pytest

from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.calibrate.rig_files import read_rig, write_rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

CASES = Path(__file__).with_name("cases")
CAMERA, SIZE = Intrinsics(150, 150, 80, 60), (160, 120)
NAMED = {"fx": 150, "fy": 150, "cx": 80, "cy": 60}
BENT = (0.1, -0.2, 0.01, 0.02, 0.03)


def read(tmp_path, content, name="camera.json", **options):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return read_rig(tmp_path / name, **options)


@pytest.mark.parametrize(
    ("name", "baseline_m"),
    [
        ("open3d-intrinsic-json/camera_intrinsic.json", 0),
        ("matrix-without-distortion/cam.yaml", 0),
        ("named-intrinsics-yaml/cam.yaml", 0),
        ("depthai-calibration-json/calib.json", 0),
        ("realsense-viewer-csv/a_Depth_metadata.csv", 0),
        ("kalibr-imu-poses-only/chain.yaml", 0.05),
        ("unread-calibration-formats/SN1.conf", 0.1),
        ("unread-calibration-formats/calib.txt", 0.1),
        ("unread-calibration-formats/ost.txt", 0),
        ("unread-calibration-formats/intrinsics.txt", 0),
    ],
)
@pytest.mark.parametrize("windows", [False, True])
def test_each_tools_file_is_read(tmp_path, name, baseline_m, windows):
    text = (CASES / name).read_text()
    rig = read(tmp_path, "\ufeff" + text.replace("\n", "\r\n") if windows else text, Path(name).name)
    assert rig.first.fitted(SIZE) == CAMERA
    assert rig.translation_m == pytest.approx([-baseline_m, 0, 0])
    assert rig.second == (CAMERA if baseline_m else None)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("camera.json", (CASES / "negative-fy/camera.json").read_text(), "y points up.*Give 150"),
        ("a.ini", (CASES / "unread-calibration-formats/params.ini").read_text(), r"\.ini file.*camera\.json"),
        ("a.json", {"CalibrationInformation": {}}, "Azure Kinect"),
        ("a.json", {"baseline": -50, "intrinsic_left.x.x": 0.5}, "rs-enumerate-devices"),
        ("cameras.txt", "# Camera list with one line of data per camera:\n1 PINHOLE 160", "COLMAP"),
        ("a.pkl", "", "pickle"),
        ("a.yaml", {"color": NAMED, "depth": NAMED}, "several cameras"),
        ("camera.json", NAMED | {"depth_scale": 0.1}, "depth_scale.*depth_units_per_meter"),
        ("camera.json", NAMED | {"depth_unit_per_meter": 5000}, "depth_unit_per_meter is not read"),
        ("camera.json", NAMED | {"baseline": 0.1}, "baseline is not read"),
        ("camera.json", NAMED | {"radial_terms": [0.1]}, "radialterms is not read"),
        ("camera.json", NAMED | {"distortion_model": "eucm"}, "eucm is not supported"),
        ("camera.json", NAMED | {"k1": 0.1, "k2": 0, "k3": 0, "k4": 0.1}, "two lens models"),
        ("camera.json", NAMED | {"fx": 1.93, "fy": 1.93, "width": 160, "height": 120}, "not in millimeters"),
        ("camera.json", NAMED | {"width": 80, "height": 60}, "They fit 160x120"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, text, name)


@pytest.mark.parametrize(
    "lens",
    [
        {"dist_coeffs": BENT},
        {"D": [BENT], "distortion_model": "plumb_bob"},
        {"coeffs": BENT, "model": "distortion.inverse_brown_conrady"},
        {"distortion": BENT, "lens_model": "Radial-Tangential", "serial": "7", "model": "D435"},
        dict(zip(("k1", "k2", "p1", "p2", "k3"), BENT, strict=True)),
    ],
)
def test_camera_json_takes_other_names_for_its_lens(tmp_path, lens):
    assert read(tmp_path, NAMED | lens).first == CAMERA.distorted(BENT)


@pytest.mark.parametrize("model", ["equidistant", "KannalaBrandt8", "OPENCV_FISHEYE", "kb4"])
def test_a_fisheye_under_any_name(tmp_path, model):
    terms = {"k1": 0.1, "k2": 0.2, "k3": 0.3, "k4": 0.4}
    orb_slam = "".join(f"Camera1.{key}: {value}\n" for key, value in (NAMED | terms).items())
    for rig in (
        read(tmp_path, NAMED | terms | {"distortion_model": model}),
        read(tmp_path, f'%YAML:1.0\nCamera.type: "{model}"\n{orb_slam}', "orb.yaml"),
    ):
        assert rig.first == CAMERA.distorted(terms.values(), fisheye=True)


def test_opencv_5_writes_its_flag_as_a_word(tmp_path):
    text = "K: [150, 0, 80, 0, 150, 60, 0, 0, 1]\nD: [0.1, 0, 0, 0]\nfisheye_model: "
    models = [read(tmp_path, text + flag, "a.yml").first.model for flag in ("false", "true", "0", "1")]
    assert models == ["pinhole", "fisheye"] * 2


@pytest.mark.parametrize(("name", "unit"), [("squares.yml", "40mm"), ("millimeters.yml", "mm")])
def test_a_baseline_in_another_unit_is_refused_until_that_is_stated(name, unit):
    path = CASES / "baseline-in-squares" / name
    with pytest.raises(InputError, match="`calibration_unit`"):
        read_rig(path)
    assert read_rig(path, unit=unit).translation_m == pytest.approx([-0.06, 0, 0])


def test_a_zed_has_a_camera_for_each_mode_and_its_depth_needs_no_registration(tmp_path):
    modes = {"2K": (1400, 1104, 621), "FHD": (1400, 960, 540), "HD": (700, 640, 360)}
    text = "".join(
        f"[{side}_CAM_{mode}]\nfx={f}\nfy={f}\ncx={cx}\ncy={cy}\nk1=-0,17\nk2=0.02\n\n"
        for mode, (f, cx, cy) in modes.items()
        for side in ("LEFT", "RIGHT")
    )
    rig = read(tmp_path, text + "[STEREO]\nBaseline=120\nTY=0\nCV_HD=0.004\n", "SN1.conf")
    write_rig(rig, tmp_path / "camera.json")
    for one in rig, read_rig(tmp_path / "camera.json"):
        assert [one.first.fitted(size).cx for size in ((1920, 1080), (1280, 720))] == [960, 640]
        assert one.first.distortion[0] == -0.17 and one.translation_m[0] == pytest.approx(-0.12)
    with pytest.raises(InputError, match="views differ"):
        rig.first.fitted((640, 360))
    for_depth = Rig().updated(rig)
    assert for_depth.second is None
    assert for_depth.first.fitted((1280, 720)) == Rectification(rig, (1280, 720)).intrinsics


def test_an_oak_gives_its_pair_in_centimeters_and_its_color_camera(tmp_path):
    def entry(focal, **more):
        matrix = [[focal, 0, 80], [0, focal, 60], [0, 0, 1]]
        return {"width": 160, "height": 120, "intrinsicMatrix": matrix, "distortionCoeff": [], **more}

    link = {
        "rotationMatrix": np.eye(3).tolist(),
        "translation": {"x": -7.5, "y": 0, "z": 0},
        "toCameraSocket": 2,
    }
    rig = read(tmp_path, {"cameraData": [[2, entry(100)], [1, entry(101, extrinsics=link)], [0, entry(150)]]})
    assert (rig.first.fx, rig.second.fx, rig.translation_m[0]) == (101, 100, -0.075)
    assert (Rig().updated(rig).first, Rig().updated(rig).second) == (CAMERA, None)


def test_a_realsense_listing_gives_the_color_camera_of_each_mode(tmp_path):
    text = "".join(
        f' Intrinsic of "{stream}" / {width}x120 / {{RGB8}}\n  Width: \t{width}\n  Height: \t120\n'
        f"  PPX: \t{width / 2}\n  PPY: \t60\n  Fx: \t{focal}\n  Fy: \t{focal}\n"
        "  Distortion: \tInverse Brown Conrady\n  Coeffs: \t0 \t0 \t0 \t0 \t0\n  FOV (deg): \t56 x 43\n\n"
        for stream, width, focal in (("Depth", 160, 90), ("Color", 212, 151), ("Color", 160, 150))
    )
    assert read(tmp_path, text, "listing.txt").first.fitted(SIZE) == CAMERA


def test_one_camera_replaces_only_the_first():
    own = Rig(CAMERA, CAMERA, translation_m=np.array([0.05, 0, 0]), depth_units_per_meter=5000)
    rig = own.updated(Rig(other := Intrinsics(140, 140, 80, 60)))
    assert (rig.first, rig.second, rig.translation_m[0], rig.depth_units_per_meter) == (
        other,
        CAMERA,
        0.05,
        5000,
    )


def test_a_frame_recorded_without_a_camera_has_none():
    rig = Rig(CAMERA, frames={"blind": Rig(), "fine": Rig(depth_units_per_meter=10_000)})
    assert [rig.for_frame(stem).first for stem in ("blind", "fine", "other")] == [None, CAMERA, CAMERA]


@pytest.mark.parametrize(
    ("scale", "units"), [(0.0010000000474974513, 1000), (0.00025, 4000), (5000, 5000), (1, None)]
)
def test_depth_scale_is_read_where_its_meaning_is_plain(tmp_path, scale, units):
    assert read(tmp_path, NAMED | {"depth_scale": scale}).depth_units_per_meter == units
