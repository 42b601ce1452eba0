"""What the name of an image file says: its place in the order, its sensor and its time."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import pairwise
from statistics import median, median_low

COLOR_WORD = re.compile(r"(?<![a-z])(colou?r|rgb|image|img)(?![a-z])", re.IGNORECASE)
DEPTH_WORD = re.compile(r"(?<![a-z])depth(?![a-z])", re.IGNORECASE)
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's
_ROBOFLOW_SUFFIX = re.compile(r"(_(png|jpe?g|bmp|tiff?|webp)\.rf\.[^\W_]+)+$", re.IGNORECASE)
_UNITS_PER_S = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# From 2001 to 2033, where no date such as 2024010112 fits. Roboflow turns the point into a dash.
_UNIX_TIME = re.compile(r"(?<![\d.])(1\d{9})((?:\d{3}){0,3})(?:([._-])(\d+))?(?!\d)", re.ASCII)
_WITH_UNIT = re.compile(r"(?<![a-z\d.])t?(\d{1,20}(?:\.\d+)?)[-_ ]?([mun]?s)$", re.IGNORECASE)
_DECIMAL = re.compile(r"(?:run\d+_)?(\d{1,10}\.(\d+))", re.ASCII)
_RUN = re.compile(r"run(\d+)_[\d.]+")  # of a recording whose clock started again
_MIN_STEP_S, _MAX_STEP_S = 0.002, 15.0


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts frame2 before frame10."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def folded(name: str) -> str:
    """macOS stores accents apart from their letters, and Windows ignores case."""
    return unicodedata.normalize("NFC", as_text(name)).casefold()


def as_text(name: str) -> str:
    """A file's name that JSON can hold. Python keeps each byte that is not UTF-8 as a lone surrogate."""
    return name if name.isascii() else re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) & 0xFF), name)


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


def playing_key(name: str, time_s: float | None) -> tuple:
    """Time first, but for a clock that started again. A lone depth_3 stays between rgb_2 and rgb_4."""
    run = _RUN.fullmatch(name)
    return (
        int(run[1]) if run else 0,
        time_s or 0,
        natural_key(without(COLOR_WORD, DEPTH_WORD.sub("", name))),
        name,
    )


def times_in(stems: list[str], any_pace: bool = False) -> list[float] | None:
    """The seconds that the names hold, or None unless all do.

    Whole numbers count only at a camera's pace. Counters step too finely, and a count of nanoseconds since
    boot, which looks like Unix milliseconds, too coarsely. `any_pace` allows the second.
    """
    bare = (re.sub(r"^[-_. ]+|[-_. ]+$", "", DEPTH_WORD.sub("", COLOR_WORD.sub("", stem))) for stem in stems)
    decimals = _all(_DECIMAL.fullmatch, bare)
    if decimals and not _all(_UNIX_TIME.search, stems):
        return _decimal_times(decimals)
    if stated := _all(_WITH_UNIT.search, stems):
        return [float(one[1]) / _UNITS_PER_S[one[2].lower()] for one in stated]
    if not (found := _all(_UNIX_TIME.search, stems)):
        return None
    # "%d.%d" of seconds and nanoseconds drops the leading zeros.
    width = 9 if max(len(one[4] or "") for one in found) == 9 and not found[0][2] else 0
    times_s = [
        float(f"{seconds}.{finer}{fraction.zfill(width) if mark == '.' or not finer else ''}")
        for seconds, finer, mark, fraction in (one.groups("") for one in found)
    ]
    if len(stems) == 1 or all(one[3] == "." for one in found):
        return times_s
    step_s = median(later - earlier for earlier, later in pairwise(sorted(times_s)))
    counted = any(one[3] in ("-", "_") and not one[2] and len(one[4]) < 3 for one in found) and not width
    return (
        times_s if not counted and _MIN_STEP_S <= step_s <= (math.inf if any_pace else _MAX_STEP_S) else None
    )


def _decimal_times(decimals: list[re.Match[str]]) -> list[float] | None:
    """1.1, 1.2 and 1.10 may be a scene's and a frame's number, but the even steps 0.1, 0.15, 0.2 are not."""
    times_s, lengths = [float(one[1]) for one in decimals], {len(one[2]) for one in decimals}
    steps_s = [round(later - earlier, 2) for earlier, later in pairwise(sorted(times_s))]
    even = len(lengths) > 1 and len(steps_s) > 1 and 0 < min(steps_s) == median(steps_s)
    return times_s if even or max(lengths) >= 3 else None


def _all(search: Callable[[str], re.Match[str] | None], stems: Iterable[str]) -> list[re.Match[str]]:
    """The match in every stem, or none."""
    found = []
    for stem in stems:
        if not (match := search(stem)):
            return []
        found.append(match)
    return found


def frame_numbers(names: list[str]) -> list[int]:
    """The periods from the first frame to each. In evenly numbered names, a gap is a dropped frame."""
    found = _all(re.compile(r"(\D*|.*\D)(\d+)\D*").fullmatch, names)
    if len({without(COLOR_WORD, DEPTH_WORD.sub("", one[1])) for one in found}) == 1:
        numbers = [int(one[2]) for one in found]
        steps = [later - earlier for earlier, later in pairwise(numbers)]
        if steps and (step := min(steps)) > 0 and step == median_low(steps) == math.gcd(*steps):
            return [(number - numbers[0]) // step for number in numbers]
    return list(range(len(names)))
