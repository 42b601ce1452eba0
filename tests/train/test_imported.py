"""Adding depth to a color detector that came through the import path."""

import numpy as np
import onnx
import pytest
import torch
from tiny_detectors import ANCHORS_PX, HEIGHT, LABELS, LICENCE, WIDTH, write_detector
from typer.testing import CliRunner

from rgbd_edge.cli.train import app
from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.model_files import STARTER_CHECKPOINT
from rgbd_edge.core.onnx_file import read_onnx
from rgbd_edge.core.onnx_session import open_session
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.export.exporter import export_model
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.precision.fp16 import to_fp16
from rgbd_edge.export.precision.int8 import lay_out, quantize
from rgbd_edge.export.precision.targets import TARGETS
from rgbd_edge.models.checkpoint import (
    load_checkpoint,
    read_spec,
    read_tensors,
    save_checkpoint,
    write_tensors,
)
from rgbd_edge.models.imported.head import Decoded, cells
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from rgbd_edge.runtime.backends.tensorrt.builder import build_plan
from rgbd_edge.train.fit import fit
from rgbd_edge.train.onnx_start import load_onnx
from rgbd_edge.train.recipe import Recipe
from rgbd_edge.train.start import initial_network
from rgbd_edge.train.sweep import sweep
from rgbd_edge.train.trainer import RelativeAdam

FAMILIES = ["yolov8", "yolox", "yolov5"]
SHORT = {"steps": 4, "batch_size": 2}


class Scenes(list):
    def __init__(self, *labels):
        scenes = SimulatedDataset(range(3), (WIDTH, HEIGHT))
        super().__init__(scenes[index] for index in range(len(scenes)))
        self.labels = labels


@pytest.fixture(scope="module")
def scenes():
    return Scenes("box", "person")


@pytest.fixture(scope="module", params=FAMILIES)
def parent(request, tmp_path_factory):
    return write_detector(tmp_path_factory.mktemp("parent") / f"{request.param}.onnx", request.param)


def pictures():
    random = torch.Generator().manual_seed(1)
    color = torch.randint(256, (1, HEIGHT, WIDTH, 3), dtype=torch.uint8, generator=random)
    return color, 1 + torch.rand(1, HEIGHT, WIDTH, generator=random)


def started(parent, labels, inputs="both", **options):
    recipe = Recipe(init=str(parent), inputs=inputs, options=options)
    return initial_network(recipe, Scenes(*labels)).eval().requires_grad_(False)


def test_it_starts_with_the_detections_of_its_file(parent):
    color, depth = pictures()
    boxes, scores, class_ids = open_session(parent).run(None, {"color": color.numpy()})
    ours, logits = started(parent, LABELS).dense(color, depth)
    best, ids = logits[0].sigmoid().max(dim=1)
    np.testing.assert_allclose(best.topk(scores.shape[1]).values, scores[0], atol=1e-5)
    order = (ours[0] - torch.from_numpy(boxes[0, :, None])).abs().amax(dim=2).argmin(dim=1)  # scores may tie
    np.testing.assert_allclose(best[order], scores[0], atol=1e-5)
    np.testing.assert_allclose(ours[0, order], boxes[0], atol=1e-2, rtol=1e-4)
    assert ids[order].tolist() == class_ids[0].tolist()


@pytest.mark.parametrize(("level", "joins"), [(2, "2345"), (3, "345"), (5, "5")])
def test_depth_starts_as_an_exact_no_op_and_each_join_reaches_the_boxes(parent, level, joins):
    (color, depth), fused = pictures(), started(parent, LABELS, fuse_at=level)
    alone = started(parent, LABELS, "color").dense(color, None)
    assert all(map(torch.equal, fused.dense(color, depth), alone))
    assert "".join(fused.joins) == joins
    for join in fused.joins.values():
        join.weight.fill_(10)
        assert not torch.equal(fused.dense(color, depth)[0], alone[0])
        join.weight.zero_()


def test_a_new_depth_stream_begins_as_the_starters_and_a_trained_one_stays(parent, tmp_path):
    fused, starter = started(parent, LABELS), load_checkpoint(STARTER_CHECKPOINT)
    for key, stage in starter.depth_stages.items():
        torch.testing.assert_close(fused.depth_stages[key].state_dict(), stage.state_dict())
    fused.depth_stages["2"][0].weight.fill_(1)
    save_checkpoint(fused, path := tmp_path / "fused.safetensors")
    assert (started(path, LABELS).depth_stages["2"][0].weight == 1).all()
    assert started(parent, LABELS, depth_colors=True).depth_stages["2"][0].in_channels == 3


