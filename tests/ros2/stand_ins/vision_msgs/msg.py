"""PyPI has no vision_msgs, so an array goes over the real wire as a PoseArray of its boxes' centers.

tests/runtime/outputs/test_ros2.py checks the fields of the real message.
"""

from types import SimpleNamespace

from geometry_msgs.msg import PoseArray

ObjectHypothesis = ObjectHypothesisWithPose = BoundingBox3D = Detection3D = SimpleNamespace


def _init(self, header=None, detections=()):
    PoseArray.__init__(self, header=header, poses=[one.bbox.center for one in detections])


# The generated C code checks the name of the class.
Detection3DArray = type("PoseArray", (PoseArray,), {"__init__": _init, "__module__": PoseArray.__module__})
