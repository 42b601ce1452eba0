import numpy as np
import pytest
from scipy.stats import tukey_hsd

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.train.run import train
from rgbd_edge.train.sweep import sweep
from rgbd_edge.train.sweep.folder import COLOR_ONLY, DEPTH_ONLY, Candidate, SweepFolder
from rgbd_edge.train.sweep.report import Row, Score, judge, parabola
from rgbd_edge.train.trainer import Trainer

SCENES = SimulatedDataset(range(3), (128, 96))
TINY = {"size_px": (64, 64), "init": "random", "steps": 1, "batch_size": 2, "device": "cpu"}
NARROW = {"model": "yolov2", "width": 0.0625, "levels": [8]}


def swept(path, scenes=SCENES, stop_at=None, **changes):
    """The titles of the runs that it trained."""
    titles = []

    def note(progress):
        titles.append(progress.task.split(", ", 1)[-1])
        if titles[-1] == stop_at:
            raise KeyboardInterrupt

    sweep(scenes, path, validation=SCENES, on_progress=note, **TINY | {"levels": [2], "seeds": 1} | changes)
    return titles


def test_a_sweep_goes_on_where_it_stopped_and_refuses_other_conditions(tmp_path):
    folder = SweepFolder(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        swept(tmp_path, seeds=2, stop_at="level-2, seed 0")
    assert {(run.candidate.name, run.seed) for run in folder.runs()} == {("color-only", 0), ("depth-only", 0)}
    assert swept(tmp_path) == ["level-2, seed 0"]
    assert swept(tmp_path, seeds=2) == ["color-only, seed 1", "depth-only, seed 1", "level-2, seed 1"]
    with pytest.raises(InputError, match="steps was 1"):
        swept(tmp_path, steps=2)
    with pytest.raises(InputError, match="data_digest was"):
        swept(tmp_path, scenes=SimulatedDataset(range(3, 6), (128, 96)))

    alone = tmp_path / "alone.safetensors"
    recipe = folder.conditions().recipe.replace(seed=1, options={"fuse_at": 2})
    train(SCENES, SCENES, alone, recipe, device="cpu")
    assert alone.read_bytes() == folder.checkpoint(Candidate("both", 2), 1).read_bytes()


def test_all_runs_see_the_same_pictures_and_train_every_layer(tmp_path, monkeypatch):
    batches, learn = [], Trainer.learn

    def noting(trainer, batch, progress):
        assert all(one.requires_grad for one in trainer.network.parameters())
        batches.append(batch)
        return learn(trainer, batch, progress)

    monkeypatch.setattr(Trainer, "learn", noting)
    swept(tmp_path, init="starter", batch_size=16, levels=[3])
    color_only, depth_only, fused = batches
    assert fused.color.equal(color_only.color)
    assert fused.depth.equal(depth_only.depth)
    assert "blanked" not in (tmp_path / "sweep.json").read_text()

    (tmp_path / "runs/level-3-seed-0.json").unlink()  # as if interrupted right after the run
    assert swept(tmp_path, init="starter", batch_size=16, levels=[3]) == []
    assert len(SweepFolder(tmp_path).runs()) == 3


def test_a_variant_reaches_the_network(tmp_path):
    swept(tmp_path, variants=["depth-colors"], drop_depth=0.2, **NARROW)
    assert "Only the fused runs had a sensor blanked, in 20%" in (tmp_path / "sweep.json").read_text()
    spec = load_checkpoint(SweepFolder(tmp_path).checkpoint(Candidate("both", 8, "depth-colors"), 0)).spec
    assert (spec.options["fuse_at"], spec.options["depth_colors"], spec.options["width"]) == (8, True, 0.0625)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"levels": [2, 5]}, "0 to 4, not 5"),
        ({"variants": ["gray"]}, "`variants` must be one of"),
        ({"model": "combo-hod"}, "no fusion levels"),
        ({"stream_steps": 1}, "is for yolov2"),
    ],
)
def test_mistakes_are_refused_before_any_training(tmp_path, mistake, message):
    with pytest.raises(InputError, match=message):
        swept(tmp_path, **mistake)
    assert not list(tmp_path.iterdir())


def test_every_run_starts_from_the_streams_that_were_trained_once(tmp_path):
    # At a learning rate of 0, a run ends with the kernels that it began with.
    still, folder = NARROW | {"learning_rate": 0.0}, SweepFolder(tmp_path)
    titles = swept(tmp_path, seeds=2, stream_steps=1, **still)
    assert [title for title in titles if "stream" in title] == ["The color stream", "The depth stream"]
    for baseline in COLOR_ONLY, DEPTH_ONLY:
        name = f"{baseline.inputs}.7.0.weight"
        stream = load_checkpoint(folder.stream(baseline)).get_parameter(name)
        for candidate in baseline, Candidate("both", 8):
            assert load_checkpoint(folder.checkpoint(candidate, 1)).get_parameter(name).equal(stream)
    with pytest.raises(InputError, match="stream_steps was 1"):
        swept(tmp_path, **still)


def rows_of(color, depth, *levels, offsets=(-0.01, 0, 0.01)):
    candidates = [COLOR_ONLY, DEPTH_ONLY, *(Candidate("both", level) for level in range(len(levels)))]
    scores = [Score.of([mean + offset for offset in offsets]) for mean in (color, depth, *levels)]
    return [
        Row(one, score, score, 9 - n) for n, (one, score) in enumerate(zip(candidates, scores, strict=True))
    ]


@pytest.mark.parametrize(
    ("means", "finding", "recommended"),
    [
        ((0.4, 0.3, 0.42, 0.5), "winner", "level-1"),
        ((0.4, 0.6, 0.42, 0.5), "winner", "depth-only"),
        ((0.4, 0.3, 0.5, 0.495), "levels-within-noise", "level-0"),
        ((0.4, 0.3, 0.41, 0.405), "within-noise", None),
        ((0.4, 0.3, 0.39, 0.35), "depth-does-not-help", "color-only"),
        ((0.4, 0.3), "undecided", None),
        ((0.001, 0.0, 0.0), "undecided", None),
    ],
)
def test_findings(means, finding, recommended):
    verdict = judge(rows_of(*means))
    assert (verdict.finding, verdict.recommended and verdict.recommended.name) == (finding, recommended)


def test_one_seed_cannot_tell():
    verdict = judge(rows_of(0.2, 0.2, 0.9, offsets=[0]))
    assert (verdict.finding, verdict.recommended) == ("undecided", None)
    assert "one seed" in verdict.text


def test_the_margin_is_tukeys_with_unequal_seeds():
    rows = rows_of(0.4, 0.3) + rows_of(0, 0, 0.45, offsets=(-0.03, 0.02))[2:]
    interval = tukey_hsd(*(row.ap.by_seed for row in rows)).confidence_interval()
    assert judge(rows).margin_ap == pytest.approx((interval.high - interval.low)[2, 0] / 2)


def test_the_parabola_needs_four_levels():
    fused = rows_of(0, 0, *np.polyval([-0.01, 0.04, 0.3], range(4)))[2:]
    assert parabola(fused, "ap") == pytest.approx([-0.01, 0.04, 0.3])
    assert parabola(fused[:3], "ap") is None
