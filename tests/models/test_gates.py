import numpy as np
import pytest
import torch

from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.gated.gates import KNOTS, Candidates, Cues, Gates, Trust, cue_maps
from rgbd_edge.models.gated.network import Expert, shared_input
from rgbd_edge.models.network import Network

SIZE_PX = (80, 40)
BOX, FAR = [10.0, 10, 30, 30], [50.0, 10, 70, 30]
MAPS = cue_maps(torch.full((1, 40, 80, 3), 128.0), torch.ones(1, 40, 80))


def one(box, score, class_id=0):
    """With the weak last row that every expert has."""
    return Candidates(
        torch.tensor([box, [0, 0, 2, 2]]), torch.tensor([score, 1e-4]), torch.tensor([class_id, 0])
    )


def test_cues_are_the_shares_of_a_box_that_are_missing_and_in_range():
    color, depth = torch.full((1, 40, 80, 3), 128.0), torch.full((1, 40, 80), 2.0)
    color[:, :, 10:14], color[:, :, 14:18], depth[:, 10:14], depth[:, :, 40:] = 0, 255, 0, 9
    cues = Cues(1)
    cues.intercepts.fill_(np.log(2 * 20))  # 20 px at 2 m
    cues.tolerance.fill_(0.2)
    found = cues(cue_maps(color, depth), torch.tensor([BOX, FAR]), torch.tensor([0, 0]), SIZE_PX)
    np.testing.assert_allclose(found, [[0.4, 0.2, 0.8], [0, 0, 0]], atol=1e-4)


@pytest.mark.parametrize(
    ("rule", "color_part", "depth_part", "score"),
    [
        ("max", 0.8, 0.4, 0.8),
        ("and", 0.8, 0.4, 0.32),
        ("sum", 0.4, 0.2, 0.6),
        ("one-gate", 0.2, 0.18, 0.38),
        ("both-gates", 0.1, 0.27, 0.37),
    ],
)
def test_each_rule_is_its_formula(rule, color_part, depth_part, score):
    gates = Gates(1, SIZE_PX, rule)
    gates.tables[:] = torch.tensor([0.5, 0.9, 0.75])
    _, scores, _, shares = gates(MAPS, one(BOX, 0.8), one(BOX, 0.4))
    assert scores[0, 0] == pytest.approx(score, rel=0.003)
    assert shares[0, 0] * (color_part + depth_part) == pytest.approx([color_part, depth_part], abs=1e-5)


@pytest.mark.parametrize("other", [one(FAR, 0.9), one(BOX, 0.9, class_id=1)])
def test_another_place_or_class_lends_nothing(other):
    boxes, _, _, shares = Gates(2, SIZE_PX, "sum")(MAPS, one(BOX, 0.8), other)
    assert (boxes[0, 0].tolist(), shares[0, 0].tolist()) == (BOX, [1, 0])


def test_a_shared_box_lies_nearer_the_tighter_expert():
    gates = Gates(1, SIZE_PX, "sum")
    gates.tightness[0] = 1 / 3
    boxes = gates(MAPS, one([10.0, 10, 34, 30], 0.8), one(BOX, 0.8))[0]
    assert boxes[0, [0, 2], 2] == pytest.approx([31, 31], abs=0.02)


def test_tables_are_linear_between_their_knots():
    gates = Gates(1, SIZE_PX, "both-gates")
    gates.tables[:] = torch.from_numpy(np.moveaxis(np.indices((KNOTS,) * 3), 0, 3) / (KNOTS - 1))
    cues = torch.tensor([[0.1, 0.6, 1], [0.9, 0, 0.33]])
    np.testing.assert_allclose(gates.look_up(cues), cues, atol=1e-6)


class Outliner(Network):
    """Boxes the pixels with depth, once for each of its classes."""

    def forward(self, depth):
        y, x = depth[0].nonzero().T
        box = torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1]).float()
        return box.repeat(1, 2, 1), torch.tensor([[0.9, 0.6]]), torch.tensor([[0, 1]])


def test_an_expert_keeps_its_own_size_resizing_and_labels():
    color = ModelSpec(architecture="x", labels=("cup",), inputs="color", size_px=(80, 80), resize="stretch")
    depth = ModelSpec(architecture="x", labels=("cat", "cup"), inputs="depth", size_px=(40, 40))
    whole = color.replace(**shared_input(color, depth, (640, 320)))
    image = torch.zeros(1, 80, 80)
    image[:, 20:40, 10:30] = 1
    boxes, scores, class_ids = Expert(Outliner(depth), whole, (640, 320), 10)(image)
    assert (boxes[0].tolist(), class_ids[0]) == ([10, 20, 30, 40], 0)
    assert scores == pytest.approx([0.6, 0])


@pytest.mark.parametrize(
    ("trusted", "gray", "rows_with_depth", "shares"),
    [
        ("depth", 128.0, 40, [0, 1]),
        ("color", 128.0, 40, [1, 0]),
        (None, 0.0, 40, [0, 1]),
        ("color", 0.0, 40, [0, 1]),
        ("depth", 128.0, 0, [1, 0]),
        ("depth", 128.0, 20, None),
        (None, 128.0, 40, None),
    ],
)
def test_an_expert_decides_alone_while_it_is_trusted_or_the_only_one_left(
    trusted, gray, rows_with_depth, shares
):
    depth = torch.zeros(1, 40, 80)
    depth[:, :rows_with_depth] = 1
    evidence = cue_maps(torch.full((1, 40, 80, 3), gray), depth), one([10.0, 10, 33, 30], 0.8), one(BOX, 0.4)
    outputs = Gates(1, SIZE_PX, "both-gates", Trust((1.0, 1.0), trusted))(*evidence)
    if shares is None:
        torch.testing.assert_close(outputs, Gates(1, SIZE_PX, "both-gates")(*evidence))
        return
    boxes, scores, _, contributions = (output[0] for output in outputs)
    assert scores[[0, 2]] == pytest.approx([0.8 * shares[0], 0.4 * shares[1]])
    assert (boxes[[0, 2], 2].tolist(), contributions[0].tolist()) == ([33, 30], shares)


def test_an_expert_that_decides_alone_keeps_the_candidates_that_are_not_mixed():
    boxes = torch.tensor([BOX]) + torch.arange(5)[:, None] * torch.tensor([10, 0, 10, 0])
    depth = Candidates(boxes, torch.tensor([0.9, 0.8, 0.7, 0.6, 1e-4]), torch.tensor([0, 1, 0, 1, 0]))
    gates = Gates(2, SIZE_PX, "both-gates", Trust((1.0, 1.0), "depth"), candidates=2)
    found_boxes, scores, class_ids, _ = (output[0] for output in gates(MAPS, one(BOX, 0.8), depth))
    torch.testing.assert_close(
        [one[scores > 0] for one in (found_boxes, scores, class_ids.long())], [one[:4] for one in depth]
    )
