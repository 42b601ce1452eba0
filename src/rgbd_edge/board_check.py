"""One run that tries a board's TensorRT on each kind of model, and writes a file that is safe to share."""

import getpass
import logging
import math
import os
import platform
import re
import sys
import time
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import cycle, product
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import msgspec
import numpy as np
import onnx
from onnx.helper import make_tensor_value_info

from rgbd_edge.bench.machine import machine_facts
from rgbd_edge.bench.report.files import check_places
from rgbd_edge.bench.speed import DETECT, Timing, measure_latency
from rgbd_edge.core.errors import BackendError, RgbdError, brief
from rgbd_edge.core.files import StrPath, write_atomic
from rgbd_edge.core.model_files import STARTER_FP32
from rgbd_edge.core.onnx_file import read_onnx, replace_metadata, spec_of
from rgbd_edge.core.parity import Parity
from rgbd_edge.core.progress import OnProgress, Progress
from rgbd_edge.core.spec import Precision
from rgbd_edge.core.system import FOLDER_VARIABLE, call_in_child
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.export.exporter import export_model
from rgbd_edge.export.graph import GraphBuilder, GraphIndex
from rgbd_edge.runtime import doctor
from rgbd_edge.runtime.backends.auto import has_gpu
from rgbd_edge.runtime.backends.tensorrt.engines import Engines
from rgbd_edge.runtime.detector import Detector

PRECISIONS: tuple[Precision, ...] = get_args(Precision)
SCENES, TIMED_FRAMES = range(32), 100
_CLASSES = 80
_TIMEOUT_S = 3600
# The operators of `models.network.top_candidates`, which a board without PyTorch cannot trace.
_BEST_PAIRS = """
    cell_best = ReduceMax <keepdims = 0> (chances, last_axis)
    cell_scores, cells = TopK (cell_best, count)
    cell_row = Gather (cells, first)
    kept = Gather <axis = 1> (chances, cell_row)
    flat = Flatten (kept)
    scores, pairs = TopK (flat, count)
    float_pairs = Cast <to = 1> (pairs)
    centered = Add (float_pairs, half)
    quotients = Div (centered, float_classes)
    places = Cast <to = 7> (quotients)
    firsts = Mul (places, classes)
    ids = Sub (pairs, firsts)
    class_ids = Cast <to = 6> (ids)
    chosen = GatherElements <axis = 1> (cells, places)
    chosen_row = Gather (chosen, first)
    boxes = Gather <axis = 1> (starter_boxes, chosen_row)
"""
_YOLO_HEAD = """
    near, far = Split <axis = 2, num_outputs = 2> (starter_boxes)
    doubled = Add (near, far)
    centers = Mul (doubled, half)
    sides = Sub (far, near)
    rows = Concat <axis = 2> (centers, sides, chances)
    output0 = Transpose <perm = [0, 2, 1]> (rows)
"""


@dataclass
class Trial:
    """One model at one precision. What comes after a `fault` is missing.

    Attributes:
        export_parity: The lowered file against FP32, on the CPU.
        engine_parity: The engine against its file on ONNX Runtime.
        network: The time of the graph alone, by back end.
        detect: The time from a frame to boxes with positions, by back end.
        warnings: Those that were logged, such as that the engine had to be weakly typed.
    """

    model: str
    precision: Precision
    fault: str | None = None
    export_parity: Parity | None = None
    engine_parity: Parity | None = None
    build_s: float | None = None
    network: dict[str, Timing] = field(default_factory=dict)
    detect: dict[str, Timing] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        times = ", ".join(f"{one.p50_ms:.2f} ms on {backend}" for backend, one in self.network.items())
        return f"{self.model} {self.precision}: {f'FAILED. {self.fault}' if self.fault else times}"


@dataclass
class BoardReport:
    """What `check_board` found. `tensorrt` says how the tiny engine ran, or why no engine was tried."""

    machine: dict[str, str]
    tensorrt: str
    passed: bool
    board_trials: list[Trial] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join([self.tensorrt, *map(str, self.board_trials)])


