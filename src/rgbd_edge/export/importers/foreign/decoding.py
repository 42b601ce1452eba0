"""From a file's own outputs to our `boxes`, `scores` and `class_ids`, as nodes of a graph."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, ValueInfoProto
from onnx.helper import make_tensor_value_info

from rgbd_edge.core.spec import UNUSED_LABEL, ModelSpec
from rgbd_edge.export.graph import GraphBuilder, int64s
from rgbd_edge.export.importers.foreign.description import Column, Coordinates, Output

Shapes = Mapping[str, tuple[int, ...]]


class _Table(NamedTuple):
    """An output, seen as a row of `width` values for each cell."""

    name: str
    cells: int
    width: int


@dataclass(frozen=True)
class Head:
    """Where each column lies: for each level of cells, the finest first, in a table from an index on."""

    output: Output
    widths: dict[Column, int]
    levels: list[dict[Column, tuple[_Table, int]]]

    @property
    def cells(self) -> int:
        return sum(level["box"][0].cells for level in self.levels)


def column_widths(output: Output, classes: int) -> dict[Column, int]:
    widths = {"box": 4 * output.bins, "classes": classes + (output.background != "none")}
    return {column: widths.get(column, 1) for column in output.columns}


def find_head(shapes: Shapes, output: Output, classes: int) -> Head | None:
    """None if the outputs do not hold what is described."""
    widths = column_widths(output, classes)
    if not shapes.keys() >= set(output.names):
        return None
    tables = [_as_table(name, shapes[name], output) for name in output.names or shapes]
    whole = sum(widths.values())
    # YOLOv5 once gave its raw maps too, after the decoded rows.
    if not output.names and len(tables) > 1 and tables[0].cells == sum(one.cells for one in tables[1:]):
        tables = tables[:1] if tables[0].width == whole else tables
    levels = []
    for _, group in groupby(sorted(tables, key=lambda one: -one.cells), key=lambda one: one.cells):
        left = list(group)
        if [one.width for one in left] == [whole]:
            starts = np.cumsum([0, *widths.values()]).tolist()
            levels.append({column: (left[0], start) for column, start in zip(widths, starts, strict=False)})
            continue
        if sorted(one.width for one in left) != sorted(widths.values()):
            return None
        levels.append({})
        for column, width in widths.items():
            left.remove(table := next(one for one in left if one.width == width))
            levels[-1][column] = table, 0
    return Head(output, widths, levels)


def _as_table(name: str, shape: tuple[int, ...], output: Output) -> _Table:
    sides = shape[1:] if shape[:1] == (1,) else shape
    width = 1 if len(sides) < 2 else sides[0 if output.values == "first" else -1]
    return _Table(name, math.prod(sides) // max(width, 1), width)


def grid(strides: tuple[int, ...], size_px: tuple[int, int]) -> np.ndarray:
    """(cells, 3): the column, the row and the stride of each cell."""
    width, height = size_px
    cells = [(x, y, one) for one in strides for y, x in np.ndindex(-(-height // one), -(-width // one))]
    return np.array(cells, np.float32)


class _Nodes:
    """Adds nodes under numbered names. An argument that is no name becomes a constant."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder, self._numbers = builder, count()

    def __call__(self, op_type: str, *inputs: Any, name: str = "", **attributes: object) -> str:
        name = name or f"decode/{op_type}{next(self._numbers)}"
        names = [
            one if isinstance(one, str) else self._builder.constant(f"{name}/{index}", one)
            for index, one in enumerate(inputs)
        ]
        return self._builder.add(op_type, names, name, **attributes)

    def part(self, tensor: str, start: int, width: int, axis: int = 2) -> str:
        return self("Slice", tensor, int64s(start), int64s(start + width), int64s(axis))


