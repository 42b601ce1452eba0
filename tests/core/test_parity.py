import numpy as np
import pytest
from toy_model import SPEC, ToyDataset, toy_graph

from rgbd_edge.bench.scoring import accuracy_on
from rgbd_edge.core.candidates import Errors, compare_outputs
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import ParityError
from rgbd_edge.core.parity import ComparedFrame, Interval, compare_backends, conclude
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

PRECISIONS = ["fp32", "fp16", "int8"]
_random = np.random.default_rng(0)
_corners = _random.uniform(0, 280, (400, 2))
BOXES = np.hstack([_corners, _corners + _random.uniform(20, 60, (400, 2))])
TRAINED = 0.9 * 0.93 ** np.arange(400) + 0.001
UNTRAINED = 0.01 + _random.uniform(0, 0.0002, 400)
both_models = pytest.mark.parametrize("scores", [TRAINED, UNTRAINED], ids=["trained", "untrained"])


def top(boxes, scores, class_id=0, count=100):
    rows = np.argsort(-scores, kind="stable")[:count]
    return {
        "boxes": boxes[None, rows].astype(np.float32),
        "scores": scores[None, rows].astype(np.float32),
        "class_ids": np.full((1, count), class_id, np.int32),
    }


def parity_of(precision, *pairs):
    frames = [ComparedFrame(f"f{i}", compare_outputs(*pair, precision)) for i, pair in enumerate(pairs)]
    return conclude("reference", precision, frames)


@both_models
@pytest.mark.parametrize("precision", PRECISIONS)
def test_order_does_not_matter(precision, scores):
    outputs = top(BOXES, scores)
    assert parity_of(precision, (outputs, {name: rows[:, ::-1] for name, rows in outputs.items()})).passed


@both_models
@pytest.mark.parametrize(
    ("precision", "box_noise_px", "score_noise"),
    [("fp32", 0.01, 2e-4), ("fp16", 0.1, 5e-3), ("int8", 0.5, 0.04)],
)
def test_noise_that_swaps_candidates_at_the_edge_passes(precision, box_noise_px, score_noise, scores):
    random = np.random.default_rng(1)
    pairs = [
        (
            top(BOXES, scores),
            top(
                BOXES + random.normal(0, box_noise_px, BOXES.shape),
                scores * random.normal(1, score_noise, 400),
            ),
        )
        for _ in range(20)
    ]
    assert parity_of(precision, *pairs).faults == []


@both_models
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    "damage",
    [
        lambda scores: top(BOXES, scores * 1e-9),
        lambda scores: top(BOXES, scores * 0),
        lambda scores: top(BOXES, scores / 2),
        lambda scores: top(BOXES, scores * np.nan),
        lambda scores: top(BOXES + np.inf, scores),
        lambda scores: top(BOXES + 3, scores),
        lambda scores: top(BOXES[:, [1, 0, 3, 2]], scores),
        lambda scores: top(BOXES, scores, class_id=1),
    ],
    ids=["tiny", "zeroed", "halved", "nan", "inf", "shifted", "transposed", "other-class"],
)
def test_damage_fails_even_where_nothing_reaches_a_threshold(precision, damage, scores):
    assert not parity_of(precision, (top(BOXES, scores), damage(scores))).passed


@pytest.mark.parametrize(
    ("box_px", "score", "passes"), [(0.09, 0.0009, True), (0.11, 0, False), (0, 0.0011, False)]
)
def test_fp32_limits_hold_for_each_candidate(box_px, score, passes):
    changed = top(BOXES, TRAINED)
    changed["boxes"][0, 60, 2] += box_px
    changed["scores"][0, 60] += score
    assert parity_of("fp32", (top(BOXES, TRAINED), changed)).passed == passes


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    "nothing",
    [
        top(BOXES, TRAINED * 0),
        top(BOXES * 0, TRAINED),
        top(BOXES, TRAINED * np.nan),
        top(BOXES, TRAINED, count=0),
    ],
)
def test_two_empty_results_never_pass(precision, nothing):
    assert not parity_of(precision, (nothing, nothing)).passed
    assert not parity_of(precision).passed


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_blank_frame_whose_ties_fall_differently_is_no_fault(precision):
    flat = np.full(400, 0.01)
    blank = (top(BOXES, flat), top(BOXES[::-1], flat + 1e-8))
    assert parity_of(precision, blank, (top(BOXES, TRAINED),) * 2).passed


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_right_scores_on_the_wrong_boxes_fail(precision):
    assert not parity_of(precision, (top(BOXES, TRAINED), top(BOXES[::-1], TRAINED))).passed


def test_the_error_names_the_worst_frame_first():
    good = top(BOXES, TRAINED)
    parity = parity_of("fp32", (good, good), (good, top(BOXES + 2, TRAINED)), (good, top(BOXES + 1, TRAINED)))
    with pytest.raises(ParityError, match=r"(?s)a.onnx differs: boxes differ.*f1:.*f2:.*Try again"):
        parity.require("a.onnx differs", "Try again.")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("channel", "passes"), [(0, True), (2, False)])