def check_board(output: StrPath = "board.json", on_progress: OnProgress | None = None) -> BoardReport:
    """Export, build, check and time the starter, a many-class model and an import, at each precision.

    It needs no PyTorch and no network, and sees only simulated frames. Without TensorRT, it measures the CPU.

    Args:
        output: The JSON file. It is written after each trial, and holds no path, user name or host name.
        on_progress: Told of each trial as it ends.
    """
    path = Path(output).expanduser()
    check_places({"board": path})
    answer = doctor.ask(doctor.try_backend, doctor.TENSORRT)
    engines = answer.outcome == "ok"
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        state = f"{answer.text}." if engines else f"No engine was tried. {answer.text}"
        facts = machine_facts(["tensorrt"] * engines)
        report, passed = BoardReport(facts, _anonymous(state, folder), False), engines or not has_gpu()
        write_dataset(folder / "data", {"train": SimulatedDataset(SCENES)})
        cases = list(product(write_models(folder).items(), PRECISIONS))
        for done, ((name, model), precision) in enumerate(cases, 1):
            trial = Trial(name, precision)
            try:  # in a process of its own, so that a crash in TensorRT costs only this trial
                trial = call_in_child(_try, trial, model, engines, timeout_s=_TIMEOUT_S)
            except BackendError as error:
                trial.fault = str(error)
            trial.fault = trial.fault and _anonymous(trial.fault, folder)
            trial.warnings = [_anonymous(one, folder) for one in trial.warnings]
            report.board_trials.append(trial)
            passed &= not trial.fault
            report.passed = passed and done == len(cases)
            write_atomic(path, msgspec.json.format(msgspec.json.encode(report)) + b"\n")
            if on_progress:
                on_progress(Progress("checked", done, len(cases), f"{name} {precision}", milestone=True))
    return report


def _try(trial: Trial, model: Path, engines: bool) -> Trial:
    folder = model.parent
    os.environ[FOLDER_VARIABLE] = str(folder / "cache")
    logging.getLogger("rgbd_edge").addHandler(log := BufferingHandler(sys.maxsize))
    exported = folder / f"{model.stem}.{trial.precision}.onnx"
    try:
        # These few frames say little about AP, and it is the engine that is on trial.
        result = export_model(
            model,
            exported,
            precision=trial.precision,
            target="tensorrt",
            data=folder / "data",
            max_ap_drop_points=math.inf,
        )
        trial.export_parity = result.lowered.parity if result.lowered else result.parity
        dataset = open_dataset(folder / "data", "train")
        frames = [dataset[index].frame for index in range(len(dataset))]
        if engines:
            start_s = time.monotonic()
            trial.engine_parity = Engines(exported).prepare(frames)[1]
            trial.build_s = time.monotonic() - start_s
        backends = ["tensorrt"] * engines + ["onnxruntime"]
        latencies = measure_latency(
            [Detector(exported, one) for one in backends], cycle(frames), TIMED_FRAMES
        )
        for backend, latency in zip(backends, latencies, strict=True):
            trial.network[backend], trial.detect[backend] = latency.stages["network"], latency.stages[DETECT]
    except RgbdError as error:
        trial.fault = str(error)
    warnings = (brief(one.getMessage()) for one in log.buffer if one.levelno >= logging.WARNING)
    trial.warnings = [text for text in dict.fromkeys(warnings) if not text.startswith("Building ")]
    return trial


def _anonymous(text: str, scratch: Path) -> str:
    """Messages name files, and their paths can name the user."""
    text = re.sub(r"(?<![\w.:])~?(/[^\s/'\"]+)+/", "", text.replace(f"{scratch}{os.sep}", ""))
    names = [platform.node()]
    with suppress(OSError, KeyError):  # a container's user may have no name
        names.append(getpass.getuser())
    for name in filter(None, names):
        text = re.sub(rf"\b{re.escape(name)}\b", "[private]", text)
    return text


