"""Small graphs with the inputs and outputs of other projects' files."""

import json
import logging
import re
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rgbd_edge import Detector, Frame
from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import ParityError, RgbdError
from rgbd_edge.core.onnx_file import spec_of
from rgbd_edge.core.onnx_session import open_session
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.export.exporter import export_model
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.precision.fp16 import to_fp16
from rgbd_edge.export.precision.int8 import lay_out, quantize
from rgbd_edge.runtime.backends.tensorrt.builder import build_plan

LABELS = ["red", "blue"]
RED_LESS_BLUE = np.array([[1, 0, -1], [-1, 0, 1]])
IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def save(path, ports, nodes, metadata=None, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> file {ports} {{ {nodes} }}')
    for name, value in constants.items():
        value = np.asarray(value)
        typed = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        model.graph.initializer.append(numpy_helper.from_array(typed, name))
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def level(stride, box, bgr=False, scale=1.0, mean=0.0, std=1.0):
    """A layer in which a 16 px cell that is all red or all blue has a logit of 2. `box` is its bias."""
    gains = RED_LESS_BLUE * 10.0 * (stride == 16)
    order = slice(None, None, -1 if bgr else 1)
    weights = np.r_[np.zeros((len(box), 3)), (gains * std / scale)[:, order]]
    bias = np.r_[box, (gains * mean).sum(axis=1) - 8]
    return {
        f"w{stride}": weights[..., None, None] * np.full((stride, stride), stride**-2),
        f"b{stride}": bias,
    }


def conv(stride):
    return f"map{stride} = Conv <strides = [{stride}, {stride}]> (x, w{stride}, b{stride})\n"


def write_yolov5(path, width=96, height=64, metadata=None, ending="y = Identity (rows)", **more):
    x, y = np.meshgrid(np.arange(width // 16), np.arange(height // 16))
    offsets = np.zeros((1, 1, *x.shape, 7))
    offsets[0, 0, ..., 0], offsets[0, 0, ..., 1] = 16 * x, 16 * y
    nodes = f"""{conv(16)} split = Reshape (map16, by_anchor)
        last = Transpose <perm = [0, 1, 3, 4, 2]> (split)
        shares = Sigmoid (last)  scaled = Mul (shares, gains)  placed = Add (scaled, offsets)
        rows = Reshape (placed, flat)  {ending}"""
    shapes = {"by_anchor": [1, 1, 7, *x.shape], "flat": [1, x.size, 7]}
    floats = level(16, [0, 0, 0, 0, 20]) | {"gains": [16.0, 16, 32, 32, 1, 1, 1], "offsets": offsets}
    ports = f"(float[1, 3, {height}, {width}] x) => (float[?, ?, ?] y)"
    return save(path, ports, nodes, metadata, **shapes, **floats, **more)


def write_yolov7(path):
    """With its NMS, as --end2end writes it."""
    ending = """boxes, objectness, chances = Split <axis = 2> (rows, parts)
        by_class = Transpose <perm = [0, 2, 1]> (chances)
        kept = NonMaxSuppression <center_point_box = 1> (boxes, by_class, most, iou)
        wide = Unsqueeze (kept, first)  y = Cast <to = 1> (wide)"""
    return write_yolov5(path, ending=ending, parts=[4, 1, 2], most=[100], iou=[0.65], first=[0])


def write_yolox(path, width=96, height=64):
    nodes = "".join(f"{conv(n)} flat{n} = Reshape (map{n}, flat)\n" for n in (8, 16, 32))
    nodes += """all = Concat <axis = 2> (flat8, flat16, flat32)  box, logits = Split <axis = 1> (all, parts)
        chances = Sigmoid (logits)  head = Concat <axis = 1> (box, chances)
        y = Transpose <perm = [0, 2, 1]> (head)"""
    layers = [level(n, [0.5, 0.5, 0, 0, 20], bgr=True, scale=255) for n in (8, 16, 32)]
    ports = f"(float[1, 3, {height}, {width}] x) => (float[1, ?, 7] y)"
    return save(path, ports, nodes, flat=[1, 7, -1], parts=[4, 3], **layers[0], **layers[1], **layers[2])


def write_nanodet(path, width=96, height=64):
    """Six outputs. Each side is halfway between the bins 0 and 1."""
    nodes, constants = "", {}
    for n in 8, 16, 32:
        nodes += f"""{conv(n)} flat{n} = Reshape (map{n}, flat)
            rows{n} = Transpose <perm = [0, 2, 1]> (flat{n})
            sides{n}, logits{n} = Split <axis = 2> (rows{n}, parts)  chances{n} = Sigmoid (logits{n})\n"""
        constants |= level(n, [30, 30, 0, 0, 0, 0, 0, 0] * 4, True, 1, *IMAGENET)
    outputs = ", ".join(f"float[1, ?, ?] {kind}{n}" for kind in ("chances", "sides") for n in (32, 8, 16))
    ports = f"(float[1, 3, {height}, {width}] x) => ({outputs})"
    return save(path, ports, nodes, flat=[1, 34, -1], parts=[32, 2], **constants)


def write_detr(path, classes=2):
    x, y = (side.ravel() for side in np.meshgrid(np.arange(6), np.arange(4)))
    layer = level(16, [], False, 1, *IMAGENET)
    nodes = f"""{conv(16)} flat16 = Reshape (map16, flat)  rows = Transpose <perm = [0, 2, 1]> (flat16)
        padded = Pad (rows, margins, weak)  logits = Concat <axis = 2> (padded, background)
        mask = Cast <to = 1> (pixel_mask)  one = ReduceMin <keepdims = 0> (mask)
        pred_boxes = Mul (cells, one)"""
    ports = """(float[n, 3, 64, 96] x, int64[n, h, w] pixel_mask)
        => (float[1, ?, ?] logits, float[1, 24, 4] pred_boxes)"""
    cells = np.c_[(x + 0.5) / 6, (y + 0.5) / 4, x * 0 + 1 / 6, y * 0 + 1 / 4][None]
    fixed = {"margins": [0, 0, classes - 2, 0, 0, 0], "weak": -30.0, "background": np.zeros((1, 24, 1))}
    return save(path, ports, nodes, flat=[1, 2, -1], cells=cells, **fixed, **layer)


def write_fastestdet(path, width=96, height=64):
    """One map, with the objectness first. Sizes are shares of the input."""
    nodes = f"""{conv(16)} sure, box, logits = Split <axis = 1> (map16, parts)  chances = Sigmoid (logits)
        y = Concat <axis = 1> (sure, box, chances)"""
    box = [1, np.arctanh(0.5), np.arctanh(0.5), -np.log(width / 16 - 1), -np.log(height / 16 - 1)]
    ports = f"(float[1, 3, {height}, {width}] x) => (float[1, 7, ?, ?] y)"
    return save(path, ports, nodes, parts=[1, 4, 2], **level(16, box, bgr=True))


WRITERS = {
    "yolov5": write_yolov5,
    "yolov7": write_yolov7,
    "yolox": write_yolox,
    "nanodet": write_nanodet,
    "detr": write_detr,
    "fastestdet": write_fastestdet,
}


def imported(folder, name, **options):
    """FastestDet goes by the description in the manual."""
    if name == "fastestdet":
        manual = (Path(__file__).parents[2] / "docs/importing.md").read_text()
        (folder / "own.toml").write_text(re.search(r"```toml\n(# fastestdet.*?)```", manual, re.DOTALL)[1])
    (folder / "frames/color").mkdir(parents=True, exist_ok=True)  # quicker than simulated frames
    cv2.imwrite(str(folder / "frames/color/0.png"), squares().color)
    options = {"data": folder / "frames"} | options
    options = {"family": folder / "own.toml" if name == "fastestdet" else name, "labels": LABELS} | options
    return export_model(WRITERS[name](folder / "theirs.onnx"), folder / "ours.onnx", **options)


def squares(width=96, height=64, red=(16, 32), blue=(64, 16)):
    color = np.zeros((height, width, 3), np.uint8)
    for channel, (x, y) in (0, red), (2, blue):
        color[y : y + 16, x : x + 16, channel] = 255
    return Frame(color, np.ones((height, width), np.float32))


def found(path, frame):
    detections = Detector(path, backend="onnxruntime", threshold=0.4)(frame)
    return sorted(zip(detections.labels, detections.boxes.round(2).tolist(), strict=True))


@pytest.mark.parametrize("name", WRITERS)
def test_each_family_finds_its_squares_and_builds_at_each_precision(tmp_path, name):
    done = imported(tmp_path, name)
    assert found(done.path, squares()) == [("blue", [64, 16, 80, 32]), ("red", [16, 32, 32, 48])]
    best = Detector(done.path, backend="onnxruntime")(squares()).scores
    assert best == pytest.approx([0.8808 ** (0.4 if name == "fastestdet" else 1)] * 2, abs=1e-3)
    assert done.spec.nms_iou == {"yolov7": 0.65, "nanodet": 0.6, "detr": None}.get(name, 0.45)
    model, trt = onnx.load(done.path), pytest.importorskip("tensorrt_rtx")
    ranges = dict.fromkeys(lay_out(GraphIndex(model), "tensorrt").tensors, (0.0, 1.0))
    for graph in model, to_fp16(model), to_fp16(quantize(model, "tensorrt", ranges)):
        assert build_plan(trt, graph.SerializeToString())


def test_padding_goes_right_and_below_for_yolox_and_an_older_reader_refuses_that(tmp_path):
    done = imported(tmp_path, "yolox")
    assert (done.spec.format_version, imported(tmp_path, "yolov5").spec.format_version) == (2, 1)
    color = frame_inputs(squares(96, 48), done.spec)[0]["color"][0]
    assert (color[:48] == squares(96, 48).color).all()
    assert (color[48:] == 114).all()


@pytest.mark.parametrize("name", ["yolov5", "yolov7", "yolox", "nanodet", "fastestdet"])
@pytest.mark.parametrize("size_px", [(160, 96), (64, 96), (64, 64)], ids=str)
def test_a_fixed_file_runs_at_another_size(tmp_path, name, size_px):
    done = imported(tmp_path, name, size_px=size_px)
    x, y = size_px[0] - 16, size_px[1] - 32
    frame = squares(*size_px, red=(0, 16), blue=(x, y))
    assert found(done.path, frame) == [("blue", [x, y, x + 16, y + 16]), ("red", [0, 16, 16, 32])]
    assert "what the new size costs" in done.evidence.unchecked


def test_a_file_with_learned_positions_keeps_its_size(tmp_path):
    learned = np.random.default_rng(0).random((1, 24, 1))
    path = write_yolov5(tmp_path / "a.onnx", ending="y = Mul (rows, learned)", learned=learned)
    with pytest.raises(RgbdError, match=r"cannot take this `size_px`.*no grid"):
        export_model(path, tmp_path / "b.onnx", family="yolov5", labels=LABELS, size_px=(64, 64))


def test_cocos_80_names_fill_detrs_91_ids(tmp_path):
    path = write_detr(tmp_path / "a.onnx", classes=91)
    done = export_model(path, tmp_path / "b.onnx", family="detr", labels="coco")
    assert [label for label, _ in found(done.path, squares())] == ["hair drier", "toothbrush"]


def test_yolov5_is_known_by_its_metadata(tmp_path):
    path = write_yolov5(tmp_path / "a.onnx", metadata={"stride": "32", "names": "{0: 'red', 1: 'blue'}"})
    assert export_model(path, tmp_path / "b.onnx").spec.architecture == "yolov5"


def test_a_file_that_follows_the_contract_needs_only_labels(tmp_path):
    from rgbd_edge import open_source
    from rgbd_edge.core.model_files import STARTER_FP32

    model = onnx.load(STARTER_FP32)
    labels = spec_of(model).labels
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "bare.onnx")
    with pytest.raises(RgbdError, match="Add `labels`"):
        export_model(tmp_path / "bare.onnx", tmp_path / "ours.onnx")
    done = export_model(tmp_path / "bare.onnx", tmp_path / "ours.onnx", labels=labels)
    with open_source("simulated") as frames:
        frame = next(frames)
    assert found(done.path, frame) == found(STARTER_FP32, frame) != []


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("yolox", {"family": None}, r"does not say how it is fed.*yolov5, yolov7, yolox, nanodet"),
        ("yolox", {"family": "yolo9000"}, "no family and no file. The families are"),
        ("yolox", {"labels": None}, "Add `labels`"),
        ("yolox", {"labels": "coco"}, "80 for classes"),
        ("yolox", {"family": "yolov5"}, "only boxes within"),
        ("yolov5", {"family": "yolox"}, "24 cells"),
        ("yolov5", {"depth_range_m": (1, 2)}, r"has no \[depth\]"),
        ("yolov5", {"detections": "a.json", "data": None}, "Give those as `data`"),
        ("detr", {"family": "yolov5"}, "pixel_mask"),
    ],
)
def test_what_is_not_recorded_is_asked_for(tmp_path, name, options, message):
    with pytest.raises(RgbdError, match=message):
        imported(tmp_path, name, **options)
    assert not (tmp_path / "ours.onnx").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("resize: stretch", "is not TOML"),
        ('resize = "stretch"', "missing required field output"),
        ('family = "yolo"', "no family"),
        ('family = "yolov5"\n[color]\nscael = 1', r"unknown field scael in \[color\]"),
        ('family = "yolov5"\n[color]\nstd = 0', r"color\.std"),
        ('family = "yolov5"\n[depth]\nencoding = "range"\nscale = 1', "Add `depth_range_m`"),
        ('family = "yolov5"\n[output]\nbox = "distances"', "need strides"),
    ],
)
def test_a_faulty_description_is_refused_by_its_key(tmp_path, text, message):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(RgbdError, match=message):
        imported(tmp_path, "yolov5", family=tmp_path / "own.toml")


