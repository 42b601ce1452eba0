import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rgbd_edge import Detector
from rgbd_edge.core.detections import Detections, LabelledFrame, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import STARTER_CHECKPOINT
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.models.checkpoint import load_checkpoint, read_spec
from rgbd_edge.train.batches import Batches
from rgbd_edge.train.fit import fit
from rgbd_edge.train.outputs import resume_path
from rgbd_edge.train.recipe import Recipe
from rgbd_edge.train.start import initial_network
from rgbd_edge.train.trainer import KernelMuon, Trainer
from rgbd_edge.train.validation import Found

SCENES = SimulatedDataset(range(6), (128, 96))
SHORT = {"size_px": (128, 96), "init": "random", "steps": 10, "batch_size": 2}


def changed(**changes):
    return SHORT | changes


def interrupt_halfway(progress):
    if progress.done == 0.5:
        raise KeyboardInterrupt


class Squares(list):
    labels = ("square",)

    def __init__(self, corners):
        for x, y in corners:
            color, depth = np.full((64, 64, 3), 40, np.uint8), np.full((64, 64), 2, np.float32)
            color[y : y + 24, x : x + 24], depth[y : y + 24, x : x + 24] = 220, 1
            boxes = np.array([[x, y, x + 24, y + 24]], np.float32)
            self.append(LabelledFrame(Frame(color, depth), Truth(boxes, np.zeros(1, int), np.zeros(1, bool))))


def curves_of(folder):
    """As TensorBoard's own reader sees them."""
    log = EventAccumulator(str(folder)).Reload()
    return {tag: {one.step: one.value for one in log.Scalars(tag)} for tag in log.Tags()["scalars"]}


def test_training_from_random_weights_learns(tmp_path):
    training, unseen = Squares([(5, 8), (30, 12), (18, 33)]), Squares([(11, 20), (27, 29), (20, 4)])
    last = fit(
        training,
        tmp_path / "a.safetensors",
        validation=unseen,
        **changed(size_px=(64, 64), steps=300, batch_size=4, learning_rate=0.01),
    )
    assert last.accuracy.ap50 > 0.8
    assert (last.epochs, last.warnings) == (400, ())
    assert read_spec(last.path).threshold == last.threshold
    with Detector(last.path, threshold=last.threshold) as detector:
        assert [len(detector(sample.frame)) for sample in unseen] == [1, 1, 1]
    curves = curves_of(tmp_path / "a.logs")
    assert list(curves["val/ap50"]) == [60, 120, 180, 240, 300]
    assert curves["val/ap50"][300] == pytest.approx(last.accuracy.ap50)
    assert curves["schedule/epoch"][300] == 400
    assert curves["loss/total"][300] == pytest.approx(curves["loss/classes"][300] + curves["loss/boxes"][300])
    assert curves["loss/total"][300] < curves["loss/total"][10] / 2


def test_a_resumed_run_ends_with_the_same_bytes(tmp_path):
    whole, parts = tmp_path / "whole.safetensors", tmp_path / "parts.safetensors"
    fit(SCENES, whole, validation=SCENES, **SHORT)
    with pytest.raises(KeyboardInterrupt):
        fit(SCENES, parts, validation=SCENES, **SHORT, on_progress=interrupt_halfway)
    assert not parts.exists()
    with pytest.raises(InputError, match="unfinished run"):
        fit(SCENES, parts, validation=SCENES, **SHORT)
    with pytest.raises(InputError, match="seed was 0"):
        fit(SCENES, parts, validation=SCENES, **changed(seed=1), resume=True)
    steps = []
    fit(SCENES, parts, validation=SCENES, **SHORT, resume=True, on_progress=steps.append)
    assert steps[0].done > 0.1
    assert parts.read_bytes() == whole.read_bytes()
    assert not resume_path(parts).exists()
    assert curves_of(tmp_path / "parts.logs") == curves_of(tmp_path / "whole.logs")


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (32, 8, 1, 1)])
def test_muon_steps_equally_far_in_every_direction_of_each_kernel(shape):
    torch.manual_seed(0)
    kernels = [torch.nn.Parameter(torch.zeros(shape)) for _ in range(2)]
    for kernel, size in zip(kernels, (1e-3, 10), strict=True):
        kernel.grad = size * torch.randn(shape) * torch.linspace(0.1, 1, shape[0])[:, None, None, None]
    optimizer = KernelMuon(kernels)
    optimizer.param_groups[0]["lr"] = 1.0
    optimizer.step()
    for kernel in kernels:
        left, sizes, right = torch.linalg.svd(-kernel.detach().flatten(1), full_matrices=False)
        assert sizes.max() < 2 * sizes.min()
        wanted = torch.linalg.svd(kernel.grad.flatten(1), full_matrices=False)
        torch.testing.assert_close(left @ right, wanted.U @ wanted.Vh, atol=1e-3, rtol=0)


def test_a_time_budget_ends_the_run(tmp_path):
    last = fit(SCENES, tmp_path / "a.safetensors", **changed(steps=10**9, minutes=0.01))
    assert last.elapsed_s >= 0.6
    assert last.steps < 10**9


