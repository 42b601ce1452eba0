"""Noticing swapped cameras and a stale calibration, which the matcher would turn into wrong distances."""

import logging

import cv2
import numpy as np

from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.capture.stereo.matching import to_gray
from rgbd_edge.core.errors import InputError

logger = logging.getLogger(__name__)

_ENOUGH_MATCHES = 30
_SAME_ROW_PX = 2.0
_SCATTER_PX = 5.0


def check_order(rectification: Rectification, left: np.ndarray, right: np.ndarray) -> bool:
    """Raise if the raw images are the wrong way round. False if they show too little to tell."""
    left, right = to_gray(left), to_gray(right)
    given = _shifts_px(*rectification.rectify(left, right))
    swapped = _shifts_px(*rectification.rectify(right, left))
    if _plausible(swapped) >= max(_ENOUGH_MATCHES, 3 * _plausible(given)):
        raise InputError(
            "Left and right are swapped: the images only match the other way round. Name the left camera "
            "first, as seen from behind the cameras."
        )
    if len(given) < _ENOUGH_MATCHES:
        return False
    # Repeated patterns give stray matches, so only a shift that most corners share counts as drift.
    rows_px = given[:, 1]
    if _plausible(given) < len(given) / 4 and np.median(np.abs(rows_px - np.median(rows_px))) < _SCATTER_PX:
        if (error_px := np.median(np.abs(rows_px))) <= _SAME_ROW_PX:
            return False
        logger.warning(
            "The rectified images are %.1f rows apart, so depth will be sparse or wrong. Check that the "
            "calibration is this rig's and the images are raw, or calibrate again.",
            error_px,
        )
        return True
    return _plausible(given) >= max(_ENOUGH_MATCHES, 3 * _plausible(swapped))


def _plausible(shifts_px: np.ndarray) -> int:
    return int(((shifts_px[:, 0] > _SAME_ROW_PX) & (np.abs(shifts_px[:, 1]) <= _SAME_ROW_PX)).sum())


def _shifts_px(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(n, 2) left minus right positions of the corners that are unmistakable in both."""
    finder = cv2.ORB.create(500, nlevels=1)
    (ours, our_looks), (theirs, their_looks) = (finder.detectAndCompute(one, None) for one in (left, right))
    if min(len(ours), len(theirs)) < 2:
        return np.empty((0, 2))
    shifts = [
        np.subtract(ours[best.queryIdx].pt, theirs[best.trainIdx].pt)
        for best, second in cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(our_looks, their_looks, k=2)
        if best.distance < 0.7 * second.distance
    ]
    return np.reshape(shifts, (-1, 2))
