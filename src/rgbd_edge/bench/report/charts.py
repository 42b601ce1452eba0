"""Charts, described as data and drawn by matplotlib: into a picture file, or as SVG for a page."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rgbd_edge.core.errors import printable
from rgbd_edge.core.files import atomic_path

# Okabe and Ito's colors, which stay apart for color-blind readers.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#999933", "#882255")
_STYLE = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "grid.alpha": 0.3,
    "svg.fonttype": "none",
    "text.parse_math": False,  # names are users' text
}
Values = Sequence[float]


@dataclass(frozen=True)
class Series:
    """`color` is a number for `color_of`. The spans are lows and highs: bars on dots, a band on a line."""

    name: str
    xs: Values
    ys: Values
    color: int = 0
    style: Literal["solid", "dashed", "dots"] = "solid"
    x_span: tuple[Values, Values] | None = None
    y_span: tuple[Values, Values] | None = None


@dataclass(frozen=True)
class Chart:
    """`axes` is for matplotlib's `Axes.set`, as in {"xlabel": "recall", "xlim": (0, 1)}."""

    title: str
    series: Sequence[Series]
    axes: dict[str, Any]


def color_of(number: int) -> str:
    return _COLORS[number % len(_COLORS)]


def save_charts(charts: Sequence[Chart], title: str, path: Path) -> None:
    """Panels with one legend, in the format that the name's ending asks for."""
    columns = math.ceil(math.sqrt(len(charts)))
    rows, names = math.ceil(len(charts) / columns), {one.name for chart in charts for one in chart.series}
    width = max(3.0, min(6, 9 / columns))
    with _figure(width * columns, max(3.4, 2.4 * rows) + 0.25 * len(names)) as figure:
        keys: dict[str, Any] = {}
        for index, chart in enumerate(charts, 1):
            keys |= _draw(figure.add_subplot(rows, columns, index, title=printable(chart.title)), chart)
        figure.suptitle(printable(title))
        legend = figure.legend(keys.values(), ["name"] * len(keys), loc="outside lower center", frameon=False)
        for text, name in zip(legend.get_texts(), keys, strict=True):
            text.set_text(printable(name))  # set late, as a leading _ would hide the entry
        with atomic_path(path) as scratch:
            figure.savefig(scratch, dpi=120)


def chart_svg(chart: Chart) -> bytes:
    """Without its title and legend, which a page sets as text that wraps."""
    with _figure(4.8, 2.8) as figure:
        _draw(figure.add_subplot(), chart)
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawn := io.BytesIO(), format="svg", metadata=no_metadata)
    return drawn.getvalue()


@contextmanager
def _figure(width_inches: float, height_inches: float) -> Iterator[Any]:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width_inches, height_inches), layout="constrained")


def _draw(axes: Any, chart: Chart) -> dict[str, Any]:
    """Returns each series' key for a legend."""
    keys = {}
    for one in chart.series:
        color, dots = color_of(one.color), one.style == "dots" or len(one.xs) == 1
        look = {"marker": "o", "linestyle": "none"} if dots else {"linestyle": one.style}
        (keys[one.name],) = axes.plot(one.xs, one.ys, color=color, **look)
        if one.x_span:
            axes.hlines(one.ys, *one.x_span, color=color)
        if one.y_span and dots:
            axes.vlines(one.xs, *one.y_span, color=color)
        elif one.y_span:
            axes.fill_between(one.xs, *one.y_span, color=color, alpha=0.1, linewidth=0)
    axes.set(**chart.axes)
    if axes.get_xscale() == "log":
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    return keys
