"""What the name of an image file says: its place in the order, its sensor and its time."""

import re
import unicodedata

COLOR_WORD = re.compile(r"(?<![a-z])(colou?r|rgb|image|img)(?![a-z])", re.IGNORECASE)
DEPTH_WORD = re.compile(r"(?<![a-z])depth(?![a-z])", re.IGNORECASE)
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's
_ROBOFLOW_SUFFIX = re.compile(r"(_(png|jpe?g|bmp|tiff?|webp)\.rf\.[^\W_]+)+$", re.IGNORECASE)
_SECONDS = re.compile(r"(\d+)\.(\d{3,})|(\d{10})-(\d{3,})")  # Roboflow turns the point into a dash


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts frame2 before frame10."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def folded(name: str) -> str:
    """macOS stores accents apart from their letters, and Windows ignores case."""
    return unicodedata.normalize("NFC", name).casefold()


def original_stem(stem: str) -> str:
    """Roboflow renames a.png to a_png.rf.<hash>.jpg."""
    return _ROBOFLOW_SUFFIX.sub("", stem)


def recorded_stems(stems: list[str]) -> list[str]:
    """Also without Label Studio's random prefixes, so that names sort as they were recorded."""
    stems = list(map(original_stem, stems))
    # Prefixes of digits alone are dates or counters.
    uploaded = any(UPLOAD_PREFIX.match(stem) and not stem[:8].isdecimal() for stem in stems)
    return [UPLOAD_PREFIX.sub("", stem) for stem in stems] if uploaded else stems


def without(word: re.Pattern[str], stem: str) -> str:
    """Equal for a.color and a-depth, or rgb_1 and depth_1."""
    return re.sub(r"[-_. ]+", "-", word.sub("", stem)).strip("-")


def times_in(stems: list[str]) -> list[float] | None:
    """The seconds that the names hold, or None unless all do."""
    times_s = []
    for stem in stems:
        found = _SECONDS.search(stem)
        if not found or without(DEPTH_WORD, COLOR_WORD.sub("", stem.replace(found[0], ""))):
            return None
        times_s.append(float(".".join(filter(None, found.groups()))))
    return times_s
