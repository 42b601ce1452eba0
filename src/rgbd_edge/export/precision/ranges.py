"""The ranges of a graph's activations on sample frames, which INT8 scales are chosen from."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import onnx

from rgbd_edge.core.backend import Tensors
from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.onnx_session import open_session
from rgbd_edge.export.graph import GraphIndex

_BINS = 2048
Range = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts in equal bins from `low` to `high`, which are the extremes seen and always enclose 0."""

    counts: np.ndarray
    low: float
    high: float

    @property
    def centers(self) -> np.ndarray:
        return self.low + (np.arange(len(self.counts)) + 0.5) * (self.high - self.low) / len(self.counts)

    def above(self, floor: float) -> "Histogram":
        """Without the bins under `floor`, which is negative."""
        first = int(np.searchsorted(self.centers, floor))
        first = first if first < len(self.counts) and self.counts[first:].any() else 0
        return Histogram(
            self.counts[first:], min(self.low + first * (self.high - self.low) / _BINS, 0), self.high
        )


def activations(model: onnx.ModelProto, names: Collection[str]) -> Callable[[Tensors], dict[str, np.ndarray]]:
    """A function from the graph's inputs to the float tensors `names`."""
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    del tapped.graph.output[:]
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(tapped.SerializeToString(), basic=True)
    return lambda inputs: dict(zip(names, session.run(None, dict(inputs)), strict=True))


def collect_extremes(run: Callable[[Tensors], Tensors], samples: Iterable[Tensors]) -> dict[str, Range]:
    extremes: dict[str, Range] = {}
    for name, values in (item for inputs in samples for item in run(inputs).items()):
        low, high = extremes.get(name, (0.0, 0.0))
        least, most = float(values.min(initial=0)), float(values.max(initial=0))
        if not np.isfinite([least, most]).all():
            raise ModelError(f"The model computes NaN or infinity at {name}. Train it again.")
        extremes[name] = min(low, least), max(high, most)
    return extremes


def collect_histograms(
    model: onnx.ModelProto, names: Collection[str], samples: Sequence[Tensors]
) -> dict[str, Histogram]:
    """Two passes, the first for the extremes, so that memory does not grow with the samples."""
    run = activations(model, names)
    histograms = {
        name: Histogram(np.zeros(_BINS), low, max(high, low + 1e-6))
        for name, (low, high) in collect_extremes(run, samples).items()
    }
    for name, values in (item for inputs in samples for item in run(inputs).items()):
        found = histograms[name]
        limits = [found.low, found.high + (found.high - found.low) * 1e-6]  # the upper one is exclusive
        found.counts[:] += cv2.calcHist([values.reshape(1, -1)], [0], None, [_BINS], limits).ravel()
    graph = GraphIndex(model)
    return {name: one.above(_flat_below(graph, name)) for name, one in histograms.items()}


def _flat_below(graph: GraphIndex, tensor: str) -> float:
    """SiLU and hard swish give 0 for all inputs under some value, so those need no share of the 8 bits."""
    if graph.sole_reader(tensor, "HardSwish"):
        return -3.1
    if len(readers := graph.readers[tensor]) == 2 and tensor in map(graph.gated_by_itself, readers):
        return -7.0
    return -np.inf


def least_error_range(histogram: Histogram, symmetric: bool) -> Range:
    """The range with the least error from rounding and clipping together.

    Errors count to the power 3, not 2: objects are rare, so a detector's strongest activations matter more
    than their share of the pixels.
    """
    shares = np.geomspace(0.02, 1, 64)[:, None]
    reach = shares * max(-histogram.low, histogram.high)
    low, high = np.maximum(histogram.low, -reach), np.minimum(histogram.high, reach)
    step = (2 * reach if symmetric else high - low) / 255
    values = histogram.centers
    clipping = np.abs(values - values.clip(low, high)) ** 3
    # Exact zeros, which ReLU makes most values, are stored without error.
    rounding = (np.abs(values) > (histogram.high - histogram.low) / len(values)) * step**3 / 32
    best = ((clipping + rounding) @ histogram.counts).argmin()
    return float(low[best, 0]), float(high[best, 0])


def full_range(histogram: Histogram, symmetric: bool) -> Range:
    return histogram.low, histogram.high


def percentile_range(histogram: Histogram, symmetric: bool) -> Range:
    """All but the most extreme 0.01% at each end."""
    shares = histogram.counts.cumsum() / histogram.counts.sum()
    low, high = histogram.centers[np.searchsorted(shares, [1e-4, 1 - 1e-4])]
    return min(float(low), 0.0), max(float(high), 0.0)


ESTIMATORS = {"least-error": least_error_range, "min-max": full_range, "percentile": percentile_range}
