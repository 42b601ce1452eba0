"""Two ranks on loopback. They start once, run this file, and leave notes for the tests."""

import json
import logging
import os
import socket
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from rgbd_edge.cli.train import app
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.train.batches import Batches
from rgbd_edge.train.fit import fit
from rgbd_edge.train.ranks import ALONE, Ranks
from rgbd_edge.train.recipe import Recipe
from rgbd_edge.train.start import initial_network
from rgbd_edge.train.trainer import Trainer

SCENES = SimulatedDataset(range(4), (128, 96))
SHORT = Recipe(size_px=(64, 64), init="random", steps=5, batch_size=4)


def first_step(ranks, share):
    """A trainer after one step on the share of the batch that `share` gets."""
    torch.manual_seed(0)
    trainer = Trainer(initial_network(SHORT, SCENES, False), torch.device("cpu"), 0.01, False, ranks)
    loss = trainer.learn(Batches(SCENES, trainer.network.spec, SHORT, 1, share)[0, (64, 64)], 0.0)
    return sum(loss.values()), sum(one.double().abs().sum().item() for one in trainer.network.parameters())


def interrupt_at_step_3(progress):
    if progress.done == 3 / 5:
        raise KeyboardInterrupt


def work_as_a_rank(folder):
    ranks, notes = Ranks.launched(), {}
    own = folder / f"rank{ranks.rank}"  # as on machines without a shared folder

    def train(name, steps=5, **options):
        short = {"size_px": (64, 64), "init": "random", "batch_size": 4, "device": "cpu"}
        return fit(SCENES, own / f"{name}.safetensors", validation=SCENES, steps=steps, **short, **options)

    train("whole")
    notes["together"], notes["apart"] = first_step(ranks, ranks), first_step(ALONE, ranks)
    with pytest.raises(KeyboardInterrupt):
        train("parts", on_progress=interrupt_at_step_3)
    with pytest.raises(InputError, match="unfinished run"):
        train("parts")
    notes["resumed"] = []
    train("parts", resume=True, on_progress=lambda progress: notes["resumed"].append(5 * progress.done))
    notes["timed"] = train("timed", None, minutes=0.01).steps
    (folder / f"notes{ranks.rank}.json").write_text(json.dumps(notes))
    options = "--levels 1,3 --seeds 2 --steps 1 --size 64x64 --batch-size 2 --init random --device cpu"
    app(["sweep", str(folder / "data"), "-o", str(folder / "sweep"), *options.split()])


@pytest.fixture(scope="module")
def launched(tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("ranks")
    write_dataset(folder / "data", {"train": SCENES, "val": SimulatedDataset(range(4, 7), (128, 96))})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    loopback = "--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", port
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = command("torchrun", "--nproc-per-node", 2, *loopback, __file__, folder, env=environment)
    assert done.returncode == 0, done.stderr
    return folder, done, [json.loads((folder / f"notes{rank}.json").read_text()) for rank in range(2)]


def test_two_ranks_fit_as_one_and_share_a_sweep(launched):
    folder, done, (first, second) = launched
    assert first["together"] == second["together"]
    assert first["apart"][1] != second["apart"][1]
    assert first["together"][0] == pytest.approx((first["apart"][0] + second["apart"][0]) / 2)
    assert first["resumed"] == second["resumed"] == [4, 5]
    assert first["timed"] == second["timed"]
    assert (folder / "rank0/parts.safetensors").read_bytes() == (
        folder / "rank0/whole.safetensors"
    ).read_bytes()
    assert not (folder / "rank1").exists()

    assert done.stderr.count("val AP") == 8  # no run was trained twice
    assert done.stdout.count("Latency:") == 1
    report = json.loads((folder / "sweep/sweep.json").read_text())
    assert [row["candidate"]["level"] for row in report["rows"]] == [None, None, 1, 3]
    assert all(len(row["ap"]["by_seed"]) == 2 and row["latency_ms"] > 0 for row in report["rows"])
    assert report["verdict"]["text"] in done.stdout
    with Image.open(folder / "sweep/sweep.png") as plot:
        assert plot.convert("L").getextrema() == (0, 255)


def test_a_batch_that_ranks_cannot_split_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Ranks, "launched", lambda: Ranks(0, 3, 3))
    with pytest.raises(InputError, match="3 ranks split each batch"):
        fit(SCENES, tmp_path / "a.safetensors", batch_size=4)


if __name__ == "__main__":
    logging.basicConfig()
    logging.getLogger("rgbd_edge").setLevel(logging.INFO)
    work_as_a_rank(Path(sys.argv[1]))
