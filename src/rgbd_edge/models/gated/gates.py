"""The mixture of two experts' candidates by the cues in each box, and the fixed rules that it is held to.

Every step is continuous in the candidates and has fixed shapes, so all back ends give the same detections.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rgbd_edge.models.gated import DEFAULT_CANDIDATES, LEARNED_RULES, Rule

_MAP_WIDTH_PX = 80  # cues are shares of a box, so a coarse map will do
_GRID = 5  # samples along each side of a box
_DARK = (8.0, 40.0)  # gray levels from wholly missing to wholly usable
_SATURATED = (250.0, 235.0)
KNOTS = 5  # of each gate's table along each cue
FUSED = 2  # the last row of `Gates.platt`
_SAME_OBJECT_IOU = (0.35, 0.6)  # from not at all to wholly
_INTACT, _FAILED = (0.75, 0.9), (0.15, 0.05)  # of a sensor's usual share, from not at all to wholly
_TINY = 1e-6
_FAINT = 2e-3  # weaker candidates keep their boxes, which rounding would otherwise move


def ramp(values: Tensor, zero: float, one: float) -> Tensor:
    """A soft threshold. With hard ones, rounding would give each back end other detections."""
    return ((values - zero) * (1 / (one - zero))).clamp(0, 1)


def log_scale(boxes: Tensor) -> Tensor:
    """The logarithm of the geometric mean of each box's sides."""
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).log().mean(dim=1)


class Cues(nn.Module):
    """What each sensor shows inside a box.

    Holds the scale-to-range regression: log range = intercept of the class + slope * log scale.
    """

    intercepts: Tensor
    slope: Tensor
    tolerance: Tensor  # in log range

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.register_buffer("intercepts", torch.zeros(class_count))
        self.register_buffer("slope", torch.tensor(-1.0))
        self.register_buffer("tolerance", torch.tensor(1.0))

    def forward(self, maps: Tensor, boxes: Tensor, class_ids: Tensor, size_px: tuple[int, int]) -> Tensor:
        """(n, 3) shares of each box: missing color, missing depth, and depth in range."""
        color_valid, depth_valid, log_range = sample(maps, boxes, size_px)
        expected = self.intercepts.index_select(0, class_ids) + self.slope * log_scale(boxes)
        in_range = ramp((log_range - expected[:, None]).abs() / self.tolerance, 1.5, 0.5) * depth_valid
        return torch.stack([1 - color_valid.mean(1), 1 - depth_valid.mean(1), in_range.mean(1)], dim=1)


