"""Charts as inline SVG. They need no plotting library, which a board may lack."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from rgbd_edge.bench.accuracy import Interval
from rgbd_edge.bench.page.markup import Content, color, keyed, tag

Line = tuple[Sequence[float], Sequence[float]]
_WIDTH, _HEIGHT = 480, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 464, 10, 228
_MAX_POINTS = 400  # of a line; no screen shows more


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: list[float]
    logarithmic: bool = False

    @classmethod
    def over(cls, title: str, values: Iterable[float], from_zero: bool = True) -> "Axis":
        """Round ticks that span the values. Off zero, a wide range gets a logarithmic scale."""
        spanned = [*values, 0.0] if from_zero else [*values]
        low, high = min(spanned), max(spanned)
        if low > 0 and high > 8 * low:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            steps = (1, 2, 5) if high < 100 * low else (1,)
            rungs = [step * 10.0**power for power in powers for step in steps]
            first, last = max(one for one in rungs if one <= low), min(one for one in rungs if one >= high)
            return cls(title, [one for one in rungs if first <= one <= last], logarithmic=True)
        span = high - low or abs(high) or 1.0
        unit = 10.0 ** math.floor(math.log10(span / 5))
        step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 7)
        start = math.floor(low / step)
        return cls(
            title, [step * count for count in range(start, max(math.ceil(high / step), start + 1) + 1)]
        )

    def share(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        return math.log(value / low, high / low) if self.logarithmic else (value - low) / (high - low)


def lines(across: Axis, up: Axis, named: Mapping[int, tuple[str, Line]]) -> Element:
    """The keys choose the colors."""
    drawn = []
    for number, (name, (xs, ys)) in named.items():
        step = math.ceil(len(xs) / _MAX_POINTS) or 1
        rows = sorted({*range(0, len(xs), step), *range(len(xs))[-1:]})
        points = [_place(across, up, xs[row], ys[row]) for row in rows]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points * (2 if len(points) == 1 else 1))
        drawn.append(tag("polyline", tag("title", name), points=path, stroke=color(number)))
    return _frame(across, up, drawn)


def crosses(across: Axis, up: Axis, named: Sequence[tuple[str, Interval, Interval]]) -> Element:
    """Points, with the interval of each coordinate as a bar."""
    drawn = []
    for number, (name, first, second) in enumerate(named):
        x, y = _place(across, up, first.value, second.value)
        left, bottom = _place(across, up, first.low, second.low)
        right, top = _place(across, up, first.high, second.high)
        bars = tag("path", d=f"M{left:.1f} {y:.1f}H{right:.1f}M{x:.1f} {top:.1f}V{bottom:.1f}")
        dot = tag("circle", cx=x, cy=y, r=4)
        drawn.append(tag("g", tag("title", name), bars, dot, stroke=color(number), fill=color(number)))
    return _frame(across, up, drawn)


def stacks(named: Sequence[tuple[str, Mapping[str, float]]], unit: str) -> Iterator[Element]:
    """A bar for each name, made of the same parts."""
    longest = max(sum(parts.values()) for _, parts in named) or 1
    for name, parts in named:
        pieces = (
            tag(
                "i",
                style=f"width:{100 * value / longest:.2f}%;background:{_part_color(number)}",
                title=f"{part}: {value:.2f} {unit}",
            )
            for number, (part, value) in enumerate(parts.items())
        )
        yield tag("p", f"{name}: {sum(parts.values()):.2f} {unit}", class_="bar-name")
        yield tag("div", pieces, class_="bar")
    yield tag("p", (keyed(_part_color(number), part) for number, part in enumerate(named[0][1])))


def _part_color(number: int) -> str:
    """Paler than the colors of models, and each far from the one before."""
    return f"hsl({(200 + 137 * number) % 360} 45% 68%)"


def _place(across: Axis, up: Axis, x: float, y: float) -> tuple[float, float]:
    return _LEFT + across.share(x) * (_RIGHT - _LEFT), _BOTTOM - up.share(y) * (_BOTTOM - _TOP)


def _frame(across: Axis, up: Axis, drawn: Content) -> Element:
    parts = []
    for tick in across.ticks:
        x, _ = _place(across, up, tick, up.ticks[0])
        parts += [tag("line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM), tag("text", f"{tick:g}", x=x, y=_BOTTOM + 16)]
    for tick in up.ticks:
        _, y = _place(across, up, across.ticks[0], tick)
        label = tag("text", f"{tick:g}", x=_LEFT - 6, y=y + 4, class_="end")
        parts += [tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y), label]
    parts += [
        tag("text", across.title, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6),
        tag("text", up.title, transform=f"translate(12 {(_TOP + _BOTTOM) / 2}) rotate(-90)"),
    ]
    title = f"{up.title} against {across.title}"
    return tag("svg", parts, drawn, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
