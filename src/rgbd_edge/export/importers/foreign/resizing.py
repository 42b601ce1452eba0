"""A convolutional graph for another input size: the same weights, with its shapes and grids rewritten."""

import math
from itertools import combinations
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto
from onnx.helper import make_tensor_type_proto, make_tensor_value_info

from rgbd_edge.core.errors import InputError, brief
from rgbd_edge.core.onnx_file import OPSET
from rgbd_edge.export.graph import GraphBuilder, GraphIndex, attribute

Shape = tuple[int, ...]
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Concat")


def resize_graph(model: onnx.ModelProto, input_shapes: dict[str, Shape], path: Path) -> onnx.ModelProto:
    """`model` is a plain graph, with fixed shapes and folded constants."""
    resizer = _Resizer(GraphIndex(model), input_shapes)
    for node in resizer.old.nodes:
        try:
            resizer.add(node)
        except (ValueError, onnx.shape_inference.InferenceError) as error:
            raise InputError(
                f"{path} cannot take this `size_px`: its {node.op_type} at {node.name} does not fit "
                f"({brief(error)}). Try sides that are multiples of its stride, usually 32, or export the "
                "file again at that size."
            ) from error
    inputs, outputs = (
        [
            make_tensor_value_info(one.name, resizer.old.types[one.name], resizer.shape(one.name))
            for one in ports
        ]
        for ports in (model.graph.input, model.graph.output)
    )
    return resizer.builder.finish(inputs, outputs)


