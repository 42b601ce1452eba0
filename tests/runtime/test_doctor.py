import sys

import pytest
from fake_board import write_cores, write_files, write_gpu_clock, write_jetson

from rgbd_edge.runtime import doctor
from rgbd_edge.runtime.board import read_board
from rgbd_edge.runtime.doctor import Answer, Diagnosis, Finding, ask, check_clashes, check_machine

D435 = "Intel(R) RealSense(TM) Depth Camera 435"


def fixes(findings):
    return [finding.fix for finding in findings if finding.fix]


def plug(root, ids, name, speed_mbps):
    vendor, product = ids.split(":")
    fields = {
        "idVendor": vendor,
        "idProduct": product,
        "product": name,
        "speed": speed_mbps,
        "busnum": 2,
        "devnum": 13,
    }
    write_files(root / "sys/bus/usb/devices/2-1", {field: f"{value}\n" for field, value in fields.items()})
    return write_files(root, {"dev/bus/usb/002/013": "", "sys/bus/usb/devices/2-1:1.0/uevent": ""})


def site(folder, *packages, cv2=False):
    files = {f"{name.replace('-', '_')}-1.dist-info/METADATA": f"Name: {name}\n" for name in packages}
    return str(write_files(folder, files | ({"cv2/__init__.py": ""} if cv2 else {})))


@pytest.mark.parametrize(("l4t", "problems"), [("35.6.0", 1), ("36.3.0", 1), ("36.4.0", 0), ("39.2.1", 0)])
def test_jetpack_before_6_1_is_a_problem_and_low_power_a_hint(tmp_path, l4t, problems):
    findings = check_machine(read_board(write_jetson(tmp_path, l4t)))
    assert len(fixes(findings)) == problems
    assert findings[-1].state.endswith("sudo nvpmodel -m 2")


@pytest.mark.parametrize(
    ("ids", "name", "speed_mbps", "subject", "problems"),
    [
        ("8086:0b07", D435, 5000, "RealSense", 0),
        ("8086:0b07", D435, 480, "RealSense", 1),
        ("045e:02ae", "Xbox NUI Camera", 480, "Kinect v1", 0),
        ("045e:07a5", "Keyboard", 1.5, "none found", 0),
    ],
)
def test_cameras_and_their_links(tmp_path, ids, name, speed_mbps, subject, problems):
    findings = doctor.check_cameras(plug(tmp_path, ids, name, speed_mbps))
    assert ([finding.subject for finding in findings], len(fixes(findings))) == ([subject], problems)


def test_closed_devices_get_a_rule_and_a_group(tmp_path, monkeypatch):
    write_files(plug(tmp_path, "8086:0b07", f"{D435}\x1b[2J", 5000), {"dev/video0": ""})
    monkeypatch.setattr(doctor, "_may_open", lambda node: False)  # root may open anything
    findings = doctor.check_cameras(tmp_path)
    rule, group = fixes(findings)
    assert 'ATTR{idVendor}=="8086", ATTR{idProduct}=="0b07"' in rule
    assert "usermod -aG video" in group
    assert "\x1b" not in str(Diagnosis({"Cameras": findings}))


@pytest.mark.parametrize("pair", ["onnxruntime onnxruntime-gpu", "opencv-python opencv-python-headless"])
def test_twins_are_both_removed(tmp_path, pair):
    (fix,) = fixes(check_clashes([site(tmp_path, *pair.split(), "onnxruntime-extensions", cv2=True)]))
    assert fix.startswith(f"pip uninstall -y {pair},")


def test_a_wheel_that_hides_jetpacks_opencv(tmp_path):
    jetpack = site(tmp_path / "system", cv2=True)
    wheel = site(tmp_path / "env", "opencv-python-headless", "onnxruntime", cv2=True)
    assert fixes(check_clashes([wheel, jetpack])) == ["pip uninstall -y opencv-python-headless"]
    assert fixes(check_clashes([wheel, wheel])) == fixes(check_clashes([jetpack])) == []