def write_models(folder: Path) -> dict[str, Path]:
    """Both of the others are the starter with another ending, so they find things and need no download."""
    starter = read_onnx(STARTER_FP32)
    inner = _with_tensors_renamed(starter)
    graphs = {"starter": starter, "many classes": _many_classes(inner, starter), "import": _yolo_file(inner)}
    paths = {name: folder / f"{name.replace(' ', '-')}.onnx" for name in graphs}
    for name, graph in graphs.items():
        onnx.save(graph, paths[name])
    return paths


def _with_tensors_renamed(starter: onnx.ModelProto) -> onnx.ModelProto:
    """All but its inputs begin with starter_, which leaves every other name to the new ending."""
    inner, inputs = deepcopy(starter), {"", *(one.name for one in starter.graph.input)}
    del inner.graph.value_info[:]
    for names in (names for node in inner.graph.node for names in (node.input, node.output)):
        names[:] = [name if name in inputs else f"starter_{name}" for name in names]
    for tensor in *inner.graph.initializer, *inner.graph.output:
        tensor.name = f"starter_{tensor.name}"
    return inner


def _many_classes(inner: onnx.ModelProto, starter: onnx.ModelProto) -> onnx.ModelProto:
    builder, spec = GraphBuilder(graph := GraphIndex(inner)), spec_of(starter)
    count = _spread_over_classes(builder, graph)
    builder.add_text(
        _BEST_PAIRS,
        count=np.array([count], np.int64),
        first=np.int64(0),
        classes=np.int64(_CLASSES),
        float_classes=np.float32(_CLASSES),
    )
    model = builder.finish(outputs=starter.graph.output)
    added = sorted({node.name for node in model.graph.node} - {node.name for node in graph.nodes})
    labels = tuple(f"class {number}" for number in range(_CLASSES))
    return replace_metadata(model, spec.replace(labels=labels, fp32_nodes=(*spec.fp32_nodes, *added)))


def _yolo_file(starter: onnx.ModelProto) -> onnx.ModelProto:
    """A color detector with the input, output and metadata of an Ultralytics export."""
    builder, (width, height) = GraphBuilder(graph := GraphIndex(starter)), spec_of(starter).size_px
    builder.add_text(
        "levels = Mul (images, white)  color = Transpose <perm = [0, 2, 3, 1]> (levels)",
        white=np.float32(255),
        depth=np.zeros((1, height, width), np.float32),
    )
    count = _spread_over_classes(builder, graph)
    builder.add_text(_YOLO_HEAD)
    model = builder.finish(
        [make_tensor_value_info("images", onnx.TensorProto.FLOAT, [1, 3, height, width])],
        [make_tensor_value_info("output0", onnx.TensorProto.FLOAT, [1, 4 + _CLASSES, count])],
    )
    names = {number: f"class {number}" for number in range(_CLASSES)}
    onnx.helper.set_model_props(model, {"task": "detect", "names": str(names)})
    return model


def _spread_over_classes(builder: GraphBuilder, starter: GraphIndex) -> int:
    """Add the starter, and `chances` of many classes for each of its candidates. Returns their number."""
    for node in starter.nodes:
        builder.keep(node)
    own = np.arange(len(spec_of(starter.model).labels))
    shares = np.zeros((len(own), _CLASSES), np.float32)
    shares[own, -1 - own], shares[own, own] = 1, 0.5  # a best class and a second
    builder.add_text(
        """
        class_shares = Gather (shares, starter_class_ids)
        score_column = Unsqueeze (starter_scores, last_axis)
        chances = Mul (score_column, class_shares)
        """,
        shares=shares,
        last_axis=np.array([2], np.int64),
        half=np.float32(0.5),
    )
    return starter.shape("starter_scores")[1]
