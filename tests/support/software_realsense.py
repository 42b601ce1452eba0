"""A camera with no hardware, inside the real RealSense SDK."""

import threading

import numpy as np
import pytest

from rgbd_edge.capture.realsense import new_context


class SoftwareCamera:
    """Both lenses are alike, with color 5 cm to the right. Frame n has red n and depth `stored`."""

    def __init__(self, modes=((64, 48, 30),), usb="3.2", meters_per_unit=0.001, color_format="rgb8"):
        self.rs = rs = pytest.importorskip("pyrealsense2")
        self.device = rs.software_device()
        for field, text in {"name": "D4", "serial_number": "77", "usb_type_descriptor": usb}.items():
            self.device.register_info(getattr(rs.camera_info, field), text)
        self.sensors = {name: self.device.add_sensor(name) for name in ("depth", "color")}
        self.sensors["depth"].add_read_only_option(rs.option.depth_units, meters_per_unit)
        self.meters_per_unit, self.stored = meters_per_unit, np.full((48, 64), 1000, np.uint16)
        pose = rs.extrinsics()
        pose.rotation, pose.translation = [1, 0, 0, 0, 1, 0, 0, 0, 1], [-0.05, 0, 0]
        for mode in reversed(modes):  # frames are sent in the first
            self.profiles = {
                "depth": self._add("depth", "z16", 2, mode),
                "color": self._add("color", color_format, 3, mode),
            }
            self.profiles["depth"].register_extrinsics_to(self.profiles["color"], pose)
        self.device.create_matcher(rs.matchers.default)
        self.stopped = threading.Event()
        self.sender = None

    def _add(self, name, pixel_format, bytes_per_pixel, mode):
        lens, stream = self.rs.intrinsics(), self.rs.video_stream()
        stream.width, stream.height, stream.fps = mode
        lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy = *mode[:2], 60, 60, 32, 24
        stream.type, stream.fmt = getattr(self.rs.stream, name), getattr(self.rs.format, pixel_format)
        stream.uid, stream.bpp, stream.intrinsics = bytes_per_pixel, bytes_per_pixel, lens
        return self.sensors[name].add_video_stream(stream, True).as_video_stream_profile()

    def send(self, number, sensors=("depth", "color")):
        images = {"depth": self.stored, "color": np.full((48, 64, 3), (number % 256, 0, 0), np.uint8)}
        for name in sensors:
            frame = self.rs.software_video_frame()  # reusing one frees its pixels twice
            frame.pixels, frame.stride, frame.bpp = images[name], *images[name].strides[:2]
            frame.profile, frame.frame_number, frame.timestamp = (
                self.profiles[name],
                number,
                number * 1000 / 30,
            )
            frame.depth_units = self.meters_per_unit
            self.sensors[name].on_video_frame(frame)

    def stream(self, sensors=lambda number: ("depth", "color")):
        def run():
            number = 0
            while not self.stopped.wait(0.01):
                if all(sensor.get_active_streams() for sensor in self.sensors.values()):
                    number += 1
                    self.send(number, sensors(number))

        self.sender = threading.Thread(target=run, daemon=True)
        self.sender.start()
        return "realsense"


@pytest.fixture
def realsense(monkeypatch):
    """Plug a SoftwareCamera in."""
    pytest.importorskip("pyrealsense2")
    context, cameras, plugged = new_context(), [], []
    context.set_devices_changed_callback(lambda event: plugged.append(event.get_new_devices()))
    monkeypatch.setattr("rgbd_edge.capture.realsense.new_context", lambda: context)

    def plug(**settings):
        cameras.append(SoftwareCamera(**settings))
        cameras[-1].device.add_to(context)
        return cameras[-1]

    yield plug
    for camera in cameras:
        camera.stopped.set()
        if camera.sender:
            camera.sender.join()
    plugged.clear()


@pytest.fixture
def realsense_recording(tmp_path):
    """Record frames 1 to `count` with the SDK's recorder."""

    def record(count=6, stored=None, sensors=("depth", "color"), **settings):
        camera, path = SoftwareCamera(**settings), tmp_path / "clip.db3"
        camera.stored = camera.stored if stored is None else stored
        recorder = camera.rs.recorder(str(path), camera.device)
        for name in sensors:
            camera.sensors[name].open(camera.profiles[name])
            camera.sensors[name].start(lambda frame: None)
        for number in range(1, count + 1):
            camera.send(number, sensors)
        for name in sensors:
            camera.sensors[name].stop()
            camera.sensors[name].close()
        del recorder
        return path

    return record
