"""Hugging Face detectors of the DETR family, as networks that follow the graph contract."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from rgbd_edge.core.backend import OUTPUT_NAMES, Tensors
from rgbd_edge.core.errors import InputError, ModelError, brief
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import UNUSED_LABEL, ModelSpec
from rgbd_edge.core.system import import_sdk
from rgbd_edge.export.importers.base import ImportedModel, ImportOptions, compare_with_original
from rgbd_edge.export.tracing import trace_foreign
from rgbd_edge.models.network import Network, top_candidates

_CAMERA_FRAME = np.zeros((480, 640, 3), np.uint8)  # sets the shape for a model that follows its input's
_BILINEAR = 2  # as Pillow numbers filters


def open_hugging_face(folder: Path, options: ImportOptions) -> ImportedModel:
    options.refuse_all_but("size_px", model=folder)
    network = HuggingFaceDetector(folder, options.size_px)
    compare = partial(compare_with_original, network.detect, name="transformers")
    return ImportedModel(network.spec, partial(trace_foreign, network), compare)


class HuggingFaceDetector(Network):
    """`forward` is our wrapping of the model in `folder`. `detect` is the original, to check it against."""

    def __init__(self, folder: Path, size_px: tuple[int, int] | None = None) -> None:
        model, processor = _load(folder)
        config = model.config
        if size_px is None:
            rows, columns = processor(_CAMERA_FRAME, do_pad=False, return_tensors="pt").pixel_values.shape[2:]
            size_px = columns - columns % 2, rows - rows % 2
        if size_px[0] % 2 or size_px[1] % 2:
            raise InputError(f"`size_px` needs an even width and height, not {size_px[0]}x{size_px[1]}.")
        if sorted(config.id2label) != list(range(config.num_labels)):
            raise ModelError(f"id2label in {folder / 'config.json'} must count from 0, with no gaps.")
        labels = tuple(str(config.id2label[index]) for index in range(config.num_labels))
        super().__init__(
            ModelSpec(
                architecture=config.model_type,
                labels=labels,
                inputs="color",
                size_px=size_px,
                resize="stretch",
                nms_iou=None,
            )
        )
        self.model, self._processor = model, processor
        normalizes = processor.do_normalize
        mean, std = (processor.image_mean, processor.image_std) if normalizes else (0.0, 1.0)
        scale = processor.rescale_factor if processor.do_rescale else 1.0
        self.gain = torch.tensor(scale / np.array(std), dtype=torch.float32).reshape(-1, 1, 1)
        self.shift = torch.tensor(np.divide(mean, std), dtype=torch.float32).reshape(-1, 1, 1)
        self.used = torch.tensor([label != UNUSED_LABEL for label in labels], dtype=torch.float32)
        self.eval()
        try:
            with torch.inference_mode():
                scores = self(torch.zeros(1, size_px[1], size_px[0], 3, dtype=torch.uint8))[1]
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise ModelError(
                f"The {config.model_type} model in {folder} does not detect in one {size_px[0]}x{size_px[1]} "
                f"image ({brief(error)}). Leave `size_px` out, or give multiples of 32."
            ) from error
        self.spec = self.spec.replace(max_candidates=scores.shape[1])

    def forward(self, color: Tensor | None = None, depth: Tensor | None = None) -> tuple[Tensor, ...]:
        assert color is not None
        found = self.model(pixel_values=color.float().permute(0, 3, 1, 2) * self.gain - self.shift)
        centers, sides = found.pred_boxes.split(2, dim=2)
        corners = torch.cat([centers - sides / 2, centers + sides / 2], dim=2)
        boxes, logits = corners * corners.new_tensor(self.spec.size_px * 2), found.logits
        _, queries, classes = logits.shape
        if classes == len(self.spec.labels):
            return top_candidates(boxes, logits.sigmoid() * self.used, queries)
        # The extra class is "no object", and each query names only its likeliest class.
        scores, class_ids = logits.softmax(dim=2)[..., :-1].max(dim=2)
        scores, order = (scores * self.used[class_ids]).topk(queries)
        return boxes.gather(1, order[..., None].expand(-1, -1, 4)), scores, class_ids.gather(1, order).int()

    @torch.inference_mode()
    def detect(self, frame: Frame) -> Tensors:
        """All candidates in frame pixels, by the library's own processing before and after the model."""
        size = dict(zip(("width", "height"), self.spec.size_px, strict=True))
        inputs = self._processor(
            frame.color,
            do_resize=True,
            size=size,
            resample=_BILINEAR,
            do_pad=False,
            input_data_format="channels_last",
            return_tensors="pt",
        )
        (found,) = self._processor.post_process_object_detection(
            self.model(**inputs), threshold=-1.0, target_sizes=[frame.size_px[::-1]]
        )
        used = self.used[found["labels"]] > 0
        columns = (found[name][used].numpy()[None] for name in ("boxes", "scores", "labels"))
        return dict(zip(OUTPUT_NAMES, columns, strict=True))


def _load(folder: Path) -> tuple[Any, Any]:
    for needed in "config.json", "preprocessor_config.json", "*.safetensors":
        if not any(folder.glob(needed)):
            raise ModelError(
                f"{folder} has no {needed}. Call save_pretrained on both the model and its image processor. "
                "Pickled weights (.bin) are never read."
            )
    library = import_sdk(
        "transformers", "A Hugging Face model", 'In the rgbd-edge checkout, run: pip install ".[huggingface]"'
    )
    # Its assertions on tensor values, as in D-FINE, have no ONNX form.
    os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    safe = {"local_files_only": True, "trust_remote_code": False}
    try:
        model, report = library.AutoModelForObjectDetection.from_pretrained(
            folder,
            config=_config(library, folder),
            use_safetensors=True,
            dtype=torch.float32,
            attn_implementation="eager",
            output_loading_info=True,
            **safe,
        )
        processor = library.AutoImageProcessor.from_pretrained(folder, **safe)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise ModelError(
            f"{folder} is not an object detector that transformers {library.__version__} can load "
            f"({brief(error)}). Code that comes with a model is never run."
        ) from error
    if missing := sorted(report["missing_keys"]):  # the library would fill them with random numbers
        raise ModelError(
            f"{folder} lacks {len(missing)} of a detector's weights, such as {missing[0]}. "
            "Give a model that was trained for object detection."
        )
    return model, processor


def _config(library: Any, folder: Path) -> Any:
    """Older files name their backbone. The library would look that name up on the Hub, even for a folder."""
    values = library.PreTrainedConfig.get_config_dict(folder, local_files_only=True)[0]
    if values.get("model_type") not in library.CONFIG_MAPPING:
        raise ValueError(f"its model_type {values.get('model_type')!r} is unknown")
    if values.get("backbone") and not values.get("backbone_config"):
        if not values.get("use_timm_backbone", True):
            raise ModelError(
                f"{folder} leaves its backbone, {values['backbone']}, to be looked up online. "
                "Load it in transformers 5 and call save_pretrained, which writes the backbone out."
            )
        if arguments := values.pop("backbone_kwargs", None):
            values["backbone_config"] = {
                "model_type": "timm_backbone",
                "backbone": values.pop("backbone"),
                **arguments,
            }
    return library.CONFIG_MAPPING[values["model_type"]].from_dict(values)