def fed(path, frame, tensor):
    """What our graph hands to the file's own input."""
    model = onnx.load(path)
    reader = next(node for node in model.graph.node if node.op_type == "Conv")
    model.graph.output.append(onnx.ValueInfoProto(name=reader.input[tensor]))
    inputs = frame_inputs(frame, spec_of(model))[0]
    return open_session(model.SerializeToString()).run(reader.input[tensor : tensor + 1], inputs)[0][0]


def write_fused(path, inputs, channels, joining="x = Abs (a)", metadata=None, deviation=0.02):
    nodes = f"""{joining} {conv(16)} shares = Sigmoid (map16)  rows = Reshape (shares, flat)
        y = Mul (rows, gains)"""
    weights = np.random.default_rng(0).normal(0, deviation, (5, channels, 16, 16))
    constants = {"w16": weights, "b16": np.zeros(5), "gains": np.array([[96.0], [64], [32], [32], [1]])}
    return save(
        path, f"({inputs}) => (float[1, 5, 24] y)", nodes, metadata, flat=[1, 5, 24], axis=[1], **constants
    )


def test_four_channels_are_fed_as_ultralytics_feeds_them(tmp_path):
    metadata = {"task": "detect", "names": "{0: 'part'}"}
    path = write_fused(tmp_path / "a.onnx", "float[1, 4, 64, 96] a", 4, metadata=metadata)
    done = export_model(path, tmp_path / "b.onnx", depth_range_m=(0.5, 3.05))
    random = np.random.default_rng(0)
    color, depth = random.integers(0, 256, (75, 150, 3), np.uint8), random.integers(0, 400, (75, 150)) / 100
    depth[:9, :9], depth[9:20, :9] = 0, np.nan
    picture = np.dstack([color[..., ::-1], np.rint(np.nan_to_num(depth) * 100 - 50).clip(0, 255)]).astype(
        "u1"
    )
    expected = np.pad(cv2.resize(picture, (96, 48)), [(8, 8), (0, 0), (0, 0)], constant_values=114)
    planes = fed(done.path, Frame(color, depth.astype(np.float32)), 0)
    np.testing.assert_allclose(planes.transpose(1, 2, 0) * 255, expected, atol=1e-3)
    assert done.spec.format_version == 2


