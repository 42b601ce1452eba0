"""A file from elsewhere, run as it is on frames. Our graph is held to this."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto
from onnx.helper import make_tensor_value_info, tensor_dtype_to_np_dtype

from rgbd_edge.core.backend import OUTPUT_NAMES, Tensors
from rgbd_edge.core.errors import ModelError, brief
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.onnx_file import IR_VERSION, OPSET
from rgbd_edge.core.onnx_session import ERRORS, open_session
from rgbd_edge.core.spec import COCO_GAPS, UNUSED_LABEL, ModelSpec
from rgbd_edge.export.graph import GraphBuilder, GraphIndex
from rgbd_edge.export.importers.foreign.decoding import Head, add_decoding, column_widths, find_head, grid
from rgbd_edge.export.importers.foreign.description import Description, Output, families
from rgbd_edge.export.importers.foreign.feeding import ImageInput, feed

PREFIX = "file/"  # of the file's own names, in our graph
_END_TO_END = Output(columns=("box", "score", "class"), box="corners", nms_iou=None)
_LEAST_REACH_PX = 8  # shares of the input and undecoded offsets stay below this


def importable() -> str:
    return (
        f"Name its `family` ({', '.join(families())}), or give a file that describes it as `family`. "
        "Files from Ultralytics and YOLOv5, and those that follow our graph contract, need neither."
    )


class Original:
    """The file's own graph, between NumPy code that feeds it and the nodes that decode its outputs.

    Attributes:
        description: With what the file's outputs have added to it.
        own_size_px: The size that the file was written for. `spec` has the one that it runs at.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        path: Path,
        inputs: list[ImageInput],
        description: Description,
        labels: tuple[str, ...],
        size_px: tuple[int, int],
        own_size_px: tuple[int, int],
        had_nms: bool = False,
    ) -> None:
        self.path, self.inputs, self.own_size_px = path, inputs, own_size_px
        self._session = open_session(model.SerializeToString(), path)
        self._types = {
            x.name: tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type) for x in model.graph.input
        }
        self._size_px = size_px
        blank = Frame(np.zeros((*size_px[::-1], 3), np.uint8), None)
        outputs = self._run(feed(blank, inputs, description, size_px)[0])
        self.description = description = description.replace(output=_as_given(description, outputs, had_nms))
        self.head, labels = self._find_head({name: one.shape for name, one in outputs.items()}, labels)
        color, depth = description.color, description.depth
        self.spec = ModelSpec(
            architecture=description.family,
            labels=labels,
            inputs="both" if color and depth else "color" if color else "depth",
            size_px=size_px,
            resize=description.resize,
            pad_value=description.pad_value or 0,
            depth_encoding="own",
            depth_image=depth.depth_scale if depth and depth.as_image else None,
            max_candidates=min(self.head.cells, description.max_candidates),
            nms_iou=description.output.nms_iou,
        )
        empty = onnx.helper.make_model(
            onnx.GraphProto(name="decoder"), opset_imports=[onnx.helper.make_opsetid("", OPSET)]
        )
        empty.ir_version = IR_VERSION
        builder = GraphBuilder(GraphIndex(empty))
        results = add_decoding(builder, self.head, self.spec, own_size_px, PREFIX)
        ports = [make_tensor_value_info(PREFIX + k, TensorProto.FLOAT, v.shape) for k, v in outputs.items()]
        self._decoder = open_session(builder.finish(ports, results).SerializeToString())

    def candidates(self, frame: Frame, description: Description | None = None) -> Tensors:
        """In frame pixels, the best first. Another `description` may feed the file another way."""
        tensors, scale, offset_px = feed(frame, self.inputs, description or self.description, self._size_px)
        outputs = {PREFIX + name: one for name, one in self._run(tensors).items()}
        boxes, scores, class_ids = self._decoder.run(OUTPUT_NAMES, outputs)
        if description is None:
            self._require_sense(boxes, scores, class_ids)
        return {"boxes": (boxes - offset_px) / scale, "scores": scores, "class_ids": class_ids}

    def _run(self, tensors: Tensors) -> dict[str, np.ndarray]:
        try:
            outputs = self._session.run(None, {k: v.astype(self._types[k]) for k, v in tensors.items()})
        except (*ERRORS, ValueError) as error:
            width, height = self._size_px
            raise ModelError(
                f"{self.path} does not run on one {width}x{height} image ({brief(error)}). Export it again "
                "with batch=1, or give a `size_px` whose sides are multiples of its stride, usually 32."
            ) from error
        names = [one.name for one in self._session.get_outputs()]
        return {name: np.asarray(one, np.float32) for name, one in zip(names, outputs, strict=True)}

    def _find_head(
        self, shapes: dict[str, tuple[int, ...]], labels: tuple[str, ...]
    ) -> tuple[Head, tuple[str, ...]]:
        output, names = self.description.output, iter(labels)
        gives = f"{self.path} gives {', '.join(f'{name} of shape {one}' for name, one in shapes.items())}"
        head = find_head(shapes, output, len(labels))
        if not head and len(labels) == 80 and (head := find_head(shapes, output, 91)):  # COCO, by its ids
            labels = tuple(UNUSED_LABEL if n in COCO_GAPS else next(names) for n in range(91))
        if not head or not head.cells:
            parts = ", ".join(f"{n} for {name}" for name, n in column_widths(output, len(labels)).items())
            raise ModelError(
                f"{gives}. That is not a detector's output as described, with these values along the "
                f"{output.values} axis: {parts}. Check that `labels` names all its classes. {importable()}"
            )
        if output.strides and (cells := len(grid(output.strides, self._size_px))) != head.cells:
            raise ModelError(
                f"{gives}, which is {head.cells} cells, and the strides {output.strides} make {cells}. "
                f"{importable()}"
            )
        return head, labels

    def _require_sense(self, boxes: np.ndarray, scores: np.ndarray, class_ids: np.ndarray) -> None:
        """Outputs of the right shape may still be those of another family."""
        if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
            fault = "boxes or scores that are not finite"
        elif scores.min() < -1e-3 or scores.max() > 1 + 1e-3:
            fault = f"scores from {scores.min():.3g} to {scores.max():.3g}"
        elif class_ids.min() < 0 or class_ids.max() >= len(self.spec.labels):
            fault = (
                f"class ids from {class_ids.min()} to {class_ids.max()} for {len(self.spec.labels)} `labels`"
            )
        elif 0 < boxes.max() < min(_LEAST_REACH_PX, max(self._size_px) / 16):
            fault = f"only boxes within {boxes.max():.2g} px of the input's corner"
        else:
            return
        raise ModelError(f"Read as described, {self.path} gives {fault}. {importable()}")


def _as_given(description: Description, outputs: Tensors, had_nms: bool) -> Output:
    """Ultralytics has three kinds of output, and does not record which."""
    output, first = description.output, next(iter(outputs.values()))
    if description.family != "ultralytics" or output.values != "first" or first.ndim != 3:
        return output
    if first.shape[2] == 6:
        return _END_TO_END
    # Some versions give their NMS corners. No head has widths above its centers' x in every cell.
    return output.replace(box="corners") if had_nms and (first[0, 2:4] >= first[0, :2]).all() else output
