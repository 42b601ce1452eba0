"""ONNX detectors from other projects, wrapped to our graph contract by a description of each."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_tensor_value_info, np_dtype_to_tensor_dtype, tensor_dtype_to_np_dtype

from rgbd_edge.core.backend import Backend, Tensors, blank_inputs
from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.onnx_file import IR_VERSION, replace_metadata
from rgbd_edge.core.parity import Parity
from rgbd_edge.core.spec import MAX_SIDE_PX, ModelSpec, Precision
from rgbd_edge.export.folding import at_our_opset, fold_constants, plain_graph
from rgbd_edge.export.graph import GraphBuilder, GraphIndex, decoding_nodes
from rgbd_edge.export.importers.base import ImportedModel, ImportOptions, compare_with_original
from rgbd_edge.export.importers.foreign.decoding import add_decoding, column_widths
from rgbd_edge.export.importers.foreign.description import Description, describe, merged, read_family
from rgbd_edge.export.importers.foreign.evidence import check_description
from rgbd_edge.export.importers.foreign.feeding import add_feeding, image_inputs, read_as_rgb
from rgbd_edge.export.importers.foreign.original import PREFIX, Original, importable
from rgbd_edge.export.importers.foreign.recorded import Recorded, dims_of
from rgbd_edge.export.importers.foreign.resizing import resize_graph

_COMPARED = 300
_NEWEST_OPSET = 21  # that ONNX Runtime 1.18 runs
# Ultralytics reverses the channels only of pictures that have three, and treats a fourth like the others.
_FOUR_CHANNELS = {
    "color": {"channel_order": "bgr"},
    "depth": {"encoding": "range", "scale": 1, "as_image": True},
}


def open_foreign(model: onnx.ModelProto, path: Path, options: ImportOptions) -> ImportedModel:
    taken = "size_px", "max_candidates", "labels", "family", "detections", "channel_order", "depth_range_m"
    options.refuse_all_but(*taken, "resize", "pad_value", "nms_iou", model=path)
    model = _tidied(model, path)
    recorded = Recorded(model, path)
    description = _description(model, path, recorded, options)
    if not (labels := options.labels or recorded.labels()):
        raise InputError(f"{path} does not name its classes. Add `labels`: coco, a list, or a file of names.")
    inputs = image_inputs(model, description, path)
    own_px = inputs[0].size_px or options.size_px or recorded.size_px()
    if own_px is None or max(own_px) > MAX_SIDE_PX:
        raise ModelError(f"{path} states no input size of up to {MAX_SIDE_PX} px. Add `size_px`.")
    own_px, size_px = ((width, height) for width, height in (own_px, options.size_px or own_px))
    _fill_inputs(model, description, own_px, path)
    is_half = any(tensor.data_type == TensorProto.FLOAT16 for tensor in model.graph.initializer)

    def shapes_at(size_px: tuple[int, int]) -> dict[str, tuple[int, ...]]:
        return {one.name: one.shape(size_px, description.layout) for one in inputs}

    had_nms = any(node.op_type == "NonMaxSuppression" for node in model.graph.node)
    if had_nms:
        if recorded.suppresses_across_classes():
            raise ModelError(
                f"{path} suppresses across classes, and rgbd-edge does so within each. "
                "Export it without agnostic_nms."
            )
        model, iou = _without_nms(model, _plain(model, path, shapes_at(own_px)), description, labels, path)
        description = description.replace(output=description.output.replace(nms_iou=options.nms_iou or iou))
    original = sized = Original(model, path, inputs, description, labels, own_px, own_px, had_nms)
    plain = _plain(model, path, shapes_at(own_px))
    if size_px != own_px:
        plain = resize_graph(plain, shapes_at(size_px), path)
        sized = Original(plain, path, inputs, original.description, labels, size_px, own_px)

    def best(frame: Frame) -> Tensors:
        return {name: one[:, :_COMPARED] for name, one in sized.candidates(frame).items()}

    def compare(backend: Backend, frames: Sequence[Frame]) -> Parity:
        precision: Precision = "fp16" if is_half and sized is original else "fp32"
        name = path.name if sized is original else f"{path.name} at the new size"
        return compare_with_original(best, backend, frames, precision, name)

    spec = sized.spec.replace(options=recorded.options())
    check = partial(check_description, original, sized, options.detections)
    return ImportedModel(spec, partial(wrap, plain, sized, spec), compare, check)


def wrap(plain: onnx.ModelProto, original: Original, spec: ModelSpec) -> onnx.ModelProto:
    """It may change `plain`."""
    description = read_as_rgb(plain, original.inputs, original.description)
    graph = GraphIndex(onnx.compose.add_prefix(plain, PREFIX))
    builder = GraphBuilder(graph)
    add_feeding(builder, original.inputs, description, PREFIX)
    for node in graph.nodes:
        builder.keep(node)
    outputs = add_decoding(builder, original.head, spec, original.own_size_px, PREFIX)
    inputs = [
        make_tensor_value_info(name, np_dtype_to_tensor_dtype(one.dtype), one.shape)
        for name, one in blank_inputs(spec).items()
    ]
    model = fold_constants(builder.finish(inputs, outputs))
    return replace_metadata(model, spec.replace(fp32_nodes=decoding_nodes(GraphIndex(model))))


def _tidied(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """Old exporters list the weights among the inputs, and some state shapes that are not true."""
    graph = model.graph
    if any(tensor.data_location == TensorProto.EXTERNAL for tensor in graph.initializer):
        raise ModelError(f"{path} keeps its weights in another file. Save it as one file.")
    weights = {tensor.name for tensor in graph.initializer}
    if not (inputs := [one for one in graph.input if one.name not in weights]) or not graph.output:
        raise ModelError(f"{path} has no input or no output. Copy or export it again.")
    del graph.input[:], graph.value_info[:]
    graph.input.extend(inputs)
    if any(one.version > _NEWEST_OPSET for one in model.opset_import if not one.domain):
        metadata, model = (
            {entry.key: entry.value for entry in model.metadata_props},
            at_our_opset(model, path),
        )
        onnx.helper.set_model_props(model, metadata)
    model.ir_version = IR_VERSION
    return model


def _description(
    model: onnx.ModelProto, path: Path, recorded: Recorded, options: ImportOptions
) -> Description:
    """The family's keys, with the options laid over them."""
    keys = read_family(options.family) if options.family else recorded.description()
    if keys is None:
        raise ModelError(f"{path} does not say how it is fed or what its output means. {importable()}")
    if keys.get("family") == "ultralytics" and dims_of(model.graph.input[0])[1:2] == (4,):
        stated = read_family(options.family, alone=True) if options.family else {}
        keys = merged(merged(keys, _FOUR_CHANNELS), stated)
    changes: dict[str, Any] = {
        name: value
        for name in ("resize", "pad_value", "max_candidates")
        if (value := getattr(options, name)) is not None
    }
    for part, key, name in (
        ("color" if keys.get("color") else "depth", "channel_order", "channel_order"),
        ("depth", "range_m", "depth_range_m"),
        ("output", "nms_iou", "nms_iou"),
    ):
        if (value := getattr(options, name)) is not None:
            if not keys.get(part):
                raise InputError(
                    f"The description of {path} has no [{part}]. Leave `{name}` out, or add that."
                )
            changes = merged(changes, {part: {key: value}})
    return describe(merged(keys, changes), path)