def add_decoding(
    builder: GraphBuilder, head: Head, spec: ModelSpec, own_size_px: tuple[int, int], prefix: str
) -> list[ValueInfoProto]:
    """Keeps the best cells, each with its likeliest class alone, and decodes only their boxes.

    A share of the input is one of `own_size_px`, since convolutions do not see that an input was resized.
    """
    add, output, kept = _Nodes(builder), head.output, spec.max_candidates
    values_axis, cells_axis = (1, 2) if output.values == "first" else (2, 1)
    columns = {name: _column(add, head, name, prefix, values_axis) for name in head.widths}
    best = _best_scores(add, columns, head, spec.labels, values_axis)
    add("Identity", best, name="best")
    builder.add_text("scores, top = TopK (best, kept)", kept=int64s(kept))
    cells = add("Gather", "top", np.int64(0))

    def rows(column: Column) -> str:
        chosen = add("Gather", columns[column], cells, axis=cells_axis)
        return add("Transpose", chosen, perm=[0, 2, 1]) if output.values == "first" else chosen

    if "class" in columns:
        ids = add("Flatten", rows("class"))
    else:
        ids = add("ArgMax", rows("classes"), axis=2, keepdims=0)
    add("Cast", ids, name="class_ids", to=TensorProto.INT32)
    places = add("Gather", grid(output.strides, spec.size_px), cells) if output.strides else ""
    add("Concat", *_corners(add, rows("box"), places, output, own_size_px), name="boxes", axis=2)
    return [
        make_tensor_value_info("boxes", TensorProto.FLOAT, [1, kept, 4]),
        make_tensor_value_info("scores", TensorProto.FLOAT, [1, kept]),
        make_tensor_value_info("class_ids", TensorProto.INT32, [1, kept]),
    ]


def _column(add: _Nodes, head: Head, column: Column, prefix: str, values_axis: int) -> str:
    parts, width = [], head.widths[column]
    for table, start in (level[column] for level in head.levels):
        shape = np.insert([1, table.cells], values_axis, table.width).astype(np.int64)
        floats = add("Cast", prefix + table.name, to=TensorProto.FLOAT)  # class ids may be integers
        values = add("Reshape", floats, shape)
        parts.append(values if width == table.width else add.part(values, start, width, values_axis))
    return parts[0] if len(parts) == 1 else add("Concat", *parts, axis=3 - values_axis)


def _best_scores(
    add: _Nodes, columns: dict[Column, str], head: Head, labels: tuple[str, ...], axis: int
) -> str:
    """(1, cells). The column of classes is left with a score for each label."""
    output = head.output
    if "score" in columns:
        scores = add("Flatten", columns["score"])
        return add("Sigmoid", scores) if output.scores == "sigmoid" else scores
    chances = columns["classes"]
    if output.scores != "none":
        chances = (
            add("Sigmoid", chances) if output.scores == "sigmoid" else add("Softmax", chances, axis=axis)
        )
    if output.background != "none":
        chances = add.part(chances, int(output.background == "first"), len(labels), axis)
    if UNUSED_LABEL in labels:
        used = np.array([label != UNUSED_LABEL for label in labels], np.float32)
        chances = add("Mul", chances, used[:, None] if axis == 1 else used)
    columns["classes"] = chances
    best = add("ReduceMax", chances, int64s(axis), keepdims=0)
    if "objectness" not in columns:
        return best
    objectness = add("Flatten", columns["objectness"])
    factors = add("Sigmoid", objectness) if output.scores != "none" else objectness, best
    powers = zip(factors, output.powers, strict=True)
    return add("Mul", *(one if power == 1 else add("Pow", one, np.float32(power)) for one, power in powers))


def _corners(add: _Nodes, box: str, places: str, output: Output, own_size_px: tuple[int, int]) -> list[str]:
    """The top left and the bottom right corners, each (1, K, 2)."""
    if output.bins > 1:  # each side is the mean of a distribution over 0, 1, 2 and so on
        shares = add("Softmax", add("Reshape", box, int64s(1, -1, 4, output.bins)), axis=3)
        weighted = add("Mul", shares, np.arange(output.bins, dtype=np.float32))
        box = add("ReduceSum", weighted, int64s(3), keepdims=0)
    if places:
        strides = add.part(places, 2, 1, axis=1)
        origins = add(
            "Mul", add("Add", add.part(places, 0, 2, axis=1), np.float32(output.cell_origin)), strides
        )

    def pixels(start: int, coordinates: Coordinates, is_position: bool) -> str:
        pair = add.part(box, start, 2)
        pair = pair if coordinates.activation == "none" else add(coordinates.activation.title(), pair)
        if coordinates.unit == "cell":
            pair = add("Mul", pair, strides)
            return add("Add", pair, origins) if is_position else pair
        return add("Mul", pair, np.array(own_size_px, np.float32)) if coordinates.unit == "input" else pair

    if output.box == "corners":
        return [pixels(start, output.position, True) for start in (0, 2)]
    if output.box == "distances":
        return [add(op, origins, pixels(start, output.size, False)) for op, start in (("Sub", 0), ("Add", 2))]
    centers, reach = (
        pixels(0, output.position, True),
        add("Mul", pixels(2, output.size, False), np.float32(0.5)),
    )
    return [add(op, centers, reach) for op in ("Sub", "Add")]
