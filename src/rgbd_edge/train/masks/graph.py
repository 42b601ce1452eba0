"""The mask graph: what the network is shown of each crop, the network, and the depth under its mask.

It is ONNX from end to end, so that training, the CPU and an engine run one copy of it.
"""

import numpy as np
import onnx

from rgbd_edge.core.resize import MAX_DEPTH_M
from rgbd_edge.export.graph import GraphBuilder, GraphIndex, int64s
from rgbd_edge.runtime.masks.crops import BOX_CELLS, GRID, MARGIN, MIN_DEPTH_M

CHANNELS = 8  # relief, its two slopes, validity, other boxes, and color
_CROPS = f"""
float[boxes, 1, {GRID}, {GRID}] depth_m, uint8[boxes, {GRID}, {GRID}, 3] color,
float[boxes, 1, {GRID}, {GRID}] others, float[boxes, 1, 1, 1] angles"""
_RESULTS = f"float[boxes, 1, {GRID}, {GRID}] masks, float[boxes, 1] median_m, float[boxes, 1] shares"
_FAR_M = 1e9  # stands for missing depth, which so sorts last
_MARGINS = np.pad(np.zeros((BOX_CELLS, BOX_CELLS), np.float32), MARGIN, constant_values=_FAR_M)
_RIVAL_SAMPLES = 5

