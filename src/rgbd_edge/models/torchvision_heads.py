"""torchvision's single-stage detectors, cut off before their own selection of boxes."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.spec import COCO_GAPS, UNUSED_LABEL, ModelSpec
from rgbd_edge.models.network import Network

_SINGLE_STAGE = ("SSD", "FCOS", "RetinaNet")
_STEP_PX = 32


def _kind(module: nn.Module) -> str | None:
    """Told by name, as importing torchvision takes a second. A subclass with its own forward is not one."""
    owner = next(one for one in type(module).__mro__ if "forward" in vars(one))
    return owner.__name__ if owner.__module__.startswith("torchvision.models.detection") else None


def is_torchvision(module: nn.Module) -> bool:
    if _kind(module) not in (None, *_SINGLE_STAGE):
        raise ModelError(
            f"{type(module).__name__} has two stages, whose shapes depend on the picture. "
            "Of torchvision's detectors, SSD, SSDLite, FCOS and RetinaNet can be exported."
        )
    return _kind(module) is not None


def torchvision_settings(model: Any) -> dict[str, Any]:
    """The fields of a spec that the model states. Without a fixed size, it is sized for a 4:3 frame."""
    transform = model.transform
    height = min(transform.min_size[-1], transform.max_size * 3 // 4)
    sides = tuple(max(1, round(side / _STEP_PX)) * _STEP_PX for side in (height * 4 / 3, height))
    return {
        "size_px": tuple(transform.fixed_size or sides),
        "resize": "stretch" if transform.fixed_size else "letterbox",
        "pad_value": round(255 * sum(transform.image_mean) / 3),  # it pads with 0 after normalizing
        "nms_iou": model.nms_thresh,
    }


class TorchvisionDetector(nn.Module):
    """Every anchor's box and scores, as a user's module gives them."""

    def __init__(self, model: Any, spec: ModelSpec) -> None:
        super().__init__()
        from torchvision.models.detection.image_list import ImageList

        self.torchvision_model, self._kind, self.training = model, _kind(model), False
        (width, height), transform = spec.size_px, model.transform
        if width % transform.size_divisible or height % transform.size_divisible:
            raise InputError(f"`size_px` needs sides that are multiples of {transform.size_divisible}.")
        self._mean, self._std = (
            255 * torch.tensor(one).reshape(-1, 1, 1) for one in (transform.image_mean, transform.image_std)
        )
        self._limits_px = torch.tensor([width, height] * 2, dtype=torch.float32)
        with torch.no_grad():
            features = self._features(blank := torch.zeros(1, 3, height, width))
            (self._anchors,) = model.anchor_generator(ImageList(blank, [(height, width)]), features)
            classes = model.head(features)["cls_logits"].shape[2]
        self.columns = torch.tensor(_columns(spec.labels, classes))
        self.used = torch.tensor([label != UNUSED_LABEL for label in spec.labels])
        if self._kind == "SSD":  # its first class is the background
            self.used &= self.columns > 0

    def forward(self, color: Tensor) -> tuple[Tensor, Tensor]:
        model = self.torchvision_model
        head = model.head(self._features((color.float().permute(0, 3, 1, 2) - self._mean) / self._std))
        logits, offsets = head["cls_logits"], head["bbox_regression"][0]
        scores = logits.softmax(dim=2) if self._kind == "SSD" else logits.sigmoid()
        if self._kind == "FCOS":
            scores = (scores * head["bbox_ctrness"].sigmoid()).sqrt()
        decode = model.box_coder.decode if self._kind == "FCOS" else model.box_coder.decode_single
        boxes = decode(offsets, self._anchors).clamp(min=0).minimum(self._limits_px)
        return boxes[None], scores.index_select(2, self.columns) * self.used.float()

    def _features(self, images: Tensor) -> list[Tensor]:
        features = self.torchvision_model.backbone(images)
        return [features] if isinstance(features, Tensor) else list(features.values())


class TorchvisionOriginal(Network):
    """The model's own forward, from picture to boxes, set to let its best K candidates through."""

    def __init__(self, detector: TorchvisionDetector, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.model = model = deepcopy(detector.torchvision_model).eval()
        model.transform.fixed_size = spec.size_px
        model.score_thresh, model.nms_thresh = 0.0, 1.0
        model.topk_candidates = model.detections_per_img = spec.max_candidates
        kept = detector.columns[detector.used].tolist()
        self._ids = dict(zip(kept, detector.used.nonzero()[:, 0].tolist(), strict=True))

    def forward(self, color: Tensor | None = None, depth: Tensor | None = None) -> tuple[Tensor, ...]:
        assert color is not None
        (found,) = self.model([color[0].permute(2, 0, 1) / 255])
        ids = torch.tensor(
            [self._ids.get(label, -1) for label in found["labels"].tolist()], dtype=torch.int32
        )
        return tuple(values[ids >= 0][None] for values in (found["boxes"], found["scores"], ids))


def _columns(labels: Sequence[str], classes: int) -> list[int]:
    """Which of the model's classes each label names."""
    if (len(labels), classes) == (80, 91):
        return [column for column in range(classes) if column not in COCO_GAPS]
    if len(labels) not in (classes, classes - 1):
        raise InputError(
            f"The model has {classes} classes, and `labels` names {len(labels)}. Name them all, or all but "
            "the first if that is the background."
        )
    return list(range(classes - len(labels), classes))