JET = cv2.applyColorMap(np.uint8([[0, 0, 85, 255]]), cv2.COLORMAP_JET)[0].T[::-1] / 255


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('encoding = "meters"\nmean = 1\nstd = 2', [[-0.5, 0, 0.5, 4]]),
        ('encoding = "range"\nrange_m = [1, 4]', [[0, 0, 1 / 3, 1]]),
        ('encoding = "reversed"\nrange_m = [1, 4]', [[0, 1, 2 / 3, 0]] * 3),
        ('encoding = "inverse"\nrange_m = [1, 4]', [[0, 1, 1 / 3, 0]]),
        ('encoding = "inverse"\nrange_m = [1, 4]\nas_image = true', [[0, 1, 1 / 3, 0]]),
        ('encoding = "colors"\nrange_m = [1, 4]\ncolormap = "jet"\nchannel_order = "rgb"', JET),
    ],
)
def test_depth_in_its_own_input(tmp_path, keys, expected):
    (tmp_path / "own.toml").write_text(f'family = "ultralytics"\n[depth]\ninput = "d"\nscale = 1\n{keys}')
    inputs = f"float[1, {len(expected)}, 64, 96] d, float[1, 3, 64, 96] a"
    path = write_fused(tmp_path / "a.onnx", inputs, 3 + len(expected), "x = Concat <axis = 1> (a, d)")
    done = export_model(path, tmp_path / "b.onnx", family=tmp_path / "own.toml", labels=["part"])
    frame = Frame(squares().color, np.tile(np.float32([0, 1, 2, 9]), (64, 24)))
    np.testing.assert_allclose(fed(done.path, frame, 0)[3:, 0, :4], expected, atol=1e-5)
    assert build_plan(pytest.importorskip("tensorrt_rtx"), to_fp16(onnx.load(done.path)).SerializeToString())