def test_red_and_blue_swapped_in_a_real_graph(precision, channel, passes):
    backends = [OnnxRuntimeBackend(toy_graph()), OnnxRuntimeBackend(toy_graph(channel=channel))]
    assert compare_backends(*backends, [one.frame for one in ToyDataset()], precision).passed == passes


def test_models_with_other_labels_are_not_compared():
    backends = [OnnxRuntimeBackend(toy_graph(spec)) for spec in (SPEC, SPEC.replace(labels=("cup",)))]
    with pytest.raises(ParityError, match="same input size and labels"):
        compare_backends(*backends, [])


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        ({"gain": 0.98}, []),
        ({"shift_px": 2}, ["boxes overlap", "AP falls"]),
        ({"gain": 0}, ["scores differ", "boxes overlap", "scores drift", "only 0 of 4 boxes", "AP falls"]),
    ],
)
def test_each_level_reports_its_own_fault(change, faults):
    dataset, reference = ToyDataset(), OnnxRuntimeBackend(toy_graph())
    model = OnnxRuntimeBackend(toy_graph(SPEC.replace(precision="int8"), **change))
    before, after = accuracy_on(reference, dataset), accuracy_on(model, dataset)
    result = compare_backends(reference, model, [sample.frame for sample in dataset])
    result = result.with_ap(before.ap, after.gain_over(before))
    assert (result.passed, result.precision, result.reference_ap, result.boxes) == (not faults, "int8", 1, 4)
    assert [found[: len(fault)] for fault, found in zip(faults, result.faults, strict=True)] == faults


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 0.001), ("fp16", 0.005), ("int8", 0.01)])
def test_an_exact_loss_that_passes_passes_with_any_interval(precision, limit):
    same = parity_of(precision, (top(BOXES, TRAINED),) * 2)
    assert same.with_ap(0.5, Interval.exact(-0.99 * limit)).passed
    assert same.with_ap(0.5, Interval(-0.99 * limit, -1, -1e-9)).passed
    assert not same.with_ap(0.5, Interval.exact(-1.01 * limit)).passed
    assert not same.with_ap(0.5, Interval(-1.01 * limit, -1, -1e-9)).passed
    assert same.with_ap(0.5, Interval(-1.01 * limit, -1, 0.01)).passed


def gated(shares):
    return top(BOXES, TRAINED) | {"contributions": np.tile(np.float32(shares), (1, 100, 1))}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("found", "passes"),
    [
        (gated([0.7, 0.3]), True),
        (gated([0.3, 0.7]), False),
        (gated([np.nan, np.nan]), False),
        (top(BOXES, TRAINED), False),
    ],
    ids=["same", "swapped", "nan", "absent"],
)
def test_contributions_are_compared_too(precision, found, passes):
    assert parity_of(precision, (gated([0.7, 0.3]), found)).passed == passes


@pytest.mark.parametrize("nms_iou", [0.3, 0.95, None])
def test_another_nms_iou_fails_even_where_no_boxes_overlap(nms_iou):
    backends = [OnnxRuntimeBackend(toy_graph(spec)) for spec in (SPEC, SPEC.replace(nms_iou=nms_iou))]
    assert compare_backends(*backends, [ToyDataset()[0].frame]).faults == [f"nms_iou is {nms_iou}, not 0.6"]


def final_boxes(*rows):
    lefts, scores = np.array(rows, np.float32).T
    boxes = np.stack([lefts, lefts * 0, lefts + 20, lefts * 0 + 20], axis=1)
    return Detections(boxes, scores, np.zeros(len(rows), int), boxes[:, :3], ("a",))


@pytest.mark.parametrize(
    ("expected", "found", "last_score", "counts"),
    [
        ([(0, 0.9)], [(1, 0.3)], 0, (1, 1)),
        ([(0, 0.9)], [(0, 0.9), (2, 0.8)], 0, (1, 2)),
        ([(0, 0.9), (12, 0.9)], [(6, 0.9)], 0, (1, 1)),
        ([(0, 0.9), (50, 0.6)], [(0, 0.9), (90, 0.6)], 0, (1, 3)),
        ([(0, 0.9), (50, 0.6)], [(0, 0.9), (90, 0.6)], 0.6, (1, 1)),
    ],
    ids=["weaker", "twice", "tie in NMS", "elsewhere", "tie at the end of the top K"],
)
def test_final_boxes_pair_up_one_to_one_but_for_ties(expected, found, last_score, counts):
    frame = ComparedFrame("f", Errors(compared=1), final_boxes(*expected), final_boxes(*found), last_score)
    parity = conclude("reference", "int8", [frame] * 2)
    assert (parity.matched_boxes / 2, parity.boxes / 2, parity.passed) == (*counts, counts[0] == counts[1])
