"""Precision-recall curves as a picture."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

from rgbd_edge.bench.protocols import Result
from rgbd_edge.core.errors import InputError, printable
from rgbd_edge.core.system import import_sdk

_log = logging.getLogger(__name__)
_SUFFIXES = (".png", ".svg", ".pdf")
_MAX_PANELS = 100


def plot_path(path: Path) -> Path:
    """Check, before the long work, that the picture can be drawn."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"--plot cannot write {path}. End the name in one of {', '.join(_SUFFIXES)}.")
    import_sdk("matplotlib", "--plot", "Run: pip install matplotlib")
    return path.expanduser()


def plot_curves(results: Sequence[tuple[str, Result]], protocol: str, path: Path) -> None:
    """A panel for each curve, with a line for each named result."""
    from matplotlib.figure import Figure

    names = list(results[0][1].curves)
    if len(names) > _MAX_PANELS:
        _log.warning("The plot shows %d of %d curves. --json holds them all.", _MAX_PANELS, len(names))
        names = names[:_MAX_PANELS]
    columns = math.ceil(math.sqrt(len(names)))
    rows = math.ceil(len(names) / columns)
    figure = Figure((max(6, 3 * columns), max(4, 2.4 * rows) + 0.25 * len(results)), layout="constrained")
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, index, xlim=(0, 1), ylim=(0, 1.02))
        axes.set_title(printable(name), parse_math=False)
        axes.grid(alpha=0.3)
        axes.set(xlabel="recall", ylabel="precision")
        for _, result in results:
            axes.plot(*result.curves[name].corners())
    figure.suptitle(f"Precision and recall, {protocol} protocol")
    legend = figure.legend(figure.axes[0].lines, ["model"] * len(results), loc="outside lower center")
    for text, (name, _) in zip(legend.get_texts(), results, strict=True):
        text.set(text=printable(name), parse_math=False)  # set late, as a leading _ would hide the entry
    figure.savefig(path, dpi=120)