def test_bgr_costs_nothing_where_convolutions_read_it(tmp_path):
    """Also behind a stack of every second row, as in YOLOX. The export's own check holds it to the file."""
    joining = """zero = Constant <value_ints = [0]> ()  one = Constant <value_ints = [1]> ()
        two = Constant <value_ints = [2]> ()  end = Constant <value_ints = [128]> ()
        even = Slice (a, zero, end, two, two)  odd = Slice (a, one, end, two, two)
        x = Concat <axis = 1> (even, odd)"""
    path = write_fused(tmp_path / "a.onnx", "float[1, 4, 128, 96] a", 8, joining)
    done = export_model(path, tmp_path / "b.onnx", family="ultralytics", labels=["a"], depth_range_m=(1, 2))
    assert "feed/bgr" not in {node.name for node in onnx.load(done.path).graph.node}


def test_bytes_with_the_channels_last(tmp_path):
    (tmp_path / "own.toml").write_text('family = "ultralytics"\nlayout = "nhwc"\n[color]\nscale = 255')
    joining = "t = Transpose <perm = [0, 3, 1, 2]> (a)  x = Cast <to = 1> (t)"
    path = write_fused(tmp_path / "a.onnx", "uint8[1, 64, 96, 3] a", 3, joining, deviation=1e-4)
    options = {"family": tmp_path / "own.toml", "labels": ["part"], "channel_order": "bgr"}
    done = export_model(path, tmp_path / "b.onnx", target="tensorrt", **options)
    assert (fed(done.path, squares(), 0).transpose(1, 2, 0) == squares().color[..., ::-1]).all()


