import msgspec
import pytest

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.train.fit import fit
from rgbd_edge.train.settings import Recipe
from rgbd_edge.train.sweep.folder import COLOR_ONLY, DEPTH_ONLY, Candidate, SweepFolder
from rgbd_edge.train.sweep.runner import run_sweep

SCENES = SimulatedDataset(range(3), (128, 96))
TINY = Recipe(architecture="compact", size_px=(64, 64), init="random", steps=1, batch_size=2)
GRAY = msgspec.structs.replace(TINY, options={"gray": True})  # compact has no such option


def sweep(path, recipe=TINY, levels=(2,), variants=("plain",), seeds=1, scenes=SCENES, stop_at=None):
    """The titles of the runs that it trained."""
    titles = []

    def note(title, status):
        titles.append(title.split(", ", 1)[1])
        if titles[-1] == stop_at:
            raise KeyboardInterrupt

    run_sweep(scenes, SCENES, SweepFolder(path), recipe, levels, variants, seeds, device="cpu", report=note)
    return titles


def test_a_sweep_goes_on_where_it_stopped_and_refuses_other_conditions(tmp_path):
    folder = SweepFolder(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path, seeds=2, stop_at="level-2, seed 0")
    assert {(run.candidate.name, run.seed) for run in folder.runs()} == {("color-only", 0), ("depth-only", 0)}
    assert sweep(tmp_path) == ["level-2, seed 0"]
    assert sweep(tmp_path, seeds=2) == ["color-only, seed 1", "depth-only, seed 1", "level-2, seed 1"]
    with pytest.raises(InputError, match="steps was 1"):
        sweep(tmp_path, msgspec.structs.replace(TINY, steps=2))
    with pytest.raises(InputError, match="data_digest was"):
        sweep(tmp_path, scenes=SimulatedDataset(range(3, 6), (128, 96)))

    alone = tmp_path / "alone.safetensors"
    fit(SCENES, None, alone, msgspec.structs.replace(TINY, seed=1, options={"fuse_at": 2}), device="cpu")
    assert alone.read_bytes() == folder.checkpoint(Candidate("both", 2), 1).read_bytes()


def test_a_variant_reaches_the_network(tmp_path):
    narrow = msgspec.structs.replace(TINY, architecture="yolov2", options={"width": 0.0625})
    sweep(tmp_path, narrow, [8], ["depth-colors"])
    spec = load_checkpoint(SweepFolder(tmp_path).checkpoint(Candidate("both", 8, "depth-colors"), 0)).spec
    assert (spec.options["fuse_at"], spec.options["depth_colors"], spec.options["width"]) == (8, True, 0.0625)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [({"levels": [2, 5]}, "0 to 4, not 5"), ({"recipe": GRAY}, "does not suit")],
)
def test_mistakes_are_refused_before_any_training(tmp_path, mistake, message):
    with pytest.raises(InputError, match=message):
        sweep(tmp_path, **mistake)
    assert not list(tmp_path.iterdir())


def test_every_run_starts_from_the_streams_that_were_trained_once(tmp_path):
    # At a learning rate of 0, a run ends with the kernels that it began with.
    still = msgspec.structs.replace(TINY, architecture="yolov2", options={"width": 0.0625}, learning_rate=0.0)
    folder, titles = SweepFolder(tmp_path), []
    run_sweep(
        SCENES, SCENES, folder, still, [8], ["plain"], 2, stream_steps=1, report=lambda t, _: titles.append(t)
    )
    assert [title for title in titles if "stream" in title] == ["The color stream", "The depth stream"]
    for baseline in COLOR_ONLY, DEPTH_ONLY:
        name = f"{baseline.inputs}.7.0.weight"
        stream = load_checkpoint(folder.stream(baseline)).get_parameter(name)
        for candidate in baseline, Candidate("both", 8):
            assert load_checkpoint(folder.checkpoint(candidate, 1)).get_parameter(name).equal(stream)
    with pytest.raises(InputError, match="stream_steps was 1"):
        sweep(tmp_path, still)
