"""Azure Kinect recordings with k4arecorder's tracks and tags: a red wall at 1.5 m, plus 1 cm a frame."""

import json
from fractions import Fraction

import av
import cv2
import numpy as np


def factory_calibration(model="BrownConrady"):
    """The color camera is 32 mm to the right of the depth camera."""

    def camera(location, fx, fy, x_m):
        return {
            "Location": f"CALIBRATION_CameraLocation{location}",
            "Intrinsics": {
                "ModelType": f"CALIBRATION_LensDistortionModel{model}",
                "ModelParameters": [0.5, 0.5, fx, fy] + [0] * 10,
            },
            "Rt": {"Rotation": np.eye(3).ravel().tolist(), "Translation": [x_m, 0, 0]},
        }

    cameras = [camera("D0", 0.5, 0.5, 0), camera("PV0", 0.46875, 0.625, -0.032)]
    return json.dumps({"CalibrationInformation": {"Cameras": cameras}}).encode() + b"\0"


def write_mkv(path, color=range(4), depth=range(4), damaged=(), calibrated=True):
    """`color` and `depth` are the frame numbers that each track has."""
    with av.open(str(path), "w") as file:
        tracks = {}
        for title, numbers, codec, pixels, size, mode in (
            ("COLOR", color, "mjpeg", "yuvj420p", (1280, 720), "MJPG_720P"),
            ("DEPTH", depth, "ffv1", "gray16le", (320, 288), "NFOV_2X2BINNED"),
        ):
            if numbers:
                track = tracks[title] = file.add_stream(codec, rate=30)
                track.pix_fmt, (track.width, track.height) = pixels, size
                track.metadata.update({"title": title, f"K4A_{title}_MODE": mode})
        if calibrated:
            file.add_attachment("calibration.json", "application/octet-stream", factory_calibration())
        jpeg = cv2.imencode(".jpg", np.full((720, 1280, 3), (0, 0, 255), np.uint8))[1].tobytes()
        for number in sorted({*color, *depth}):
            if number in color:
                packet = av.Packet(b"broken" if number in damaged else jpeg)
                packet.stream, packet.time_base = tracks["COLOR"], Fraction(1, 30)
                packet.pts = packet.dts = number
                file.mux(packet)
            if number in depth:
                image = av.VideoFrame.from_ndarray(np.full((288, 320), 1500 + 10 * number, "u2"), "gray16le")
                image.pts = number
                file.mux(tracks["DEPTH"].encode(image))
    return path