def test_classes_carry_over_by_name(parent):
    color, depth = pictures()
    old, new = (
        network.head(network.features(color, depth)).classes[0]
        for network in (started(parent, LABELS), started(parent, ("Dog", "bolt", "sofa", "person")))
    )
    torch.testing.assert_close(new, torch.stack([old[:, 3], old.mean(dim=1), old[:, 1], old[:, 0]], dim=1))


def test_anchors_are_read_from_the_graph_and_cells_lie_under_their_boxes(tmp_path):
    network = started(write_detector(tmp_path / "a.onnx", "yolov5"), LABELS)
    for level in network.layout.levels:
        np.testing.assert_allclose(level.anchors_px, ANCHORS_PX[level.stride_px], rtol=1e-4)
    centers_px, strides_px, _ = cells(network.layout.levels, (WIDTH, HEIGHT))
    boxes = network.dense(*pictures())[0][0].numpy()
    assert (np.abs((boxes[:, :2] + boxes[:, 2:]) / 2 - centers_px) <= strides_px + 1e-3).all()


def test_logits_with_an_objectness_stay_finite():
    values = torch.tensor([-200.0, -3, 0, 4, 200])
    decoded = Decoded(values, values[None], values[:, None])
    assert decoded.logits().isfinite().all()
    torch.testing.assert_close(decoded.logits().sigmoid(), decoded.scores())


def test_folded_filters_move_in_proportion_to_their_size():
    sizes = torch.tensor([1e-3, 1.0]).reshape(2, 1, 1, 1)
    kernel = torch.nn.Parameter(sizes * torch.ones(2, 3, 1, 1))
    kernel.grad = torch.ones_like(kernel)
    RelativeAdam([kernel], lr=0.02).step()
    torch.testing.assert_close(kernel.detach() / sizes, torch.full_like(kernel, 0.99))


def test_training_lowers_the_loss_and_moves_all_but_the_first_stages(parent, scenes, tmp_path):
    losses = []
    result = fit(
        scenes,
        tmp_path / "a.safetensors",
        init=parent,
        size_px=(64, 64),
        steps=70,
        batch_size=4,
        learning_rate=0.02,
        on_progress=lambda progress: losses.append(float(progress.detail.rpartition("loss ")[2])),
    )
    assert np.mean(losses[-10:]) < 0.9 * np.mean(losses[:10])
    network, before = load_checkpoint(result.path), load_onnx(parent).body.state_dict()
    assert all(join.weight.any() for join in network.joins.values())
    kept = [torch.equal(before[name], tensor) for name, tensor in network.body.state_dict().items()]
    assert kept == [True] * 4 + [False] * (len(kept) - 4)


def test_the_checkpoint_stands_alone_exports_and_builds(parent, scenes, tmp_path):
    (copy := tmp_path / "parent.onnx").write_bytes(parent.read_bytes())
    result = fit(scenes, tmp_path / "a.safetensors", init=copy, **SHORT)
    copy.unlink()
    assert str(tmp_path).encode() not in result.path.read_bytes()
    again = fit(scenes, tmp_path / "b.safetensors", init=result.path, fuse_at=2, **SHORT)
    assert LICENCE in again.licence_notice
    exported = export_model(again.path, tmp_path / "b.onnx", size_px=(128, 96))
    spec, model = exported.spec, read_onnx(exported.path)
    assert (spec.inputs, spec.labels, spec.pad_value) == ("both", scenes.labels, 114)
    assert (spec.options["licence"], spec.options["parent"]) == (LICENCE, parent.stem)
    lowered = {}
    for target in TARGETS:
        layout = lay_out(GraphIndex(model), target)
        assert {"joins.3", "depth_stages.3.0.0"} <= set(layout.layers)
        lowered[target] = quantize(model, target, dict.fromkeys(layout.tensors, (-4.0, 4.0)))
    assert np.isfinite(OnnxRuntimeBackend(lowered["cpu"].SerializeToString()).run()["boxes"]).all()
    assert TARGETS["tensorrt"].unsupported(GraphIndex(model)) == []
    trt = pytest.importorskip("tensorrt_rtx")
    assert len(build_plan(trt, to_fp16(lowered["tensorrt"]).SerializeToString())) > 10_000


def test_a_resumed_run_ends_with_the_same_bytes(scenes, tmp_path):
    def interrupt(progress):
        if progress.done == 0.5:
            raise KeyboardInterrupt

    settings = SHORT | {"init": write_detector(tmp_path / "a.onnx"), "validation": scenes}
    whole = fit(scenes, tmp_path / "whole.safetensors", **settings)
    with pytest.raises(KeyboardInterrupt):
        fit(scenes, tmp_path / "broken.safetensors", on_progress=interrupt, **settings)
    resumed = fit(scenes, tmp_path / "broken.safetensors", resume=True, **settings)
    assert resumed.path.read_bytes() == whole.path.read_bytes()


