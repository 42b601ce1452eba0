"""Another exporter's graph in the form that ours have, which lowering and TensorRT rely on."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnxruntime as ort

from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.onnx_file import OPSET, cast_to_fp32, read_onnx
from rgbd_edge.runtime.backends.onnx_runtime import open_session


def plain_graph(original: onnx.ModelProto, path: Path, input_shape: tuple[int, ...]) -> onnx.ModelProto:
    """A copy in FP32 at our opset, with one input shape, folded constants and a name for each node."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    cast_to_fp32(model)
    for side, length in zip(model.graph.input[0].type.tensor_type.shape.dim, input_shape, strict=True):
        side.dim_value = length
    model = _folded(model, path)
    try:
        model = onnx.version_converter.convert_version(model, OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise ModelError(f"{path} cannot be converted to opset {OPSET}. Export it with opset=17.") from error
    model = _folded(model, path)  # converting adds Constant nodes
    names = set()
    for index, node in enumerate(model.graph.node):
        if not node.name or node.name in names:
            node.name = f"{node.op_type}#{index}"
        names.add(node.name)
    return model


def _folded(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """ONNX Runtime's basic level uses standard operators only, and needs neither torch nor onnxscript."""
    with TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.log_severity_level = 4  # errors arrive as exceptions
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        open_session(model.SerializeToString(), path, options, "CPUExecutionProvider")
        folded = read_onnx(Path(options.optimized_model_filepath))
    standard = [one for one in folded.opset_import if not one.domain]
    del folded.opset_import[:]
    folded.opset_import.extend(standard)
    return folded