class _Resizer:
    """Follows the old and the new shape of each tensor through the graph."""

    def __init__(self, old: GraphIndex, input_shapes: dict[str, Shape]) -> None:
        self.old, self.builder = old, GraphBuilder(old)
        self._shapes = dict(input_shapes)
        self._maps: dict[Shape, Shape] = {}  # the old height and width of each feature map, and the new

    def shape(self, name: str) -> Shape:
        return self._shapes.get(name, self._old_shape(name))

    def _old_shape(self, name: str) -> Shape:
        return tuple(self.old.constants[name].dims) if name in self.old.constants else self.old.shape(name)

    def _changed_axes(self, name: str) -> list[int]:
        """Counted from the end, as broadcasting does."""
        old, new = self._old_shape(name), self.shape(name)
        return [axis for axis in range(-len(old), 0) if old[axis] != new[axis]]

    def add(self, node: NodeProto) -> None:
        changed = next((name for name in node.input if self._changed_axes(name)), None)
        copy = self.builder.keep(node)
        if changed is None:
            return
        data = {name: self.old.constants[name] for name in node.input if name in self.old.constants}
        types = {x: make_tensor_type_proto(self.old.types[x], self.shape(x)) for x in node.input if x}
        for index, value in self._new_constants(node, changed).items():
            name = copy.input[index] = self.builder.constant(f"{node.name}/resized{index}", value)
            data[name] = onnx.numpy_helper.from_array(value, name)
            types[name] = make_tensor_type_proto(data[name].data_type, value.shape)
        schema = onnx.defs.get_schema(node.op_type, OPSET)
        types[""] = onnx.TypeProto()
        for name, found in onnx.shape_inference.infer_node_outputs(schema, copy, types, data).items():
            self._shapes[name] = tuple(side.dim_value for side in found.tensor_type.shape.dim)
            if not self._shapes[name] or min(self._shapes[name]) < 1:
                raise ValueError("its result has no size")
        if node.op_type == "Conv":
            self._maps[self._old_shape(node.output[0])[2:]] = self.shape(node.output[0])[2:]

    def _new_constants(self, node: NodeProto, changed: str) -> dict[int, np.ndarray]:
        """By the number of the input that each replaces."""
        old, new, axes = self._old_shape(changed), self.shape(changed), self._changed_axes(changed)
        fixed = {n: name for n, name in enumerate(node.input) if name in self.old.constants}
        if node.op_type == "Reshape":
            return {1: np.array(self._reshaped(old, new, self._old_shape(node.output[0])), np.int64)}
        if node.op_type == "Resize" and 3 in fixed:
            sizes = tuple(self.old.value(fixed[3]).tolist())
            sides = self._maps.get(sizes[2:]) or np.multiply(sizes, new)[2:] // old[2:]
            return {3: np.array([*sizes[:2], *sides], np.int64)}
        if node.op_type == "Slice":
            ends = self.old.value(node.input[2]).copy()
            for n, axis in enumerate(self.old.value(fixed[3]) if 3 in fixed else range(len(ends))):
                if axis % len(old) - len(old) in axes:
                    if ends[n] < old[axis]:
                        raise ValueError("it cuts at a fixed place")
                    ends[n] = new[axis]
            return {2: ends}
        if (
            node.op_type == "Gather"
            and 1 in fixed
            and attribute(node, "axis", 0) % len(old) - len(old) in axes
        ):
            raise ValueError("it picks fixed places")
        if node.op_type == "GridSample":
            raise ValueError("it samples by shares of the old size")
        if node.op_type in _ELEMENTWISE:
            return {n: self._regridded(self.old.value(name), old, new, axes) for n, name in fixed.items()}
        return {}

    def _reshaped(self, old: Shape, new: Shape, result: Shape) -> list[int]:
        """Axes are taken in the shortest runs that hold as many values before as after."""
        sides, first_in, first_out = list(result), 0, 0
        for last_out in range(1, len(result) + 1):
            ends = [n for n in range(len(old) + 1) if math.prod(old[:n]) == math.prod(result[:last_out])]
            if not ends:
                continue
            run, total = result[first_out:last_out], math.prod(new[first_in : ends[-1]])
            if total != math.prod(run):
                if len(run) > 1 and math.prod(self._maps.get(run, ())) != total:
                    raise ValueError("it splits the image into fixed parts")
                sides[first_out:last_out] = self._maps[run] if len(run) > 1 else [total]
            elif math.prod(self._maps.get(run, ())) == total:  # another shape of the same area
                sides[first_out:last_out] = self._maps.get(run, run)
            first_in, first_out = ends[-1], last_out
        return sides

    def _regridded(self, values: np.ndarray, old: Shape, new: Shape, axes: list[int]) -> np.ndarray:
        """A constant with a value for each cell: on a map, or on the maps of several levels in one row."""
        own = [axis for axis in axes if -axis <= values.ndim and values.shape[axis] == old[axis] > 1]
        if len(axes) > 1 or not own or any(old[own[0]] in sides for sides in self._maps if len(old) > 3):
            for axis in own:
                values = _continued(values, axis, new[axis])
            return values
        maps, length = sorted(self._maps, key=math.prod, reverse=True), old[own[0]]
        runs = (maps[first:last] for first, last in combinations(range(len(maps) + 1), 2))
        if not (levels := next((run for run in runs if sum(map(math.prod, run)) == length), None)):
            raise ValueError("it holds values for the old size")
        parts = np.split(values.swapaxes(own[0], -1), np.cumsum([math.prod(one) for one in levels])[:-1], -1)
        for n, sides in enumerate(levels):
            part, (height, width) = parts[n].reshape(*parts[n].shape[:-1], *sides), self._maps[sides]
            parts[n] = _continued(_continued(part, -2, height), -1, width).reshape(*part.shape[:-2], -1)
        return np.concatenate(parts, -1).swapaxes(own[0], -1)


def _continued(values: np.ndarray, axis: int, length: int) -> np.ndarray:
    """Grids, strides and anchors change by equal steps along a side. Learned positions do not."""
    rows = values.swapaxes(axis, -1).astype(np.float64)
    steps = (rows[..., -1:] - rows[..., :1]) / max(rows.shape[-1] - 1, 1)
    line = rows[..., :1] + steps * np.arange(max(length, rows.shape[-1]))
    if rows.shape[-1] < min(length, 2) or not np.allclose(line[..., : rows.shape[-1]], rows, atol=1e-3):
        raise ValueError("it holds values for the old size that are no grid")
    return line[..., :length].astype(values.dtype).swapaxes(axis, -1)
