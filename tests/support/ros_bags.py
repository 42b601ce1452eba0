"""Small ROS messages and bags, written by rosbags."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

COLOR, DEPTH = "/cam/color/image_raw", "/cam/depth/image_rect_raw"


class Messages:
    def __init__(self, ros1=False):
        self.ros1 = ros1
        self.store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
        if ros1:
            tf = get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
            self.store.register(tf)

    def new(self, name, *values, **fields):
        return self.store.types[name.replace("/", "/msg/")](*values, **fields)

    def header(self, time_s=0, frame="color"):
        stamp = self.new("builtin_interfaces/Time", int(time_s), round(time_s % 1 * 1e9))
        return self.new("std_msgs/Header", *[0] * self.ros1, stamp, frame)

    def image(self, pixels, encoding, time_s=0, frame="color", padding=0):
        rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
        layout = *pixels.shape[:2], encoding, pixels.dtype.byteorder == ">", rows.shape[1]
        return self.new("sensor_msgs/Image", self.header(time_s, frame), *layout, rows.ravel())

    def compressed(self, data, form):
        return self.new("sensor_msgs/CompressedImage", self.header(), form, np.frombuffer(data, np.uint8))

    def info(self, distortion=(0, 0, 0, 0, 0), model="plumb_bob"):
        k = np.array([[60.0, 0, 32], [0, 60, 24], [0, 0, 1]])
        matrices = np.array(distortion, float), k.ravel(), np.eye(3).ravel(), np.c_[k, [0, 0, 0]].ravel()
        roi = self.new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        return self.new("sensor_msgs/CameraInfo", self.header(), 48, 64, model, *matrices, 0, 0, roi)

    def link(self, parent, child, x_m=0.0, turn=(0.0, 0.0, 0.0, 1.0)):
        pose = self.new("geometry_msgs/Vector3", x_m, 0.0, 0.0), self.new("geometry_msgs/Quaternion", *turn)
        transform = self.new("geometry_msgs/Transform", *pose)
        stamped = self.new("geometry_msgs/TransformStamped", self.header(0, parent), child, transform)
        return self.new("tf2_msgs/TFMessage", [stamped])


def write_bag(path, color_s=(1, 1.1, 1.2, 1.3), depth_s=None, depth_frame="color", links=(), mcap=False):
    """Red frames of a wall at 3 m, with a post at 1 m in columns 30 to 39. A .bag is ROS 1."""
    make = Messages(ros1=path.suffix == ".bag")
    red_bgr, depth_mm = np.full((48, 64, 3), (0, 0, 255), np.uint8), np.full((48, 64), 3000, np.uint16)
    depth_mm[:, 30:40] = 1000
    rows = [(0, f"/cam/{sensor}/camera_info", make.info()) for sensor in ("color", "depth")]
    rows += [(0, topic, make.link(*link)) for topic, *link in links]
    rows += [(at, COLOR, make.image(red_bgr, "bgr8", at)) for at in color_s]
    rows += [(at + 0.15, DEPTH, make.image(depth_mm, "16UC1", at, depth_frame)) for at in depth_s or color_s]
    return write_messages(path, make, rows, mcap)


def write_messages(path, make, rows, mcap=False):
    """Each row is (seconds, topic, message)."""
    if make.ros1:
        writer, serialize = rosbag1.Writer(path), make.store.serialize_ros1
    else:
        storage = rosbag2.StoragePlugin.MCAP if mcap else rosbag2.StoragePlugin.SQLITE3
        writer, serialize = rosbag2.Writer(path, version=9, storage_plugin=storage), make.store.serialize_cdr
    with writer:
        kinds = {topic: message.__msgtype__ for _, topic, message in rows}
        topics = {
            topic: writer.add_connection(topic, kind, typestore=make.store) for topic, kind in kinds.items()
        }
        for at, topic, message in sorted(rows, key=lambda row: row[0]):
            writer.write(topics[topic], round((100 + at) * 1e9), serialize(message, kinds[topic]))
    return path
