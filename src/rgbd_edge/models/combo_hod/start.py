"""Training `combo-hod`: the window and pyramid from the labelled boxes, then an SVM a sensor and class."""

import logging
from collections.abc import Sequence
from typing import get_args

import msgspec
import numpy as np
import torch
from torch import Tensor

from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError, require_choice
from rgbd_edge.core.resize import frame_inputs, place
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.core.system import import_sdk
from rgbd_edge.datasets.dataset import Dataset, sensors_in, spread
from rgbd_edge.models.architecture import Start
from rgbd_edge.models.combo_hod import Adaptation
from rgbd_edge.models.combo_hod.network import ComboHod, Options
from rgbd_edge.models.combo_hod.svm import Classifier, View, mine, mixed, plain, pool, view_for_class

logger = logging.getLogger(__name__)

MAX_FRAMES = 500  # evenly spaced; their descriptors stay in memory, at a few MB a frame
_OBJECT_AREA_CELLS = 36
_LEVELS_PER_OCTAVE, _MAX_SCALES = 4, 16
_ASPECT_STEP = 1.5
_SMALLEST_PX = 16.0
_NMS_IOU = 0.3  # neighboring windows fire together, and none moves its box onto the object
Described = list[tuple[Tensor, Truth]]


def start(asked: Start, adapt_from: Dataset | None = None, adaptation: Adaptation | None = None) -> ComboHod:
    """The solved network. The color images of `adapt_from` help the depth classifiers."""
    import_sdk("sklearn", "combo-hod", 'In the rgbd-edge checkout, run: pip install ".[train]"')
    require_choice("adaptation", adaptation, get_args(Adaptation))
    if adaptation and adapt_from is None:
        raise InputError("`adaptation` needs color images. Name their dataset with `adapt_from`.")
    if adapt_from is not None and not asked.spec.uses_depth:
        raise InputError("`adapt_from` helps the depth classifier, and `inputs` color has none.")
    training = asked.training
    network = untrained(training, asked.spec)
    source = None
    if adapt_from is not None:
        if absent := [label for label in training.labels if label not in adapt_from.labels]:
            raise InputError(f"`adapt_from` has no class {', '.join(absent)}. Classes are matched by name.")
        source = describe(network, adapt_from, "color")
    rng, errors = np.random.default_rng(asked.seed), {}
    for sensor in network.svms:
        logger.info("Describing the %s of up to %d frames.", sensor, min(len(training), MAX_FRAMES))
        described = describe(network, training, sensor)
        classifiers: list[Classifier | None] = []
        for class_id, label in enumerate(training.labels):
            views = views_of(network, described, class_id)
            if not any((truth.class_ids == class_id).any() for _, truth in described):
                logger.warning("No %s frame shows a %s, so that sensor will never find one.", sensor, label)
                classifiers.append(None)
                continue
            _require_objects(views, f"The {sensor} of the train split", label)
            samples = mine(views, rng, asked.mirror)
            if sensor == "color" or source is None or adapt_from is None:
                classifier = plain(views, samples)
            else:
                color_views = views_of(network, source, adapt_from.labels.index(label))
                _require_objects(color_views, "The color of `adapt_from`", label)
                color = mine(color_views, rng, asked.mirror)
                if adaptation == "pooled":
                    classifier = plain(views, pool(samples, color))
                else:
                    classifier = mixed(views, samples, color.fit())
                    logger.info("%s: color's share of the depth classifier is %.1f.", label, classifier.beta)
            logger.info("%s in %s: %.0f%% of held-out windows missed.", label, sensor, 100 * classifier.error)
            classifiers.append(classifier)
        if not any(classifiers):
            raise InputError(f"No frame of the train split has both {sensor} and a labelled object.")
        install(network, sensor, classifiers)
        errors[sensor] = np.array([each.error if each else 1.0 for each in classifiers]) + 0.01
    if len(errors) == 2:
        network.color_share.copy_(torch.from_numpy(errors["depth"] / (errors["color"] + errors["depth"])))
    return network


def untrained(training: Dataset, spec: ModelSpec) -> ComboHod:
    """A network whose window has the median shape of the objects, and whose levels cover their sizes."""
    boxes = []
    for index in spread(len(training), MAX_FRAMES):
        sample = training[index]
        placement = place(sample.frame.size_px, spec.size_px, spec.resize)
        boxes.append(placement.to_input(sample.truth.boxes[~sample.truth.ignored]))
    corners = np.concatenate(boxes)
    if not len(corners):
        raise InputError("The train split has no labelled object. Label some of its frames.")
    widths, heights = np.maximum(corners[:, 2:] - corners[:, :2], 1).T
    slim, aspect, wide = np.percentile(widths / heights, [10, 50, 90]).clip(1 / 6, 6)
    aspects = [aspect / _ASPECT_STEP] * int(aspect / slim > 1.25) + [aspect]
    aspects += [aspect * _ASPECT_STEP] * int(wide / aspect > 1.25)
    least, most = (np.percentile(np.sqrt(widths * heights), [2, 98]) * (0.9, 1.1)).clip(min=_SMALLEST_PX)
    count = min(_MAX_SCALES, 1 + int(np.ceil(np.log2(most / least) * _LEVELS_PER_OCTAVE)))
    options = Options(
        cell_px=int(np.clip(least / _OBJECT_AREA_CELLS**0.5, 4, 8)),
        object_cells=(
            round((_OBJECT_AREA_CELLS * aspect) ** 0.5),
            round((_OBJECT_AREA_CELLS / aspect) ** 0.5),
        ),
        boxes_px=tuple(
            (round(float(side * shape**0.5), 1), round(float(side / shape**0.5), 1))
            for side in np.geomspace(least, most, count)
            for shape in aspects
        ),
    )
    return ComboHod(spec.replace(options=msgspec.structs.asdict(options), nms_iou=_NMS_IOU)).eval()


@torch.no_grad()
def describe(network: ComboHod, dataset: Dataset, sensor: str) -> Described:
    """The blocks and the labels, in input pixels, of the frames that have this sensor."""
    described = []
    for index in spread(len(dataset), MAX_FRAMES):
        sample = dataset[index]
        if sensor in sensors_in(sample.frame):
            inputs, placement = frame_inputs(sample.frame, network.spec.replace(inputs=sensor))
            blocks = network.describe(sensor, torch.from_numpy(inputs[sensor]).float())
            truth = Truth(
                placement.to_input(sample.truth.boxes), sample.truth.class_ids, sample.truth.ignored
            )
            described.append((blocks.half(), truth))
    return described


def views_of(network: ComboHod, described: Described, class_id: int) -> list[View]:
    return [view_for_class(network.pyramid, blocks, truth, class_id) for blocks, truth in described]


@torch.no_grad()
def install(network: ComboHod, sensor: str, classifiers: Sequence[Classifier | None]) -> None:
    """One classifier for each class. None makes a class that is never found."""
    weights, biases = network.svms[sensor].parameters()
    for row, classifier in enumerate(classifiers):
        weights[row] = torch.from_numpy(classifier.svm[:-1]).view_as(weights[row]) if classifier else 0
        biases[row] = classifier.svm[-1] if classifier else -20


def _require_objects(views: list[View], what: str, label: str) -> None:
    if (count := sum(bool(len(view.positives) and len(view.negatives)) for view in views)) < 2:
        raise InputError(
            f"{what} shows a {label} and some background in {count} frames, and combo-hod needs 2. "
            f"Label more frames, or raise `size_px` if objects are under {_SMALLEST_PX:g} px in the input."
        )