def cue_maps(color: Tensor, depth: Tensor) -> Tensor:
    """(1, 3, h, w) from one frame's float inputs: usable color, valid depth, and log range or 0."""
    step = max(1, depth.shape[2] // _MAP_WIDTH_PX)
    gray = color[:, step // 2 :: step, step // 2 :: step].mean(dim=3)
    depth = depth[:, step // 2 :: step, step // 2 :: step]
    valid = (depth > 0).float()
    usable = ramp(gray, *_DARK) * ramp(gray, *_SATURATED)
    return torch.stack([usable, valid, depth.clamp(min=0.01).log() * valid], dim=1)


def sample(maps: Tensor, boxes: Tensor, size_px: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """The three maps on a grid in each box, each (n, samples)."""
    steps = [(index + 0.5) / _GRID for index in range(_GRID)]
    across, down = 2 / size_px[0], 2 / size_px[1]
    mixes = [
        mix
        for y in steps
        for x in steps
        for mix in ([(1 - x) * across, 0, x * across, 0], [0, (1 - y) * down, 0, y * down])
    ]
    grid = (boxes @ boxes.new_tensor(mixes).T - 1).reshape(1, -1, _GRID**2, 2)
    color, valid, weighted = F.grid_sample(maps, grid, padding_mode="border", align_corners=False)[0]
    return color, valid, weighted / valid.clamp(min=1e-3)


class Candidates(NamedTuple):
    """One expert's best, best first: boxes (n, 4) in input pixels, its own scores and class ids (n,)."""

    boxes: Tensor
    scores: Tensor
    class_ids: Tensor


class Trust(NamedTuple):
    """When one expert alone gives the detections, by how much of a frame its sensor covers.

    Attributes:
        usual_shares: The shares of an undamaged frame that have usable color and valid depth.
        sensor: Its expert is alone while its data is intact. None where the mixture is better then.
    """

    usual_shares: tuple[float, float]
    sensor: Literal["color", "depth"] | None = None


class Gates(nn.Module):
    """Pairs are in the order color, depth.

    Attributes:
        platt: Each expert's slope and offset, on the logit of its score, then those of the fused score.
        tables: Over the three cues: the precision gate of each expert, then the importance of depth.
        depth_importance: That importance over all cues, for the rules that do not adapt it.
        tightness: Each expert's weight in a shared box.
    """

    platt: Tensor
    tables: Tensor
    depth_importance: Tensor
    tightness: Tensor

    def __init__(
        self,
        class_count: int,
        size_px: tuple[int, int],
        rule: Rule,
        trust: Trust | None = None,
        candidates: int = DEFAULT_CANDIDATES,
    ) -> None:
        super().__init__()
        self.size_px, self.rule, self.trust = size_px, rule, trust
        self.candidates = candidates
        self.cues = Cues(class_count)
        self.register_buffer("platt", torch.tensor([[1.0, 0.0]] * 3))
        self.register_buffer("tables", torch.tensor([1.0, 1.0, 0.5]).repeat(KNOTS, KNOTS, KNOTS, 1))
        self.register_buffer("depth_importance", torch.tensor(0.5))
        self.register_buffer("tightness", torch.ones(2))

    def forward(self, maps: Tensor, color: Candidates, depth: Candidates) -> tuple[Tensor, ...]:
        """The contract's outputs, with a row for each candidate of either expert."""
        outputs = self.mixture(maps, color, depth)
        if not self.trust or self.rule not in LEARNED_RULES:
            return outputs
        alone = _alone(maps, self.trust)
        mixed = 1 - alone.sum(dim=0, keepdim=True)
        # An expert that decides alone keeps all its candidates. Those that were not mixed come last.
        cut = self.candidates
        color_alone, depth_alone = (
            one._replace(scores=alone[n : n + 1] * self.calibrated(one.scores, n) * _fade(one.scores))
            for n, one in enumerate((color, depth))
        )
        own_boxes, own_scores, class_ids = (
            torch.cat([first[:cut], second[:cut], first[cut:], second[cut:]])
            for first, second in zip(color_alone, depth_alone, strict=True)
        )
        boxes, scores, _, shares = (one[0] for one in outputs)
        count, rest = len(scores), len(own_scores) - len(scores)
        boxes = own_boxes + F.pad(mixed * (boxes - own_boxes[:count]), (0, 0, 0, rest))
        scores = own_scores + F.pad(mixed * scores, (0, rest))
        shares = alone + mixed * F.pad(shares, (0, 0, 0, rest), value=0.5)
        return boxes[None], scores[None], class_ids.int()[None], shares[None]

    def best(self, expert: Candidates) -> Candidates:
        """Those that are mixed. Matching takes the square of their number."""
        return Candidates(*(values[: self.candidates] for values in expert))

    def mixture(self, maps: Tensor, color: Candidates, depth: Candidates) -> tuple[Tensor, ...]:
        color, depth = self.best(color), self.best(depth)
        own = [self.calibrated(color.scores, 0), self.calibrated(depth.scores, 1)]
        own = [own[0] * _fade(color.scores), own[1] * _fade(depth.scores)]
        same = _same_object(color, depth)
        depth_scores, depth_boxes = _partners(same * own[1], depth.boxes)
        color_scores, color_boxes = _partners(same.T * own[0], color.boxes)
        scores = torch.stack([torch.cat([own[0], color_scores]), torch.cat([depth_scores, own[1]])], dim=1)
        boxes = torch.cat([color.boxes, depth.boxes])
        class_ids = torch.cat([color.class_ids, depth.class_ids])

        fused, parts = self._mix(scores, maps, boxes, class_ids)
        # Of the candidates that share a partner, NMS should keep the one that its own expert likes best.
        fused = self.calibrated(fused * (0.99 + 0.01 * torch.cat(own)), FUSED)
        # Moving toward the partner also lets NMS drop the weak candidates that only borrow its score.
        pulls = parts * self.tightness
        count = len(color.scores)
        pull = torch.cat([pulls[:count, 1:], pulls[count:, :1]]) / (pulls.sum(1, keepdim=True) + _FAINT)
        shares = parts / parts.sum(1, keepdim=True).clamp(min=_TINY**2)
        boxes = boxes + pull * (torch.cat([depth_boxes, color_boxes]) - boxes)
        return boxes[None], fused[None], class_ids.int()[None], shares[None]

    def calibrated(self, scores: Tensor, row: int) -> Tensor:
        return (logit(scores) * self.platt[row, 0] + self.platt[row, 1]).sigmoid()

    def look_up(self, cues: Tensor) -> Tensor:
        """The three gates at (n, 3) cues, linear between the knots."""
        knots = cues.new_tensor(list(range(KNOTS)))
        near = (1 - (cues.T[:, :, None] * (KNOTS - 1) - knots).abs()).clamp(min=0)
        values = near[0] @ self.tables.reshape(KNOTS, -1)
        values = near[1][:, None] @ values.reshape(len(cues), KNOTS, -1)
        return (near[2][:, None] @ values.reshape(len(cues), KNOTS, -1))[:, 0]

    def _mix(self, scores: Tensor, maps: Tensor, boxes: Tensor, class_ids: Tensor) -> tuple[Tensor, Tensor]:
        """The fused scores, and each expert's part in them, from (n, 2) calibrated ones."""
        if self.rule == "max":
            return scores.amax(dim=1), scores
        if self.rule == "and":
            return scores[:, 0] * scores[:, 1], scores
        importance = self.depth_importance.reshape(1, 1)
        if self.rule != "sum":
            gates = self.look_up(self.cues(maps, boxes, class_ids, self.size_px))
            scores = scores * gates[:, :2]
            if self.rule == "both-gates":
                importance = gates[:, 2:]
        parts = scores * torch.cat([1 - importance, importance], dim=1)
        return parts.sum(dim=1), parts


def logit(scores: Tensor) -> Tensor:
    scores = scores.clamp(_TINY, 1 - 1e-4)
    return (scores / (1 - scores)).log()


def usable_shares(maps: Tensor) -> Tensor:
    """(2,): how much of the frame has usable color, and how much has valid depth."""
    return maps[0, :2].flatten(1).mean(dim=1)


def _alone(maps: Tensor, trust: Trust) -> Tensor:
    """(2,): how far each expert decides alone, as the trusted or the only one left. At most 1 in all."""
    present = usable_shares(maps) / maps.new_tensor(trust.usual_shares)
    trusted = maps.new_tensor([float(trust.sensor == sensor) for sensor in ("color", "depth")])
    failed = ramp(present, *_FAILED)
    return torch.maximum(
        trusted * ramp(present, *_INTACT), (1 - failed) * torch.cat([failed[1:], failed[:1]])
    )


def _fade(scores: Tensor) -> Tensor:
    """0 for the last candidate and its ties, which another back end may have left out, and soon 1."""
    return ramp(scores / scores[-1:].clamp(min=_TINY), 1.001, 1.1)


def _same_object(first: Candidates, second: Candidates) -> Tensor:
    """(n, m) in 0..1. Each side is its own matrix, as runtimes are slow on a last axis of 2."""
    ours, theirs = first.boxes.T[:, :, None], second.boxes.T[:, None]
    sides = (torch.minimum(ours[2:], theirs[2:]) - torch.maximum(ours[:2], theirs[:2])).clamp(min=0)
    shared = sides[0] * sides[1]
    areas = [((box[2] - box[0]) * (box[3] - box[1])).clamp(min=1) for box in (ours, theirs)]
    overlap = ramp(shared / (areas[0] + areas[1] - shared), *_SAME_OBJECT_IOU)
    return overlap * (first.class_ids[:, None] == second.class_ids).float()


def _partners(support: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """For each row, the best support among the other expert's boxes, and the mean of those near the best."""
    best = support.amax(dim=1, keepdim=True)
    weights = (support - 0.5 * best).clamp(min=0)
    return best[:, 0], (weights @ boxes) / weights.sum(dim=1, keepdim=True).clamp(min=_TINY**2)
