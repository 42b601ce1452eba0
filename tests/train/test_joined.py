"""Several datasets in one run."""

from collections import Counter

import numpy as np
import pytest
import torch

from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.models.checkpoint import read_spec
from rgbd_edge.models.network import Network
from rgbd_edge.models.registry import ARCHITECTURES, build_network
from rgbd_edge.train.batches import Batches
from rgbd_edge.train.data import Joined, open_validation
from rgbd_edge.train.fit import fit
from rgbd_edge.train.recipe import Recipe
from rgbd_edge.train.validation import validate

BOX = [8, 16, 32, 40]


class Frames(list):
    """Each has one object, of the last class, and notes when it is read."""

    def __init__(self, labels, count=2, depth_m=1.0):
        self.labels, self.read = tuple(labels), set()
        truth = Truth(np.array([BOX], np.float32), np.array([len(labels) - 1]), np.zeros(1, bool))
        color = np.zeros((64, 64, 3), np.uint8)
        color[:, :32] = 200
        depth = np.full((64, 64), depth_m, np.float32) if depth_m else None
        super().__init__([LabelledFrame(Frame(color, depth), truth)] * count)

    def __getitem__(self, index):
        self.read.add(index)
        return super().__getitem__(index)


def batch_of(dataset, architecture="compact", size=8, **recipe):
    spec = ModelSpec(
        architecture=architecture, labels=dataset.labels, size_px=(64, 64), options={"width": 0.1}
    )
    return spec, Batches(dataset, spec, Recipe(batch_size=size, **recipe), 1)[0, (64, 64)]


def test_classes_join_by_name():
    both = Joined([Frames(["cup", "box"]), Frames(["pen"], 0), Frames(["pen", "cup"], 3)])
    assert both.labels == ("cup", "box", "pen")
    assert [both.labels[both[n].truth.class_ids[0]] for n in range(len(both))] == ["box"] * 2 + ["cup"] * 3
    with pytest.raises(InputError, match="'Coffee cup' and another has 'coffee_cup'"):
        Joined([Frames(["Coffee cup"]), Frames(["coffee_cup"])])


def test_shares_go_by_the_root_of_the_sizes_and_a_picture_comes_from_one_set():
    small, large = Frames(["cup"], 5), Frames(["box"], 80)
    _, batch = batch_of(Joined([small, large]), size=100)
    assert Counter(map(tuple, batch.labelled.tolist())) == {(True, False): 20, (False, True): 80}
    assert batch.labelled.gather(1, batch.class_ids)[batch.counted].all()
    assert large.read == set(range(80))


def test_compact_learns_nothing_about_a_class_where_it_is_not_labelled():
    spec, batch = batch_of(Joined([Frames(["cup"]), Frames(["box"])]))
    network, logits = build_network(spec), []
    network.decode.register_forward_hook(lambda layer, inputs, outputs: logits.append(outputs[1]))
    loss = ARCHITECTURES["compact"].loss(network, network.features(batch.color, batch.depth), batch)
    (gradient,) = torch.autograd.grad(sum(loss.values()), logits)
    assert gradient.any(dim=1).equal(batch.labelled)


def test_yolov2_calls_a_box_background_only_if_its_class_is_labelled():
    spec, batch = batch_of(Joined([Frames(["cup"]), Frames(["box"])]), "yolov2")
    batch = batch._replace(counted=batch.counted & False, ignored=batch.ignored & False)
    raw = torch.zeros(8, 5, 7, 2, 2)
    raw[:, :, 5] = 50  # every box is surely a cup
    loss = ARCHITECTURES["yolov2"].loss(build_network(spec), [raw.requires_grad_().flatten(1, 2)], batch)
    (gradient,) = torch.autograd.grad(sum(loss.values()), raw)
    assert gradient[:, :, 4].flatten(1).any(dim=1).equal(batch.labelled[:, 0])


class SeesBoth(Network):
    """Finds a cup and a box in every frame, and is surer where depth is farther."""

    def __init__(self):
        super().__init__(ModelSpec(architecture="x", labels=("cup", "box"), size_px=(64, 64)))
        self.unused = torch.nn.Linear(1, 1)

    def forward(self, color, depth):
        return torch.tensor([[BOX, BOX]]).float(), depth.mean().repeat(1, 2) / 4, torch.tensor([[0, 1]])


def test_validation_does_not_hold_an_unlabelled_class_against_the_model():
    cups = Frames(["cup"], depth_m=1.0)
    assert validate(SeesBoth(), Joined([cups, Frames(["box"], depth_m=2.0)])).ap == 1
    assert validate(SeesBoth(), Joined([cups, Frames(["cup", "box"], depth_m=2.0)])).per_class["cup"] == 0.5


@pytest.mark.parametrize(
    ("label", "mirror", "mirrored"),
    [
        ("cup", None, True),
        ("left_glove", None, False),
        ("arrowRight", None, False),
        ("bright", None, True),
        ("d", False, False),
    ],
)
def test_handed_classes_are_not_mirrored(label, mirror, mirrored, monkeypatch):
    monkeypatch.setattr("rgbd_edge.train.augment._SPLIT_CHANCE", 0)
    _, batch = batch_of(Frames([label], 500), size=16, mirror=mirror, drop_color=0.0)
    brightness = batch.color.float().mean(dim=(1, 3))
    assert (brightness[:, 48:].mean(1) > brightness[:, :16].mean(1) + 20).any() == mirrored


def test_sets_that_cannot_be_joined_are_refused(tmp_path):
    output = tmp_path / "a.safetensors"
    with pytest.raises(InputError, match="has no depth"):
        fit([Frames(["cup"], 900), Frames(["cup"], 1, None), Frames(["cup"], 900)], output, inputs="depth")
    with pytest.raises(InputError, match="all label the same classes"):
        fit([Frames(["cup"]), Frames(["box"])], output, model="combo-hod")


def test_the_command_joins_a_folder_and_simulated_scenes(tmp_path, command):
    write_dataset(tmp_path / "cups", {"train": Frames(["cup"]), "val": Frames(["cup"], 3)})
    assert [len(one) for one in open_validation(["simulated:2", tmp_path / "cups"], None, None)] == [3]
    line = "fit cups simulated:2 -o a.safetensors --steps 2 --batch-size 4 --size 64x64 --init starter"
    done = command("rgbd-train", *line.split(), "--threshold", 0.25, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "step 2, epoch 2.0" in done.stdout
    assert "2 steps are far too few: a model needs hundreds. Raise --minutes or --steps." in done.stderr
    spec = read_spec(tmp_path / "a.safetensors")
    assert (spec.labels, spec.threshold) == (("cup", *open_dataset("simulated", "train").labels), 0.25)
