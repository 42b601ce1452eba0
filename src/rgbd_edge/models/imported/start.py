"""What `imported` starts from: its parent's weights, with the classes that both have."""

import logging

import torch

from rgbd_edge.core.detections import plain_label
from rgbd_edge.models.architecture import Start, transfer_weights
from rgbd_edge.models.compact.start import begin_depth_stream
from rgbd_edge.models.imported.network import Imported

_logger = logging.getLogger(__name__)

# What other well-known datasets call COCO's classes.
_COCO_NAMES = {
    "aeroplane": "airplane",
    "fridge": "refrigerator",
    "motorbike": "motorcycle",
    "pedestrian": "person",
    "sofa": "couch",
    "table": "diningtable",
    "television": "tv",
    "tvmonitor": "tv",
}


@torch.no_grad()
def start(asked: Start) -> Imported:
    network, source = Imported(asked.spec), asked.source
    if not isinstance(source, Imported):  # a run that resumes
        return network
    begin_depth_stream(network.depth_stages, network.spec, asked)
    labels, known = network.spec.labels, source.spec.labels
    # The mean class already tells objects from background, and suits the scale of the features.
    for old, new in zip(source.head.classes.parameters(), network.head.classes.parameters(), strict=True):
        new.unflatten(0, (-1, len(labels))).copy_(old.unflatten(0, (-1, len(known))).mean(1, keepdim=True))
    by_name = {_common_name(label): label for label in known} | {label: label for label in known}
    parents = [by_name.get(label) or by_name.get(_common_name(label)) for label in labels]
    transfer_weights(
        source, network, [parent or label for parent, label in zip(parents, labels, strict=True)]
    )
    kept = [a if a == b else f"{a} (from {b})" for a, b in zip(labels, parents, strict=True) if b]
    _logger.info("%d of %d classes carry over: %s.", len(kept), len(labels), ", ".join(kept) or "all are new")
    return network


def _common_name(label: str) -> str:
    return _COCO_NAMES.get(plain_label(label), plain_label(label))