def test_the_starter_starts_a_model_with_other_classes(tmp_path):
    kinds = SimulatedDataset(range(4), (128, 96), by_kind=True)
    fit(kinds, tmp_path / "a.safetensors", **changed(init="starter", steps=1, learning_rate=0.0))
    starter, tuned = load_checkpoint(STARTER_CHECKPOINT), load_checkpoint(tmp_path / "a.safetensors")
    assert tuned.spec.labels == kinds.labels
    assert torch.allclose(tuned.pyramid.merge16[0].weight, starter.pyramid.merge16[0].weight)
    assert torch.allclose(tuned.decode.classes[1].weight[-1], starter.decode.classes[1].weight[0])


def test_the_command_trains_on_a_folder(tmp_path, command):
    write_dataset(tmp_path / "data", {"train": SCENES, "val": SimulatedDataset(range(6, 9), (128, 96))})
    output = tmp_path / "a.safetensors"
    options = "--steps", 3, "--batch-size", 2, "--size", "96x64", "--init", "random", "--fuse-at", 2
    done = command("rgbd-train", "fit", tmp_path / "data", "-o", output, *options)
    assert done.returncode == 0, done.stderr
    assert "val AP" in done.stdout
    assert load_checkpoint(output).spec.options["fuse_at"] == 2


def test_a_dataset_without_depth_is_refused_for_a_fused_model(tmp_path):
    flat = Squares([(5, 8)])
    flat[0].frame.depth[:] = 0
    with pytest.raises(InputError, match="train split has no depth, which"):
        fit(flat, tmp_path / "a.safetensors", **SHORT)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"steps": 0}, "`steps` must be a whole number"),
        ({"steps": "10"}, "`steps` must be a whole number"),
        ({"minutes": float("nan")}, "`minutes` must be"),
        ({"batch_size": 1}, "`batch_size` must be"),
        ({"size_px": 320}, "`size_px`"),
        ({"inputs": "rgb"}, "`inputs` must be one of"),
        ({"device": "gpu"}, "`device` must be one of"),
        ({"model": "gated"}, "`model` must be one of compact, yolov2, combo-hod, imported"),
        ({"model": "yolov2", "init": "starter"}, "needs a yolov2 model"),
        ({"model": "combo-hod", "init": "starter"}, "Leave out `init`"),
        ({"epochs": 3}, "no option `epochs`"),
        ({"gray": True}, "`gray` does not suit compact"),
        ({"fuse_at": "late"}, "does not suit compact"),
        ({"validation": 0.2}, "float is not a dataset"),
    ],
)
def test_arguments_are_checked_before_anything_is_written(tmp_path, mistake, message):
    with pytest.raises(InputError, match=message):
        fit(Squares([(5, 8)]), tmp_path / "a.safetensors", **SHORT | mistake)
    assert not list(tmp_path.iterdir())


def test_a_run_that_learned_nothing_says_so_and_keeps_the_usual_threshold(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("rgbd_edge.train.run._FEWEST_STEPS", 1)
    result = fit(SCENES, tmp_path / "a.safetensors", **changed(steps=1))
    nothing, short = result.warnings
    assert "learned nothing" in nothing
    assert "0.33 epochs" in short
    assert nothing in caplog.text
    assert result.threshold == 0.4


@pytest.mark.parametrize(
    ("right", "wrong", "threshold"), [(0.3, 0.1, 0.21), (0.9, 0.7, 0.81), (0.04, 0.01, None)]
)
def test_the_threshold_lies_between_the_right_boxes_and_the_wrong_ones(right, wrong, threshold):
    truth = Squares([(5, 8)])[0].truth
    boxes, scores = np.array([truth.boxes[0], [40, 40, 60, 60]]), np.array([right, wrong]) + 0.005
    found = Detections(boxes, scores, np.zeros(2, int), np.zeros((2, 3)), Squares.labels)
    assert Found([found], [truth], Squares.labels).best_threshold() == threshold


@pytest.mark.parametrize(("model", "width"), [("compact", 0.5), ("yolov2", 0.0625)])
def test_mixed_precision_halves_the_convolutions_and_nothing_else(model, width):
    """The CPU's autocast stands in for a GPU's."""
    recipe = Recipe(
        architecture=model, options={"width": width}, size_px=(128, 96), init="random", batch_size=2
    )
    losses, types = [], {}
    for in_bfloat16 in False, True:
        torch.manual_seed(0)
        trainer = Trainer(
            initial_network(recipe, SCENES), torch.device("cpu"), 0.01, False, mixed_precision=True
        )
        assert not trainer.in_bfloat16
        trainer.in_bfloat16, network = in_bfloat16, trainer.network
        first = next(one for one in network.modules() if isinstance(one, torch.nn.Conv2d))
        for name, layer in ("convolution", first), ("depth", network.encode_depth):
            layer.register_forward_hook(
                lambda _, inputs, output, name=name: types.update({name: output.dtype})
            )
        losses.append(sum(trainer.learn(Batches(SCENES, network.spec, recipe, 1)[0, (128, 96)], 0).values()))
    assert types == {"convolution": torch.bfloat16, "depth": torch.float32}
    assert {one.dtype for one in network.parameters()} == {torch.float32}
    assert losses[1] == pytest.approx(losses[0], rel=0.05)
