"""From the values in a depth file to meters, and back."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rgbd_edge.core.errors import InputError

logger = logging.getLogger(__name__)

SATURATED = 65535  # what 16-bit sensors store where they measured nothing
PLAUSIBLE_MEDIAN_M = (0.02, 200.0)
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
    sample_m = depth_m[depth_m > 0][::97]  # rules out most units cheaply
    for units in _SENSOR_UNITS_PER_METER if sample_m.size else ():
        if all(stored_exactly(values, units) is not None for values in (sample_m, depth_m)):
            return units
    return None


def stored_exactly(depth_m: np.ndarray, units_per_meter: float) -> np.ndarray | None:
    """As uint16, or None if that would lose more than float32's own rounding."""
    if float(depth_m.max()) * units_per_meter >= SATURATED - 0.5:
        return None
    units = depth_m * np.float32(units_per_meter)
    whole = np.rint(units)
    return whole.astype(np.uint16) if (np.abs(units - whole) <= whole * np.float32(2.5e-7)).all() else None


def confirm_distances(samples_m: Sequence[np.ndarray], where: Path | str, scale: str, floating: bool) -> None:
    """Log the scale in use, and refuse one that puts the samples at absurd distances."""
    medians_m = [np.median(depth_m[depth_m > 0]) for depth_m in samples_m if depth_m.any()]
    near_m, far_m = PLAUSIBLE_MEDIAN_M
    if medians_m and not near_m <= (median_m := float(np.median(medians_m))) <= far_m:
        remedy = "Save floats in meters" if floating else f"{_STATE_THE_UNIT} (1000 for millimeters)"
        raise InputError(
            f"Read as {scale}, the median depth in {where} is {median_m:.4g} m. "
            f"Are the units right? {remedy}."
        )
    logger.info("Depth in %s: %s", where, scale)


def to_meters(stored: np.ndarray, units_per_meter: float | None, path: Path | str) -> np.ndarray:
    """A new float32 array, 0 where missing. `path` names the values in errors."""
    if stored.dtype.kind == "f":
        valid = (stored > 0) & (stored < np.finfo(np.float32).max)
        return np.where(valid, stored, 0).astype(np.float32, copy=False)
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


def integer_meters(stored: np.ndarray, units_per_meter: float) -> np.ndarray:
    """A new float32 array, 0 where missing."""
    depth_m = np.divide(stored, np.float32(units_per_meter), dtype=np.float32)
    depth_m[(stored == SATURATED) | (stored < 0)] = 0
    return depth_m
