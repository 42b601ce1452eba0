"""From the values in a depth file to meters, and back."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from rgbd_edge.core.errors import InputError

logger = logging.getLogger(__name__)

SATURATED = 65535  # what 16-bit sensors store where they measured nothing
PLAUSIBLE_MEDIAN_M = (0.02, 200.0)
_FURTHEST_UNSTATED_M = 100.0  # beyond this, floats without a unit are likelier centimeters or millimeters
_SURELY_SCALED_M = 0.1
_TABLE_CM = (10, 20)  # a table's nearest and median depth are over these; outdoors, the ground is nearer
_CHECKED_ROWS = 48  # at a time, which stay in the processor's cache
_SKY_M = 65504.0  # renderers put the largest half float, or more, where a ray hits nothing
_SENSOR_UNITS_PER_METER = (1000, 10000, 5000, 4000, 8000, 256)
_STATE_THE_UNIT = "Give `depth_units_per_meter`, or put it in camera.json"


def to_stored(depth_m: np.ndarray, units_per_meter: float, name: str) -> np.ndarray:
    """The frame called `name` as uint16 values, 0 where missing."""
    units = np.rint(depth_m * np.float64(units_per_meter))
    units[~np.isfinite(units) | (units < 0)] = 0
    if units.max() >= SATURATED:
        raise InputError(
            f"Frame {name} has depth at {units.max() / units_per_meter:g} m, which 16 bits cannot hold at "
            f"{units_per_meter:g} units per meter. Choose fewer units per meter."
        )
    return units.astype(np.uint16)


def exact_units(depth_m: np.ndarray) -> float | None:
    """The first of the sensors' usual units that holds the frame exactly. Missing depth must be 0."""
    sample_m = np.ascontiguousarray(depth_m[::7, ::13])  # rules out most units cheaply
    for units in _SENSOR_UNITS_PER_METER if depth_m.any() else ():
        if all(stored_exactly(values, units) is not None for values in (sample_m, depth_m)):
            return units
    return None


def stored_exactly(depth_m: np.ndarray, units_per_meter: float) -> np.ndarray | None:
    """As uint16, or None if that would lose more than float32's own rounding. Missing depth must be 0."""
    if float(depth_m.max()) * units_per_meter >= SATURATED - 0.5:
        return None
    stored = cv2.addWeighted(depth_m, units_per_meter, depth_m, 0, 0, dtype=cv2.CV_16U)  # rounds, in one pass
    for start in range(0, len(stored), _CHECKED_ROWS):
        rows = slice(start, start + _CHECKED_ROWS)
        again_m = integer_meters(stored[rows], units_per_meter)
        if (np.abs(again_m - depth_m[rows]) > again_m * np.float32(2.5e-7)).any():
            return None
    return stored


def confirm_distances(samples_m: Sequence[np.ndarray], where: Path | str, scale: str, floating: bool) -> None:
    """Log the scale in use, and refuse one that puts the samples at absurd distances.

    `floating` says that they were floats, and were taken for meters.
    """
    medians_m = [median for depth_m in samples_m if (median := median_depth(depth_m))]
    near_m, far_m = PLAUSIBLE_MEDIAN_M[0], _FURTHEST_UNSTATED_M if floating else PLAUSIBLE_MEDIAN_M[1]
    if medians_m and not near_m <= (median_m := float(np.median(medians_m))) <= far_m:
        raise InputError(
            f"Read as {scale}, the median depth in {where} is {median_m:.4g} m. Are the units right? "
            f"{_STATE_THE_UNIT}: 1000 for millimeters, 100 for centimeters, 1 for meters."
        )
    logger.info("Depth in %s: %s", where, scale)


def refuse_centimeters(samples: Sequence[np.ndarray], where: Path) -> None:
    """For floats without a unit. A view from the air looks the same, so the user must say which it is."""
    known = np.concatenate([sample[sample > 0] for sample in (depth[::5, ::5] for depth in samples)])
    if known.size and ((found := np.percentile(known, [1, 50])) > _TABLE_CM).all():
        raise InputError(
            f"The floats in {where} have no unit, and hardly any is under {found[0]:.3g}. Are they meters? "
            f"{_STATE_THE_UNIT}: 1000 for millimeters, 100 for centimeters, 1 for meters."
        )


def median_depth(depth: np.ndarray) -> float | None:
    """Of a sample of the values that are not missing, if there are any."""
    for sample in (depth[::5, ::5], depth):
        if (known := sample[(sample > 0) & (sample < np.inf)]).size:
            return float(np.median(known))
    return None


def floats_are_meters(median: float, units_per_meter: float, path: Path) -> bool:
    """Whether a file's unit is not meant for these floats, as when it describes 16-bit files alone."""
    scaled_m = median / units_per_meter
    if PLAUSIBLE_MEDIAN_M[0] <= scaled_m < _SURELY_SCALED_M and median <= _FURTHEST_UNSTATED_M:
        raise InputError(
            f"The floats in {path} are {scaled_m:.3g} m away at the {units_per_meter:g} units per meter that "
            f"their folder states, or else {median:.3g} m. Say which with `depth_units_per_meter`: "
            f"{units_per_meter:g}, or 1."
        )
    return scaled_m < PLAUSIBLE_MEDIAN_M[0]


def to_meters(stored: np.ndarray, units_per_meter: float | None, path: Path | str) -> np.ndarray:
    """Float32, 0 where missing. Floats without a unit are meters. `path` names the values in errors."""
    if stored.dtype.kind == "f":
        if units_per_meter is None and stored.min() >= 0 and stored.max() < _SKY_M:
            return np.require(stored, np.float32, ["C", "O", "W"])
        with np.errstate(over="ignore"):
            depth_m = np.divide(stored, np.float32(units_per_meter or 1), dtype=np.float32)
        depth_m[~((depth_m > 0) & (depth_m < _SKY_M))] = 0
        return depth_m
    # Under a scale meant for 16 bits, 8 bits end short of a meter: the file lost its low or high byte.
    if stored.itemsize == 1 and (units_per_meter is None or units_per_meter > 255):
        raise InputError(
            f"{path} is 8-bit, which is usually a preview of depth. Save the sensor's raw depth as 16-bit "
            "PNG. If the values are distances, give their scale (up to 255) with `depth_units_per_meter`."
        )
    if units_per_meter is None:
        raise InputError(
            f"{path} holds {8 * stored.itemsize}-bit depth and nothing states its unit. {_STATE_THE_UNIT}: "
            "1000 for millimeters, 5000 for TUM, 4000 for the L515, 256 for KITTI."
        )
    return integer_meters(stored, units_per_meter)


class StoredDepth(NamedTuple):
    """A sensor's own integers. Registration reads few of them, so only those are turned into meters."""

    values: np.ndarray
    units_per_meter: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


def integer_meters(stored: np.ndarray, units_per_meter: float) -> np.ndarray:
    """A new float32 array, 0 where missing."""
    depth_m = np.divide(stored, np.float32(units_per_meter), dtype=np.float32)
    if stored.dtype.kind != "u" or stored.max() >= SATURATED:
        depth_m[(stored == SATURATED) | (stored < 0)] = 0
    return depth_m