_NUMBERS: dict[str, float | np.ndarray] = {
    "one": 1,
    "two": 2,
    "three": 3,
    "unknown": np.nan,
    "least_m": MIN_DEPTH_M,
    "most_m": MAX_DEPTH_M,
    "far_m": _FAR_M,
    "margins": _MARGINS,
    "box_samples": BOX_CELLS**2,
    "slope_gain": BOX_CELLS / 3,
    "thresholds": 0.45 + _MARGINS,  # under a half, so that a doubted near part still counts
    "near_parts": 4,
    "near_ratio": 1.35,  # what lies this far behind the nearest part of a mask does not count
    "measured_parts": 8,  # if under one such part of a mask has depth, that is too likely its surroundings
}
_INDICES = {
    "last_axis": int64s(1),
    "grid_axes": int64s(2, 3),
    "second": int64s(1),
    "grid": int64s(GRID),
    "columns": int64s(3),
    "one_more_column": int64s(0, 0, 0, 0, 0, 0, 0, 1),
    "next_rows": np.minimum(np.arange(GRID) + 1, GRID - 1),
    "third_of_box": int64s(BOX_CELLS**2 // 3 + 1),
    "half_of_box": int64s(BOX_CELLS**2 // 2 + 1),
    "rival": int64s(_RIVAL_SAMPLES),
}

# No input depends on scale, so a far car is like a near toy. In inverse depth every plane is linear. Relief
# counts in box sides from the nearest third of the box, as what else is in it lies mostly behind its object.
_INPUTS = """
    far_enough = GreaterOrEqual (depth_m, least_m)
    near_enough = LessOrEqual (depth_m, most_m)
    is_known = And (far_enough, near_enough)
    known = Cast <to = 1> (is_known)
    known_m = Where (is_known, depth_m, far_m)
    box_grid_m = Max (known_m, margins)
    box_m = Flatten (box_grid_m)
    is_in_box = Less (box_m, far_m)
    in_box = Cast <to = 1> (is_in_box)
    box_count = ReduceSum (in_box, last_axis)
    nearest_m, nearest_order = TopK <largest = 0> (box_m, third_of_box)
    third = Div (box_count, three)
    third_index = Cast <to = 6> (third)
    third_m = GatherElements <axis = 1> (nearest_m, third_index)
    reference_row_m = Min (third_m, most_m)
    reference_m = Unsqueeze (reference_row_m, grid_axes)

    nearness = Div (reference_m, known_m)
    rise = Sub (nearness, known)
    known_rise = Mul (rise, known)
    relief = Div (known_rise, angles)
    rest = Slice (relief, second, grid, columns)
    right = Pad (rest, one_more_column)
    below = Gather <axis = 2> (relief, next_rows)
    neighbors = Concat <axis = 1> (right, below)
    rest_known = Slice (known, second, grid, columns)
    right_known = Pad (rest_known, one_more_column)
    below_known = Gather <axis = 2> (known, next_rows)
    neighbors_known = Concat <axis = 1> (right_known, below_known)
    steps = Sub (neighbors, relief)
    known_steps = Mul (steps, neighbors_known)
    gains = Mul (known, slope_gain)
    slopes = Mul (known_steps, gains)
    shape = Concat <axis = 1> (relief, slopes)
    squashed = Softsign (shape)
    missing = Sub (one, known)
    levels = Cast <to = 1> (color)
    planes = Transpose <perm = [0, 3, 1, 2]> (levels)
    inputs = Concat <axis = 1> (squashed, missing, others, planes)
"""
# In doubt between two surfaces, the nearer is the safe one. What little has depth may be the background, so
# if something in the box is much nearer, half of the mask must have depth.
_MEDIAN = """
    is_own = Greater (masks, thresholds)
    own_grid = Cast <to = 1> (is_own)
    own = Flatten (own_grid)
    own_count = ReduceSum (own, last_axis)
    measured = Mul (own, in_box)
    measured_count = ReduceSum (measured, last_axis)
    own_grid_m = Where (is_own, known_m, far_m)
    own_m = Flatten (own_grid_m)
    ranked_m, ranked_order = TopK <largest = 0> (own_m, half_of_box)
    near = Div (measured_count, near_parts)
    near_index = Cast <to = 6> (near)
    near_m = GatherElements <axis = 1> (ranked_m, near_index)
    reach_m = Mul (near_m, near_ratio)
    limit_m = Min (reach_m, most_m)
    is_kept = LessOrEqual (own_m, limit_m)
    kept = Cast <to = 1> (is_kept)
    kept_count = ReduceSum (kept, last_axis)
    middle = Div (kept_count, two)
    middle_index = Cast <to = 6> (middle)
    middle_m = GatherElements <axis = 1> (ranked_m, middle_index)

    rival_m = Gather <axis = 1> (nearest_m, rival)
    rival_reach_m = Mul (rival_m, near_ratio)
    has_rival = Less (rival_reach_m, middle_m)
    parts = Where (has_rival, two, measured_parts)
    spare_count = Sub (measured_count, one)
    vouched_count = Mul (spare_count, parts)
    is_enough = Greater (vouched_count, own_count)
    median_m = Where (is_enough, middle_m, unknown)
    shares = Div (box_count, box_samples)
"""


def inputs_graph() -> onnx.ModelProto:
    """From the fields of `Crops` to what the network reads."""
    return _begin(f"float[boxes, {CHANNELS}, {GRID}, {GRID}] inputs").finish()


def whole_graph(network: onnx.GraphProto) -> onnx.ModelProto:
    """Around a network that goes from `inputs` to `masks`, which are probabilities."""
    builder = _begin(_RESULTS)
    for tensor in network.initializer:
        builder.constant(tensor.name, onnx.numpy_helper.to_array(tensor))
    for node in network.node:
        del builder.keep(node).metadata_props[:]  # they hold source paths
    builder.add_text(_MEDIAN)
    model = builder.finish()
    for shape in (*network.input, *network.value_info):  # with these, ONNX Runtime fuses sums into layers
        model.graph.value_info.add(name=shape.name, type=shape.type)
    return model


def _begin(outputs: str) -> GraphBuilder:
    text = f'<ir_version: 8, opset_import: ["": 18]> masks ({_CROPS}) => ({outputs}) {{}}'
    builder = GraphBuilder(GraphIndex(onnx.parser.parse_model(text)))
    builder.add_text(
        _INPUTS, **_INDICES, **{name: np.array(value, np.float32) for name, value in _NUMBERS.items()}
    )
    return builder
