"""A camera's driver on the real rclpy. As a program, it takes WIDTH HEIGHT QUEUE RELIABLE."""

import sys
import threading
import time
from array import array
from itertools import count

import numpy as np
import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image

RELIABLE = QoSProfile(depth=10)
BEST_EFFORT = QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
START_S = 1_700_000_000


def number_of(frame):
    return round((frame.timestamp_s - START_S) * 30)


class Driver:
    """Red frames of a wall at 3 m, with a post at 1 m in columns 30 to 39, stamped by their number."""

    def __init__(self):
        self.context = rclpy.Context()
        self.context.init(args=[])
        self.node = rclpy.create_node("driver", context=self.context)
        self.topics, self.silent, self.number = {}, set(), 0
        self._stopped = threading.Event()
        self._sender = threading.Thread(target=self._send_until_stopped, daemon=True)

    def add(self, topic, message, qos=RELIABLE):
        publisher = self.node.create_publisher(type(message), topic, qos)
        if qos is LATCHED:
            publisher.publish(message)
        else:
            self.topics[topic] = publisher, message

    def add_camera(self, name="/cam", size_px=(64, 48), depth_frame="color", qos=RELIABLE, info_qos=RELIABLE):
        width, height = size_px
        depth_mm = np.full((height, width), 3000, np.uint16)
        depth_mm[:, 30:40] = 1000
        red_bgr = np.full((height, width, 3), (0, 0, 255), np.uint8)
        self.add_image(f"{name}/color/image_raw", red_bgr, "bgr8", "color", qos)
        self.add_image(f"{name}/depth/image_rect_raw", depth_mm, "16UC1", depth_frame, qos)
        matrix = np.array([[width * 60 / 64, 0, width / 2], [0, width * 60 / 64, height / 2], [0, 0, 1]])
        for sensor in ("color", "depth"):
            info = CameraInfo(
                width=width, height=height, k=matrix.ravel(), p=np.c_[matrix, [0, 0, 0]].ravel()
            )
            self.add(f"{name}/{sensor}/camera_info", info, info_qos)
        return self

    def add_image(self, topic, pixels, encoding, frame_id, qos=RELIABLE):
        (height, width), data = pixels.shape[:2], array("B", pixels.tobytes())
        image = Image(height=height, width=width, encoding=encoding, step=pixels.strides[0], data=data)
        image.header.frame_id = frame_id
        self.add(topic, image, qos)

    def send(self):
        self.number += 1
        for topic, (publisher, message) in list(self.topics.items()):
            stamp = message.header.stamp
            stamp.sec, stamp.nanosec = divmod(START_S * 10**9 + self.number * 10**9 // 30, 10**9)
            if topic not in self.silent:
                publisher.publish(message)

    def start(self):
        self._sender.start()
        return self

    def _send_until_stopped(self):
        while not self._stopped.wait(1 / 30):
            self.send()

    def stop(self):
        self._stopped.set()
        if self._sender.is_alive():
            self._sender.join()

    def close(self):
        self.stop()
        self.context.try_shutdown()


if __name__ == "__main__":
    *size_px, queue, reliable = map(int, sys.argv[1:])
    driver = Driver().add_camera(size_px=size_px, qos=QoSProfile(depth=queue) if reliable else BEST_EFFORT)
    due_s = time.monotonic()
    for _ in count():
        driver.send()
        due_s = max(due_s + 1 / 30, time.monotonic() + 1 / 60)  # a camera does not catch up in a burst
        time.sleep(max(0, due_s - time.monotonic()))
