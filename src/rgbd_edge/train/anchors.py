"""The options of `yolov2` that follow from the data: its anchors and its depth range."""

import numpy as np

from rgbd_edge.core.boxes import box_iou
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.resize import place
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset, spread
from rgbd_edge.models.yolov2_layers import STRIDE_PX

_ANCHORS = 5
_ROUNDS = 50
_SAMPLED_FRAMES = 300
_DEPTH_STEP_PX = 16
_FAR_QUANTILE = 0.99
_HEADROOM = 1.25  # for scenes a little deeper than those trained on


def fit_to_data(spec: ModelSpec, training: Dataset) -> ModelSpec:
    """Options that `spec` already has, as from a starting checkpoint, are kept."""
    if {"anchors", "depth_range_m"} <= spec.options.keys():
        return spec
    sizes_px: list[np.ndarray] = []
    depths_m = [np.empty(0)]
    sampled = spread(len(training), _SAMPLED_FRAMES)
    for count, index in enumerate([*sampled, *range(len(training))]):
        if count >= len(sampled) and sizes_px:  # only sparsely labelled data goes on, to its first object
            break
        frame, truth = (sample := training[index]).frame, sample.truth
        boxes = place(frame.size_px, spec.size_px, spec.resize).to_input(truth.boxes[~truth.ignored])
        sizes_px.extend((boxes[:, 2:] - boxes[:, :2]).clip(min=1))
        if frame.depth is not None and count < len(sampled):
            depth_m = frame.depth[::_DEPTH_STEP_PX, ::_DEPTH_STEP_PX]
            depths_m.append(depth_m[depth_m > 0])
    if not sizes_px:
        raise InputError("The train split has only ignore regions. Label some objects in it.")
    fitted: dict[str, object] = {"anchors": cluster(np.array(sizes_px, float) / STRIDE_PX).round(4).tolist()}
    if (depth_m := np.concatenate(depths_m)).size:
        fitted["depth_range_m"] = [0.0, round(float(np.quantile(depth_m, _FAR_QUANTILE)) * _HEADROOM, 3)]
    return spec.replace(options=fitted | spec.options)


def cluster(sizes: np.ndarray, count: int = _ANCHORS) -> np.ndarray:
    """k-means of widths and heights by their overlap, smallest first. It draws no random numbers."""
    sizes = sizes[sizes.prod(axis=1).argsort()]
    anchors = sizes[((np.arange(count) + 0.5) / count * len(sizes)).astype(int)]
    for _ in range(_ROUNDS):
        nearest = box_iou(*(np.pad(shapes, ((0, 0), (2, 0))) for shapes in (sizes, anchors))).argmax(axis=1)
        for index in np.unique(nearest):
            anchors[index] = sizes[nearest == index].mean(axis=0)
    return anchors[anchors.prod(axis=1).argsort()]
