import sys

from fake_board import write_files

from rgbd_edge.capture.listing import list_cameras


def test_cameras_are_listed_with_no_sdk(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyrealsense2", None)
    assert list_cameras(tmp_path)[0].startswith("No camera found")
    for port, ids in enumerate(["8086 0b07 RealSense\x1b[2J", "045e 02ae NUI", "045e 02ae NUI"]):
        fields = dict(zip(("idVendor", "idProduct", "product"), ids.split(), strict=True), speed="480")
        write_files(tmp_path / f"sys/bus/usb/devices/2-{port}", fields)
    lines = list_cameras(write_files(tmp_path, {"dev/video0": ""}))
    assert [line.split()[0] for line in lines] == ["realsense", "kinect-v1:0", "kinect-v1:1", "/dev/video0"]
    assert ["USB 3" in line for line in lines] == [True, False, False, False]
    assert all(line.isprintable() for line in lines)
