"""Hand-built graphs with the inputs, outputs and metadata of Ultralytics' files."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnxruntime.quantization import quantize_dynamic

from rgbd_edge import Detector, Frame
from rgbd_edge.core.errors import ParityError, RgbdError
from rgbd_edge.core.onnx_file import replace_metadata, spec_of
from rgbd_edge.export.exporter import export_model
from rgbd_edge.export.importers import foreign
from rgbd_edge.runtime.backends.tensorrt.builder import build_plan

# Each 16 px cell of a 96x64 input scores its mean red and green, and predicts itself as the box.
HEAD = """
    logits = Conv <strides = [16, 16]> (images, weights, bias)
    maps = Sigmoid (logits)
    chances = Reshape (maps, flat)
    head = Concat <axis = 1> (cells, chances)
"""
ROWS = """
    best = ReduceMax <axes = [1]> (chances)
    ids = ArgMax <axis = 1> (chances)
    classes = Cast <to = 1> (ids)
    columns = Concat <axis = 1> (corners, best, classes)
    rows = Transpose <perm = [0, 2, 1]> (columns)
"""
NMS = """
    head_scores = Gather <axis = 1> (head, class_rows)
    head_best = ReduceMax <axes = [1]> (head_scores)
    sure = Greater (head_best, confidence)
    gate = Cast <to = 1> (sure)
    gated = Mul (head_best, gate)
    boxes = Transpose <perm = [0, 2, 1]> (corners)
    triples = NonMaxSuppression (boxes, gated, most, iou, confidence)
    kept = Gather <axis = 1> (triples, third)
    output0 = Gather <axis = 1> (rows, kept)
"""
ENDINGS = {
    "raw": "output0 = Identity (head)",
    "end-to-end": ROWS + "output0 = Identity (rows)",
    "nms on centers": ROWS + NMS,
    "nms on corners": ROWS + NMS,
}


def write_yolo(path, kind="raw", half=False, shape="1, 3, 64, 96", opset=17, **metadata):
    x, y = (side.ravel() for side in np.meshgrid(np.arange(0, 96, 16), np.arange(0, 64, 16)))
    corners, centers = np.array([[x, y, x + 16, y + 16]]), np.array([[x + 8, y + 8, x * 0 + 16, y * 0 + 16]])
    weights = np.array([[1, -1, 0], [-1, 1, 0]])[..., None, None] * np.full((16, 16), 6 / 256)
    floats = {"weights": weights, "bias": [-3, -3.5], "corners": corners, "confidence": [0.25], "iou": [0.45]}
    floats["cells"] = corners if kind == "nms on corners" else centers
    integers = {"flat": [1, 2, -1], "class_rows": [4, 5], "most": [300], "third": 2}
    kind_of_float = "float16" if half else "float"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> yolo ({kind_of_float}[{shape}] images) => '
        f"({kind_of_float}[1, ?, ?] output0) {{ {HEAD} {ENDINGS[kind]} }}"
    )
    for values, dtype in (floats, np.float16 if half else np.float32), (integers, np.int64):
        model.graph.initializer.extend(
            numpy_helper.from_array(np.array(value, dtype), name) for name, value in values.items()
        )
    stated = {"task": "detect", "imgsz": "[64, 96]", "names": "{0: 'tomate mûre', 1: \"it's green\"}"}
    onnx.helper.set_model_props(model, stated | metadata)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    "options",
    [{"kind": kind} for kind in ENDINGS]
    + [{"half": True}, {"shape": "n, 3, h, w"}, {"opset": 12}, {"opset": 22}],
    ids=str,
)
def test_a_red_square_is_found_where_it_is_in_wide_and_tall_frames(tmp_path, options):
    output = tmp_path / "out.onnx"
    done = export_model(write_yolo(tmp_path / "yolo.onnx", **options), output)
    assert done.spec.labels == ("tomate mûre", "it's green")
    assert (done.spec.resize, done.spec.pad_value) == ("letterbox", 114)
    assert done.spec.nms_iou == {"raw": 0.7, "end-to-end": None}.get(options.get("kind", "raw"), 0.45)
    assert "NonMaxSuppression" not in {node.op_type for node in onnx.load(output).graph.node}
    detector = Detector(output, backend="onnxruntime")
    for shape in (64, 192, 3), (128, 64, 3):
        color = np.zeros(shape, np.uint8)
        color[32:64, 0:32, 0] = 255
        found = detector(Frame(color, None))
        assert (found.boxes.tolist(), found.class_ids.tolist()) == ([[0, 32, 32, 64]], [0])


def test_it_is_lowered_and_builds_on_tensorrt(tmp_path):
    output = tmp_path / "out.onnx"
    done = export_model(write_yolo(tmp_path / "yolo.onnx", "nms on centers"), output, precision="fp16")
    assert done.spec.precision == "fp16"
    assert TensorProto.FLOAT16 in {tensor.data_type for tensor in onnx.load(output).graph.initializer}
    assert build_plan(pytest.importorskip("tensorrt_rtx"), output.read_bytes())


def test_a_graph_that_resizes_another_way_is_not_written(tmp_path, monkeypatch):
    def stretching(*parts):
        graph = wrap(*parts)
        return replace_metadata(graph, spec_of(graph).replace(resize="stretch"))

    wrap = foreign.wrap
    monkeypatch.setattr(foreign, "wrap", stretching)
    with pytest.raises(ParityError, match=r"differs from yolo\.onnx"):
        export_model(write_yolo(tmp_path / "yolo.onnx"), tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("options", "size_px", "message"),
    [
        ({"task": "pose"}, None, "'pose' model"),
        ({"names": "dict(enumerate('ab'))"}, None, "not plain data"),
        ({"names": "{1: 'a', 2: 'b'}"}, None, "count from 0"),
        ({"names": "['a']"}, None, "not a detector's output"),
        ({"shape": "2, 3, 64, 96"}, None, "batch=1"),
        ({"shape": "1, 4, 64, 96"}, None, "Add `depth_range_m`"),
        ({"shape": "n, 3, h, w", "imgsz": "None"}, None, "Add `size_px`"),
        ({"shape": "n, 3, h, w"}, (50, 50), "multiples of its stride"),
        ({"shape": "1, 5, 64, 96"}, None, "has 5 channels"),
        ({"kind": "nms on corners", "args": "{'agnostic_nms': True}"}, None, "agnostic_nms"),
    ],
)
def test_what_cannot_be_imported_is_refused_by_its_cause(tmp_path, options, size_px, message):
    with pytest.raises(RgbdError, match=message):
        export_model(write_yolo(tmp_path / "yolo.onnx", **options), tmp_path / "out.onnx", size_px=size_px)


def test_a_dynamically_quantized_file_is_refused_as_quantized(tmp_path):
    quantize_dynamic(write_yolo(tmp_path / "yolo.onnx"), tmp_path / "int8.onnx")
    with pytest.raises(RgbdError, match="is quantized already"):
        export_model(tmp_path / "int8.onnx", tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()
