"""HTML and SVG as a tree, so that no text can become markup."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from rgbd_edge.core.errors import printable

Content = Element | str | None | Iterable["Content"]
# Okabe and Ito's colors, which stay apart for color-blind readers.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#999933", "#882255")


def tag(name: str, /, *content: Content, **attributes: object) -> Element:
    """Write `class_` for class, and `stroke_width` for stroke-width."""
    element = Element(name)
    for key, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else printable(str(value))
        element.set(key.rstrip("_").replace("_", "-"), text)
    _append(element, content)
    return element


def _append(element: Element, content: Content) -> None:
    if isinstance(content, Element):
        element.append(content)
    elif isinstance(content, str) and len(element):
        element[-1].tail = (element[-1].tail or "") + printable(content)
    elif isinstance(content, str):
        element.text = (element.text or "") + printable(content)
    elif content is not None:
        for part in content:
            _append(element, part)


def color(number: int) -> str:
    return _COLORS[number % len(_COLORS)]


def keyed(shade: str, name: str) -> Element:
    """A name behind the color that stands for it in the charts."""
    return tag("span", tag("i", style=f"background:{shade}"), name, class_="key")


def table(head: Iterable[Content], rows: Iterable[Iterable[Content]]) -> Element:
    header = tag("tr", (tag("th", cell) for cell in head))
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", header if len(header) else None, body), class_="scroll")


def figure(title: Content, *content: Content) -> Element:
    return tag("figure", tag("figcaption", title), content)