def _fill_inputs(
    model: onnx.ModelProto, description: Description, size_px: tuple[int, int], path: Path
) -> None:
    """Inputs with a constant value become weights. Open sides are the batch's, then the image's."""
    for port in [one for one in model.graph.input if one.name in description.fill]:
        dims = dims_of(port)
        usual = (1,) * (len(dims) - 2) + size_px[::-1] if len(dims) > 2 else (1,) * len(dims)
        shape = [side or other for side, other in zip(dims, usual, strict=True)]
        try:
            value = np.full(shape, description.fill[port.name])
        except ValueError as error:
            raise InputError(f"{path} takes {port.name} of shape {dims}. Correct it under [fill].") from error
        value = value.astype(tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
        model.graph.initializer.append(numpy_helper.from_array(value, port.name))
        model.graph.input.remove(port)


def _plain(model: onnx.ModelProto, path: Path, shapes: dict[str, tuple[int, ...]]) -> onnx.ModelProto:
    """With float inputs of these shapes, also where the file takes bytes."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for port in copy.graph.input:
        port.CopyFrom(make_tensor_value_info(port.name, TensorProto.FLOAT, shapes[port.name]))
    for port in copy.graph.output:
        port.type.tensor_type.ClearField("shape")
    return plain_graph(copy, path, shapes[copy.graph.input[0].name])


def _without_nms(
    model: onnx.ModelProto,
    plain: onnx.ModelProto,
    description: Description,
    labels: Sequence[str],
    path: Path,
) -> tuple[onnx.ModelProto, float]:
    """The file up to its head, and the overlap of its NMS. TensorRT-RTX cannot build NMS."""
    graph, whole = GraphIndex(plain), GraphIndex(model)
    nms = next(node for node in graph.nodes if node.op_type == "NonMaxSuppression")
    before, width = (
        graph.upstream(nms.input[1:2]),
        sum(column_widths(description.output, len(labels)).values()),
    )
    axis = 1 if description.output.values == "first" else 2
    for name in (node.output[0] for node in reversed(graph.nodes) if node.name in before):
        shape = graph.shape(name)
        fits = len(shape) == 3 and all(shape) and shape[axis] == width and name in whole.producer
        if fits and len(nms.input) > 3 and nms.input[3] in graph.constants:
            builder = GraphBuilder(whole)
            for node in whole.nodes:
                builder.keep(node)
            head = onnx.ValueInfoProto(name=name)
            head.type.tensor_type.elem_type = whole.types.get(name) or TensorProto.FLOAT
            return builder.finish(outputs=[head]), round(graph.value(nms.input[3]).item(), 3)
    raise ModelError(f"The NMS in {path} cannot be taken off. Export it without NMS, or check `labels`.")