class Squares(list):
    labels = tuple(LABELS)


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    """The same squares as labelled frames, and as pictures with the user's detections."""
    folder, samples, listed = tmp_path_factory.mktemp("references"), Squares(), {}
    (folder / "frames/color").mkdir(parents=True)
    for n in range(16):
        corners = (16 * (n % 3), 16 * (n % 4)), (48 + 16 * (n % 2), 16 * (n % 3))
        frame, boxes = squares(96, 64, *corners), [[x, y, x + 16, y + 16] for x, y in corners]
        samples.append(LabelledFrame(frame, Truth(np.float32(boxes), np.arange(2), np.zeros(2, bool))))
        cv2.imwrite(str(folder / f"frames/color/{n}.png"), frame.color[..., ::-1])
        if n % 4 == 1:
            pairs = zip(LABELS, boxes, strict=True)
            listed[f"{n}.png"] = [{"label": label, "score": 0.88, "box": box} for label, box in pairs]
    write_dataset(folder / "labelled", {"train": samples})
    (folder / "found.json").write_text(json.dumps(listed))
    return {
        "labels": {"data": folder / "labelled"},
        "detections": {"data": folder / "frames", "detections": folder / "found.json"},
    }


@pytest.mark.parametrize("kind", ["labels", "detections"])
def test_a_true_description_is_borne_out(tmp_path, references, kind):
    evidence = imported(tmp_path, "yolox", **references[kind]).evidence
    assert evidence.found.startswith("AP 1.000" if kind == "labels" else "8 of 8")
    assert "the channel order" not in evidence.unchecked


@pytest.mark.parametrize("kind", ["labels", "detections"])
@pytest.mark.parametrize(
    ("keys", "message"),
    [('channel_order = "rgb"', "with `channel_order` bgr"), ("scale = 1", "with color from 0 to 255")],
)
def test_a_wrong_description_leaves_no_file(tmp_path, references, kind, keys, message):
    (tmp_path / "own.toml").write_text(f'family = "yolox"\n[color]\n{keys}')
    with pytest.raises(ParityError, match=message):
        imported(tmp_path, "yolox", family=tmp_path / "own.toml", **references[kind])
    assert not (tmp_path / "ours.onnx").exists()


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ({"1": [{"label": "red", "score": 0.9, "box": [70, 40, 90, 60]}]}, "not borne out"),
        ({"1": [{"label": "cup", "score": 0.9, "box": [0, 0, 9, 9]}]}, "not among the model's"),
        ({"x": [{"label": "red", "score": 0.9, "box": [0, 0, 9, 9]}]}, "names the frame 'x'"),
        ({"1": []}, "has no box"),
        ([1], "of the form"),
    ],
)
def test_detections_that_show_nothing_do_not_pass(tmp_path, references, listed, message):
    (tmp_path / "found.json").write_text(json.dumps(listed))
    with pytest.raises(RgbdError, match=message):
        imported(tmp_path, "yolox", **references["detections"] | {"detections": tmp_path / "found.json"})


def test_without_a_reference_it_says_what_was_not_checked(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        assert imported(tmp_path, "yolox").evidence.found is None
    assert "Not checked: the channel order, the scale of color" in caplog.text
