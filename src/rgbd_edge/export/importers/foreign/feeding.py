"""From a frame to a file's own inputs: as nodes of our graph, and in NumPy to check those."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnx
from onnx import TensorProto

from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import MIN_DEPTH_M, depth_levels
from rgbd_edge.export.graph import GraphBuilder, GraphIndex, attribute, int64s
from rgbd_edge.export.importers.foreign.description import Depth, Description, Sensor
from rgbd_edge.export.importers.foreign.recorded import dims_of


class ImageInput(NamedTuple):
    """An input of the file, with the channels of each sensor in it. `size_px` is None if it is not fixed."""

    name: str
    channels: dict[str, int]
    rank: int
    size_px: tuple[int, int] | None

    def shape(self, size_px: tuple[int, int], layout: str) -> tuple[int, ...]:
        channels = [sum(self.channels.values())] * (self.rank == 4)
        return (1, *channels, *size_px[::-1]) if layout == "nchw" else (1, *size_px[::-1], *channels)


def image_inputs(model: onnx.ModelProto, description: Description, path: Path) -> list[ImageInput]:
    """Depth follows color in the same input, unless it names its own."""
    ports = {one.name: dims_of(one) for one in model.graph.input if one.name not in description.fill}
    color, depth = description.color, description.depth
    takes = f"{path} takes {', '.join(f'{name} of shape {dims}' for name, dims in ports.items())}"
    first = next((name for name in ports if not (depth and name == depth.input)), next(iter(ports), ""))
    wanted: dict[str, dict[str, int]] = {}
    if color:
        wanted[first := color.input or first] = {"color": 3}
    if depth:
        wanted.setdefault(depth.input or first, {})["depth"] = 3 if depth.colormap else 1
    if wanted.keys() != ports.keys():
        raise ModelError(
            f"{takes}, and its description feeds {', '.join(wanted)}. In a description given as `family`, "
            "name the input of [color] and of [depth], and give any others a value under [fill]."
        )
    found = []
    for name, channels in wanted.items():
        dims = ports[name]
        if len(dims) == 3:  # one plane, with no axis for channels
            count, sides = 1, dims[1:]
        elif len(dims) == 4:
            count, sides = (dims[1], dims[2:]) if description.layout == "nchw" else (dims[3], dims[1:3])
        if len(dims) not in (3, 4) or dims[0] > 1:
            raise ModelError(f"{takes}, not one image. Export it again with batch=1.")
        if "depth" in channels and count == channels.get("color", 0) + 3:
            channels["depth"] = 3
        if count not in (0, sum(channels.values())):
            raise ModelError(
                f"{takes}, which as {description.layout} has {count} channels. Its description feeds it "
                f"{sum(channels.values())}: {' and '.join(channels)}. Give a description with the file's "
                "layout, [color] and [depth] as `family`."
            )
        if depth and channels.get("depth") == 1 and np.size(depth.mean) * np.size(depth.std) > 1:
            raise ModelError(f"{takes}, with one channel of depth. Give [depth] one mean and one std.")
        found.append(ImageInput(name, channels, len(dims), (sides[1], sides[0]) if all(sides) else None))
    return found


def read_as_rgb(model: onnx.ModelProto, inputs: list[ImageInput], description: Description) -> Description:
    """Where BGR goes straight into convolutions, reverse their weights in place, and not every frame.

    YOLOX first stacks every second pixel as more channels, which keeps the order within each stack.
    """
    color, graph = description.color, GraphIndex(model)
    if not color or color.channel_order == "rgb" or description.layout != "nchw":
        return description
    own = next(one for one in inputs if "color" in one.channels)
    images, layers = {own.name}, []
    for node in (node for node in graph.nodes if images.intersection(node.input)):
        axes = node.input[3] if node.op_type == "Slice" and len(node.input) > 3 else ""
        crops = axes in graph.constants and (graph.value(axes) % 4 > 1).all()
        stacks = node.op_type == "Concat" and attribute(node, "axis") == 1 and images.issuperset(node.input)
        if crops or stacks:
            images.update(node.output)
        elif (
            graph.is_layer(node)
            and attribute(node, "group", 1) == 1
            and graph.sole_reader(node.input[1], "Conv")
        ):
            layers.append(node.input[1])
        else:
            return description
    order = [2, 1, 0, *range(3, sum(own.channels.values()))]
    for name in layers:
        weights = graph.value(name)
        stacked = weights.reshape(len(weights), -1, len(order), *weights.shape[2:])
        graph.constants[name].CopyFrom(
            onnx.numpy_helper.from_array(stacked[:, :, order].reshape(weights.shape), name)
        )
    return description.replace(color=color.reversed())


def add_feeding(
    builder: GraphBuilder, inputs: list[ImageInput], description: Description, prefix: str
) -> None:
    """From our `color` and `depth` to each of `inputs`, whose names get `prefix`."""
    for one in inputs:
        planes = [
            _color_planes(builder, description)
            if sensor == "color"
            else _depth_planes(builder, description, n)
            for sensor, n in one.channels.items()
        ]
        axis, name = 1 if description.layout == "nchw" else 3, prefix + one.name
        if one.rank == 3:
            builder.add("Squeeze", [*planes, builder.constant("feed/axis", int64s(axis))], name)
        elif len(planes) > 1:
            builder.add("Concat", planes, name, axis=axis)
        else:
            builder.add("Identity", planes, name)


def _color_planes(builder: GraphBuilder, description: Description) -> str:
    assert description.color
    planes = builder.add("Cast", ["color"], "feed/pixels", to=TensorProto.FLOAT)
    if description.layout == "nchw":
        planes = builder.add("Transpose", [planes], "feed/planes", perm=[0, 3, 1, 2])
    if description.color.channel_order == "bgr":
        order, axis = builder.constant("feed/order", int64s(2, 1, 0)), description.layout.index("c")
        planes = builder.add("Gather", [planes, order], "feed/bgr", axis=axis)
    return _normalized(builder, planes, description.color, description.layout, 255)


def _depth_planes(builder: GraphBuilder, description: Description, channels: int) -> str:
    depth, layout = description.depth, description.layout
    assert depth
    values = "depth"
    if depth.encoding != "meters":
        gain, offset = depth.depth_scale.gain_and_offset
        if depth.encoding == "inverse":
            near = builder.add(
                "Max", [values, builder.constant("feed/near", np.float32(MIN_DEPTH_M))], "feed/nonzero"
            )
            values = builder.add("Reciprocal", [near], "feed/inverse")
        numbers = {"depth_gain": gain, "depth_offset": offset, "no_share": 0, "whole_share": 1}
        values = builder.add("Mul", [values, "depth_gain"], "depth_scaled")
        builder.add_text(
            """
            depth_shifted = Add (depth_scaled, depth_offset)
            depth_clipped = Clip (depth_shifted, no_share, whole_share)
            depth_known = Greater (depth, no_share)
            depth_shares = Where (depth_known, depth_clipped, no_share)
            """,
            **{name: np.float32(value) for name, value in numbers.items()},
        )
        values = "depth_shares"
    if depth.colormap:
        builder.add_text(
            """
            depth_spread = Mul (depth_shares, last_level)
            depth_rounded = Round (depth_spread)
            depth_levels = Cast <to = 6> (depth_rounded)
            depth_colors = Gather (palette, depth_levels)
            """,
            last_level=np.float32(255),
            palette=depth.palette.astype(np.float32),
        )
        values = "depth_colors"
        if layout == "nchw":
            values = builder.add("Transpose", [values], "feed/depth", perm=[0, 3, 1, 2])
    else:
        axis = builder.constant("feed/depth_axis", int64s(layout.index("c")))
        values = builder.add("Unsqueeze", [values, axis], "feed/depth")
        if channels > 1:
            values = builder.add("Concat", [values] * channels, "feed/depths", axis=layout.index("c"))
    return _normalized(builder, values, depth, layout, 1)


def _normalized(builder: GraphBuilder, planes: str, sensor: Sensor, layout: str, whole: int) -> str:
    gain, offset = sensor.gain_and_offset
    for op_type, values, neutral in ("Mul", gain / whole, 1), ("Add", offset, 0):
        if np.any(values != neutral):
            values = values.reshape(-1, 1, 1) if values.ndim and layout == "nchw" else values
            constant = builder.constant(f"{planes}/{op_type}/by", values.astype(np.float32))
            planes = builder.add(op_type, [planes, constant], f"{planes}/{op_type}")
    return planes


def feed(
    frame: Frame, inputs: list[ImageInput], description: Description, size_px: tuple[int, int]
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """The file's inputs, and the scale and offset of the frame in them.

    It shares no code with our resizing or with the nodes above, which it checks.
    """
    target, source = np.array(size_px), np.array(frame.size_px)
    size = (
        target if description.resize == "stretch" else np.rint(source * (target / source).min()).astype(int)
    )
    before = (target - size) // 2 * (description.resize == "letterbox")
    margins = np.stack([before, target - size - before], axis=1)[::-1]

    def fitted(image: np.ndarray) -> np.ndarray:
        is_image = image.dtype == np.uint8
        resized = cv2.resize(
            image, size.tolist(), interpolation=cv2.INTER_LINEAR if is_image else cv2.INTER_NEAREST_EXACT
        )
        margin = (description.pad_value or 0) * is_image
        return np.pad(np.atleast_3d(resized), [*margins, (0, 0)], constant_values=margin)

    planes = {}
    if color := description.color:
        pixels = fitted(np.zeros((*source[::-1], 3), np.uint8) if frame.color is None else frame.color)
        planes["color"] = pixels[..., :: 1 if color.channel_order == "rgb" else -1] / np.float32(255)
    if depth := description.depth:
        depth_m = np.zeros(source[::-1], np.float32) if frame.depth is None else frame.depth
        if depth.as_image:
            planes["depth"] = fitted(depth_levels(depth_m, depth.depth_scale)) / np.float32(255)
        else:
            planes["depth"] = _encoded(fitted(np.nan_to_num(depth_m, posinf=0).clip(min=0)), depth)
    for name, values in planes.items():
        sensor = getattr(description, name)
        planes[name] = (values * sensor.scale - np.float32(sensor.mean)) / np.float32(sensor.std)
    tensors = {}
    for one in inputs:
        image = np.dstack([np.broadcast_to(planes[k], (*size_px[::-1], n)) for k, n in one.channels.items()])
        image = image.transpose(2, 0, 1) if description.layout == "nchw" else image
        tensors[one.name] = image.reshape(one.shape(size_px, description.layout))
    return tensors, np.tile(size / source, 2), np.tile(before, 2)


def _encoded(depth_m: np.ndarray, depth: Depth) -> np.ndarray:
    if depth.encoding == "meters":
        return depth_m
    gain, offset = map(np.float32, depth.depth_scale.gain_and_offset)
    values = 1 / depth_m.clip(min=MIN_DEPTH_M) if depth.encoding == "inverse" else depth_m
    shares = (values * gain + offset).clip(0, 1) * (depth_m > 0)
    return depth.palette[np.rint(shares[..., 0] * 255).astype(int)] if depth.colormap else shares
