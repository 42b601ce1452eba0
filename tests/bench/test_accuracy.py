import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError

LABELS = ("cup", "box", "can")


def detections(boxes, scores, class_ids, names=LABELS):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    positions = np.zeros((len(boxes), 3), np.float32)
    return Detections(boxes, np.array(scores, np.float32), np.array(class_ids, int), positions, names)


def random_frames(seed, count=12, noise_px=3.0):
    random = np.random.default_rng(seed)
    found, truths = [], []
    for _ in range(count):
        corners = random.uniform(0, 100, (random.integers(6), 2))
        boxes = np.hstack([corners, corners + random.uniform(25, 60, corners.shape)]).astype(np.float32)
        class_ids = random.integers(3, size=len(boxes))
        truths.append(Truth(boxes, class_ids, random.random(len(boxes)) < 0.2))
        rows = random.integers(max(len(boxes), 1), size=2 * len(boxes))
        moved = boxes[rows] + random.normal(0, 1, (len(rows), 4)) * noise_px
        wrong = random.random(len(rows)) < 0.2
        found.append(detections(moved, random.random(len(rows)).round(2), (class_ids[rows] + wrong) % 3))
    return found, truths


def pycocotools_stats(found, truths):
    def entry(image, box, class_id):
        x1, y1, x2, y2 = box.tolist()
        size = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
        return {"image_id": image, "category_id": int(class_id), **size}

    rows = [
        {**entry(image, box, class_id), "iscrowd": int(ignored)}
        for image, truth in enumerate(truths)
        for box, class_id, ignored in zip(truth.boxes, truth.class_ids, truth.ignored, strict=True)
    ]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(truths))],
        "categories": [{"id": class_id} for class_id in range(3)],
        "annotations": [{**row, "id": number} for number, row in enumerate(rows, 1)],
    }
    coco.createIndex()
    results = [
        {**entry(image, box, class_id), "score": float(score)}
        for image, one in enumerate(found)
        for box, class_id, score in zip(one.boxes, one.class_ids, one.scores, strict=True)
    ]
    evaluator = COCOeval(coco, coco.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats[:2]


@pytest.mark.parametrize("seed", range(6))
def test_ap_equals_pycocotools(seed, capsys):
    found, truths = random_frames(seed)
    accuracy = evaluate(found, truths, LABELS)
    assert capsys.readouterr().out == ""
    assert (accuracy.ap, accuracy.ap50) == pytest.approx(pycocotools_stats(found, truths), abs=1e-12)
    assert np.mean(list(accuracy.per_class.values())) == pytest.approx(accuracy.ap)


@pytest.mark.parametrize("seed", range(3))
def test_crowded_frames_with_ties_and_over_100_boxes_a_class_equal_pycocotools(seed):
    random, found, truths = np.random.default_rng(seed), [], []
    for count, true_count in (400, 30), (0, 5), (330, 0), (150, 60):
        corners = 4 * random.integers(8, size=(count + true_count, 2))  # on a grid, so that overlaps tie
        boxes = np.hstack([corners, corners + 4 * random.integers(4, 7, corners.shape)]).astype(np.float32)
        class_ids = random.integers(3, size=len(boxes))
        found.append(detections(boxes[:count], random.random(count).round(1), class_ids[:count]))
        truths.append(Truth(boxes[count:], class_ids[count:], random.random(true_count) < 0.1))
    accuracy = evaluate(found, truths, LABELS)
    assert (accuracy.ap, accuracy.ap50) == pytest.approx(pycocotools_stats(found, truths), abs=1e-12)


def test_a_resample_equals_evaluating_the_repeated_frames():
    found, truths = random_frames(1)
    random = np.random.default_rng(5)
    found = [detections(one.boxes, random.random(len(one)), one.class_ids) for one in found]
    picks = np.repeat(np.arange(12), np.random.default_rng(3).multinomial(12, [1 / 12] * 12))
    expected = pycocotools_stats([found[pick] for pick in picks], [truths[pick] for pick in picks])
    ap, ap50 = evaluate(found, truths, LABELS).intervals(resamples=1, seed=3)
    assert (ap.low, ap50.low) == pytest.approx(expected)


def test_intervals_are_seeded_and_narrow_with_more_frames():
    few, many = (evaluate(*random_frames(0, count), LABELS) for count in (10, 160))
    assert few.intervals() == few.intervals()
    wide, narrow = few.intervals()[0], many.intervals()[0]
    assert narrow.low < many.ap < narrow.high
    assert narrow.high - narrow.low < (wide.high - wide.low) / 2


def test_the_paired_interval_separates_close_models():
    sharp, blurred = (evaluate(*random_frames(0, 40, noise_px), LABELS) for noise_px in (2.0, 2.5))
    assert blurred.intervals()[0].high > sharp.intervals()[0].low
    assert sharp.gain_over(blurred).low > 0
    assert sharp.gain_over(sharp).high == 0


ONE_BOX = Truth(np.array([[0, 0, 10, 10]], np.float32), np.array([1]), np.array([False]))


def test_classes_are_matched_by_name():
    found = detections([[0, 0, 10, 10]] * 2, [0.9, 0.5], [1, 0], ("box", "dog"))
    assert evaluate([found], [ONE_BOX], LABELS).per_class == {"box": 1.0}


def test_finding_nothing_scores_zero():
    nothing = detections([], [], [])
    accuracy = evaluate([nothing] * 2, [ONE_BOX, Truth(np.zeros((0, 4)), np.zeros(0), np.zeros(0))], LABELS)
    assert (accuracy.ap, accuracy.intervals()[0].high) == (0, 0)


def test_no_shared_class_is_an_error():
    with pytest.raises(InputError, match=r"finds dog.*labels cup, box"):
        evaluate([detections([], [], [], ("dog",))], [ONE_BOX], LABELS)


def test_no_objects_is_an_error():
    with pytest.raises(InputError, match="no labelled object"):
        evaluate([detections([], [], [])], [Truth(ONE_BOX.boxes, np.array([1]), np.array([True]))], LABELS)


def test_a_video_of_few_scenes_is_no_surer_than_those_scenes():
    found, truths = random_frames(0, 30)
    scenes = evaluate(found, truths, LABELS)
    video = evaluate(*([one for one in side for _ in range(10)] for side in (found, truths)), LABELS)
    widths = [ap.high - ap.low for ap, _ in (scenes.intervals(), video.intervals())]
    assert widths[1] == pytest.approx(widths[0], rel=0.1)