@pytest.mark.parametrize(
    ("code", "outcome", "text"),
    [
        ("print('noise', end=''); __version__ = '1.2'", "ok", "1.2 at "),
        ("import os; os.kill(os.getpid(), 9)", "crashed", "crashed"),
        ("raise SystemExit(3)", "crashed", "status 3"),
        ("import its_own_dependency", "broken", "its_own_dependency"),
        (None, "absent", "patient"),
    ],
)
def test_a_probe_survives_its_library(tmp_path, monkeypatch, code, outcome, text):
    monkeypatch.syspath_prepend(write_files(tmp_path, {"patient.py": code} if code else {}))
    answer = ask(doctor.library_version, "patient")
    assert answer.outcome == outcome
    assert text in answer.text


def test_a_hanging_library_is_given_up(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write_files(tmp_path, {"patient.py": "import time; time.sleep(99)"}))
    assert ask(doctor.library_version, "patient", timeout_s=0.3).text.endswith("no answer in 0.3 s.")


def test_a_jetson_is_sent_to_jetpacks_libraries(tmp_path, monkeypatch):
    answers = {
        "cv2": Answer("ok", "4.5.4 at /usr"),
        "tensorrt": Answer("absent", ""),
        "onnx": Answer("absent", ""),
    }
    monkeypatch.setattr(doctor, "ask", lambda _, module: answers.get(module, Answer("ok", "9.0.0 at /usr")))
    opencv, onnx, tensorrt = fixes(doctor.check_libraries(read_board(write_jetson(tmp_path))))
    assert "JetPack's OpenCV" in opencv
    assert onnx == "pip install -c constraints/jetpack6.txt onnx"
    assert "--system-site-packages" in tensorrt


def test_no_tensorrt_is_a_problem_only_on_a_jetson(tmp_path, monkeypatch):
    answers = {
        doctor.backend_names: Answer("ok", "tensorrt torch-cuda"),
        doctor.try_backend: Answer("refused", "Remedy."),
    }
    monkeypatch.setattr(doctor, "ask", lambda question, *_: answers[question])
    assert fixes(doctor.check_backends(read_board(tmp_path))) == []
    assert fixes(doctor.check_backends(read_board(write_jetson(tmp_path)))) == ["Remedy."]


def test_cores_that_are_off_explain_an_onnx_runtime_that_aborts(tmp_path, monkeypatch):
    board = read_board(write_cores(write_jetson(tmp_path), 12, on=8))
    assert Finding("Cores", "8 of 12 are on") in check_machine(board)
    aborted = {"onnxruntime": Answer("crashed", "status -6")}
    monkeypatch.setattr(doctor, "ask", lambda _, module: aborted.get(module, Answer("ok", "99.0.0 at /usr")))
    (fix,) = fixes(doctor.check_libraries(board))
    assert "cores off" in fix and ("==1.18.1" if sys.version_info < (3, 11) else "--upgrade") in fix


@pytest.mark.parametrize(
    ("lowest", "state"), [(306, "306 to 1020 MHz, now 408. For"), (1020, "fixed at 1020 MHz")]
)
def test_a_clock_that_may_sink_gets_a_hint(tmp_path, lowest, state):
    (finding,) = doctor.check_gpu(
        read_board(write_jetson(tmp_path)), write_gpu_clock(tmp_path, 408, lowest, 1020)
    )
    assert finding.state.startswith(state) and not finding.fix
    assert ("jetson_clocks" in finding.state) == (lowest == 306)


def test_a_user_outside_the_group_render_is_told(tmp_path, monkeypatch):
    root = write_files(write_jetson(tmp_path), {"dev/nvmap": "", "dev/dri/renderD128": ""})
    assert fixes(doctor.check_gpu(read_board(root), root)) == []
    monkeypatch.setattr(doctor, "_may_open", lambda node, writing: not writing)  # root may open anything
    (finding,) = doctor.check_gpu(read_board(root), root)
    assert finding.state.endswith("open /dev/dri/renderD128") and "usermod -aG render $USER" in finding.fix