def test_the_command_trains_on_color_alone_and_says_that_the_licence_is_unknown(scenes, tmp_path):
    write_dataset(tmp_path / "data", {"train": scenes})
    parent, output = write_detector(tmp_path / "a.onnx", options={}), tmp_path / "a.safetensors"
    line = ["fit", str(tmp_path / "data"), "-o", output, "--init", parent, "--inputs", "color"]
    done = CliRunner().invoke(app, [*map(str, line), "--steps", "1", "--batch-size", "2"])
    assert "keeps its licence, which that file does not state" in done.stdout, done.output
    assert read_spec(output).inputs == "color"
    assert not any("depth" in name or "joins" in name for name in read_tensors(output)[0])


def test_a_sweep_compares_its_levels_with_both_baselines(scenes, tmp_path):
    settings = {"init": write_detector(tmp_path / "a.onnx"), "validation": scenes, "seeds": 1} | SHORT
    with pytest.raises(InputError, match="from 2 to 5, not 0"):
        sweep(scenes, tmp_path / "sweep", levels=[0], **settings)
    report = sweep(scenes, tmp_path / "sweep", levels=[3, 5], **settings)
    assert [row.candidate.name for row in report.rows] == ["color-only", "depth-only", "level-3", "level-5"]
    assert list(load_checkpoint(tmp_path / "sweep/runs/level-5-seed-0.safetensors").joins) == ["5"]


def attention(g, x):
    return g("MatMul", g("Softmax", g("MatMul", x, g("Transpose", x, perm=[0, 1, 3, 2]))), x)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"extra": attention}, "attention layers, as a transformer does .MatMul at"),
        ({"extra": lambda g, x: g("Elu", x)}, "does not know its operator Elu, at 'Elu"),
        ({"extra": lambda g, x: g("DequantizeLinear", g("QuantizeLinear", x, 0.1), 0.1)}, "is quantized"),
        ({"extra": lambda g, x: g("Add", x, np.ones((8, 12)))}, "suits one input size"),
        ({"extra": lambda g, x: g("HardSigmoid", x, alpha=0.9)}, "does not give the file's detections"),
        ({"reach": 0.7}, "head is of an unknown kind"),
        ({"precision": "fp16"}, "is fp16"),
        ({"inputs": "both"}, "reads depth already"),
        ({"architecture": "compact"}, "Give `init` its checkpoint"),
    ],
)
def test_a_file_that_cannot_be_trained_is_refused_by_name(changes, message, scenes, tmp_path):
    parent = write_detector(tmp_path / "theirs.onnx", **changes)
    with pytest.raises(ModelError, match=f"theirs.onnx.*{message}"):
        fit(scenes, tmp_path / "a.safetensors", init=parent)
    assert list(tmp_path.iterdir()) == [parent]


def test_a_file_that_was_not_imported_is_sent_to_the_importer(scenes, tmp_path):
    model = read_onnx(path := write_detector(tmp_path / "a.onnx"))
    del model.metadata_props[:]
    onnx.save(model, path)
    with pytest.raises(ModelError, match="Run rgbd-export on it"):
        fit(scenes, tmp_path / "a.safetensors", init=path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fuse_at": 1}, "from 2 to 5, not 1"),
        ({"width": 0.5}, "`width` does not suit imported"),
        ({"size_px": (100, 64)}, "multiples of 32"),
        ({"model": "compact"}, "needs a compact model"),
        ({"model": "imported", "init": None}, "Give `init` the .onnx file"),
    ],
)
def test_settings_that_do_not_suit_it_are_refused(settings, message, scenes, tmp_path):
    with pytest.raises(InputError, match=message):
        fit(scenes, tmp_path / "a.safetensors", **{"init": write_detector(tmp_path / "a.onnx")} | settings)


@pytest.mark.parametrize(("old", "new"), [('"SiLU"', '"Eval"'), ('["Cast",[0]', '["Cast",[9]')])
def test_a_checkpoint_with_a_damaged_layout_is_refused(old, new, tmp_path):
    network = load_onnx(write_detector(tmp_path / "a.onnx"))
    metadata = {key: text.replace(old, new) for key, text in network.spec.to_metadata().items()}
    write_tensors(tmp_path / "a.safetensors", network.state_dict(), metadata)
    with pytest.raises(ModelError):
        load_checkpoint(tmp_path / "a.safetensors")
