"""What a file from elsewhere says of itself, in its metadata and in the names of its inputs and outputs."""

import ast
from pathlib import Path
from typing import Any

import onnx

from rgbd_edge.core.backend import OUTPUT_NAMES
from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.spec import MAX_CANDIDATES, MAX_SIDE_PX
from rgbd_edge.export.importers.foreign.description import read_family

_MAX_LITERAL_CHARS = 1_000_000  # the names of LVIS take 40,000


def dims_of(port: onnx.ValueInfoProto) -> tuple[int, ...]:
    """0 stands for a side that is not fixed."""
    return tuple(max(side.dim_value, 0) for side in port.type.tensor_type.shape.dim)


class Recorded:
    """YOLOv5 and Ultralytics write Python literals into the metadata. They are parsed, never run."""

    def __init__(self, model: onnx.ModelProto, path: Path) -> None:
        self._graph, self._path = model.graph, path
        self._metadata = {entry.key: entry.value for entry in model.metadata_props}
        if (task := self._metadata.get("task", "detect")) != "detect":
            raise ModelError(f"{path} is a {task!r} model. Only the task 'detect' can be imported.")

    def description(self) -> dict[str, Any] | None:
        """The keys of its description, if the file shows who wrote it."""
        inputs, outputs = ({one.name for one in ports} for ports in (self._graph.input, self._graph.output))
        if inputs <= {"color", "depth"} and outputs >= {"boxes", "scores"}:
            return _contract(inputs, "class_ids" in outputs)
        if (labels := self.labels()) is None:
            return None
        is_bare = not self._metadata.keys() & {"task", "imgsz"}  # as the first Ultralytics files were too
        if is_bare and dims_of(self._graph.output[0])[1:2] != (4 + len(labels),):
            return read_family("yolov5")
        if any(node.op_type == "GridSample" for node in self._graph.node):
            raise ModelError(
                f"{self._path} is Ultralytics' RT-DETR. Describe it in a file, given as `family`."
            )
        return read_family("ultralytics")

    def labels(self) -> tuple[str, ...] | None:
        if (names := self._literal("names")) is None:
            return None
        pairs = (
            names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ()
        )
        by_id = {str(index): str(name) for index, name in pairs}
        ids = [str(index) for index in range(len(by_id))]
        if not ids or by_id.keys() != set(ids):
            raise ModelError(f"The 'names' in {self._path} do not count from 0. Export the model again.")
        return tuple(by_id[index] for index in ids)

    def size_px(self) -> tuple[int, int] | None:
        match self._literal("imgsz"):
            case [int(height), int(width)] if 0 < min(height, width) <= max(height, width) <= MAX_SIDE_PX:
                return width, height
        return None

    def options(self) -> dict[str, str]:
        """What stays with the model, and with any that is trained from it."""
        return {"licence": self._metadata["license"]} if "license" in self._metadata else {}

    def suppresses_across_classes(self) -> bool:
        arguments = self._literal("args")
        return isinstance(arguments, dict) and bool(arguments.get("agnostic_nms"))

    def _literal(self, key: str) -> Any:
        text = self._metadata.get(key, "None")
        try:
            if len(text) > _MAX_LITERAL_CHARS:
                raise ValueError
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError) as error:
            raise ModelError(
                f"The {key!r} in the metadata of {self._path} is not plain data of up to "
                f"{_MAX_LITERAL_CHARS:,} characters. Export the model again."
            ) from error


def _contract(inputs: set[str], has_ids: bool) -> dict[str, Any]:
    """Our graph contract, or that of a module, with the same defaults as a module has."""
    sensors = {
        "color": {"input": "color", "channel_order": "rgb", "scale": 255},
        "depth": {"input": "depth", "encoding": "meters", "scale": 1},
    }
    columns = ["box", "score", "class"] if has_ids else ["box", "classes"]
    output = {"names": OUTPUT_NAMES[: len(columns)], "columns": columns, "box": "corners", "nms_iou": 0.6}
    whole = {"layout": "nhwc", "resize": "letterbox", "pad_value": 0, "output": output}
    kept = {"max_candidates": MAX_CANDIDATES} if has_ids else {}  # it has chosen its own K
    return whole | kept | {name: sensors[name] for name in inputs}
