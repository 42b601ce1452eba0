"""Calibration boards, and finding their corners in a picture."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from rgbd_edge.calibrate.fields import parse_length_m
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import parse_size_px

MAX_COUNT = 100
_SEARCH_SIDE_PX = 1280  # larger pictures are searched at this size, then refined at their own
_MIN_CORNERS = 8
_REFINE_STOP = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 50, 0.001)


@dataclass(frozen=True, eq=False)
class Corners:
    """The corners seen in one picture: `ids` (n,) count along the board's rows; `points_px` is (n, 2)."""

    ids: np.ndarray
    points_px: np.ndarray

    def shared_with(self, other: "Corners") -> tuple["Corners", "Corners"]:
        ids, own, others = np.intersect1d(self.ids, other.ids, return_indices=True)
        return Corners(ids, self.points_px[own]), Corners(ids, other.points_px[others])


@dataclass(frozen=True)
class Chessboard:
    """`columns` and `rows` count inner corners, where four squares meet."""

    columns: int
    rows: int
    square_m: float

    def __post_init__(self) -> None:
        if not all(3 <= count <= MAX_COUNT for count in (self.columns, self.rows)):
            raise InputError(f"A board must have 3 to {MAX_COUNT} inner corners each way. Count them again.")
        if not 0.001 <= self.square_m <= 1:
            raise InputError(f"A square of {self.square_m:g} m is not from 1 mm to 1 m. Check the unit.")

    def points_m(self, ids: np.ndarray) -> np.ndarray:
        row, column = np.divmod(ids, self.columns)
        return (np.stack([column, row, np.zeros_like(row)], axis=1) * self.square_m).astype(np.float32)

    def find(self, gray: np.ndarray) -> Corners | None:
        grid = _largest_grid(gray, (self.columns, self.rows))
        if grid is not None and sorted(grid.shape[:2]) != sorted((self.rows, self.columns)):
            # That search may take the board's frame for one more row. The older one counts whole squares.
            if cv2.findChessboardCorners(gray, (grid.shape[1], grid.shape[0]))[0]:
                return None  # truly larger, and each camera of a pair might pick another part of it
            found, points = cv2.findChessboardCorners(gray, (self.columns, self.rows))
            grid = points.reshape(self.rows, self.columns, 2) if found else None
        if grid is not None and grid.shape[:2] != (self.rows, self.columns):
            grid = np.rot90(grid)
        if grid is None:
            return None
        return self._refined(gray, np.arange(self.columns * self.rows), grid.reshape(-1, 2), 0.3)

    def fixes_a_pose(self, ids: np.ndarray) -> bool:
        """Enough corners, with at least two rows of two, so that they are not on a line."""
        return len(ids) >= _MIN_CORNERS and int(np.sum(np.bincount(ids // self.columns) > 1)) > 1

    def numbered_like(self, corners: Corners, model: Corners) -> Corners:
        """Count from the same end as `model` does, since a chessboard looks alike when turned."""
        grid = corners.points_px.reshape(self.rows, self.columns, 2)
        turns = [
            np.rot90(grid, count).reshape(-1, 2) for count in range(0, 4, 1 + (self.rows != self.columns))
        ]
        centered = model.points_px - model.points_px.mean(axis=0)
        return Corners(corners.ids, max(turns, key=lambda points: np.vdot(points, centered)).copy())

    def why_unseen(self, gray: np.ndarray) -> str | None:
        """What is in a picture where `find` found nothing, if it is another board."""
        grid = _largest_grid(gray, (3, 3))
        if grid is None or sorted(grid.shape[:2]) == sorted((self.rows, self.columns)):
            return None
        return (
            f"The pictures show a chessboard with {max(grid.shape[:2])}x{min(grid.shape[:2])} inner corners, "
            f"not {self.columns}x{self.rows}. Count the points where four squares meet, not the squares."
        )

    def _refined(self, gray: np.ndarray, ids: np.ndarray, points: np.ndarray, reach: float) -> Corners:
        """`reach` is the part of a square around each corner that holds no other edge."""
        gaps_px = np.linalg.norm(np.diff(points, axis=0), axis=1)
        below = np.isin(ids + self.columns, ids)
        under = points[np.searchsorted(ids, ids[below] + self.columns)]
        square_px = np.concatenate([gaps_px, np.linalg.norm(under - points[below], axis=1)]).min()
        half_px = max(2, round(float(square_px) * reach))
        start = np.array(points, np.float32).reshape(-1, 1, 2)
        refined = cv2.cornerSubPix(gray, start, (half_px, half_px), (-1, -1), _REFINE_STOP)
        return Corners(ids, refined.reshape(-1, 2))


@dataclass(frozen=True)
class Charuco(Chessboard):
    """A chessboard with a marker in each white square, so that a part of it is enough.

    `columns` and `rows` count inner corners here too, so a board of 7x5 squares has 6 and 4.
    """

    marker_m: float
    dictionary: str = "4X4_50"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0.2 * self.square_m < self.marker_m < self.square_m:
            raise InputError("A marker must be smaller than its square, and over a fifth of it. Check both.")
        known = _dictionaries()
        if self._dictionary_name not in known:
            raise InputError(f"There is no dictionary {self.dictionary!r}. Choose from: {', '.join(known)}.")
        needed = (self.columns + 1) * (self.rows + 1) // 2
        if len(known[self._dictionary_name].bytesList) < needed:
            raise InputError(f"This board has {needed} markers, more than {self.dictionary}. Check both.")

    def find(self, gray: np.ndarray) -> Corners | None:
        for detector in self._detectors:
            points, ids, _, _ = detector.detectBoard(gray)
            if ids is not None and self.fixes_a_pose(ids.ravel()):
                order = np.argsort(ids.ravel())
                # Refined again because OpenCV's versions differ by half a pixel here.
                margin = (1 - self.marker_m / self.square_m) / 2
                return self._refined(gray, ids.ravel()[order], points.reshape(-1, 2)[order], margin)
        return None

    def numbered_like(self, corners: Corners, model: Corners) -> Corners:
        return corners

    def why_unseen(self, gray: np.ndarray) -> str | None:
        known = _dictionaries()
        counts = {name: len(cv2.aruco.ArucoDetector(known[name]).detectMarkers(gray)[0]) for name in known}
        best = max(counts, key=lambda name: (counts[name], name == self._dictionary_name))
        if counts[best] < 4:
            return None
        if best != self._dictionary_name:
            return f"The pictures show markers of {best}, not {self.dictionary}. Give that dictionary."
        return (
            f"The markers do not lie as on a board of {self.columns + 1}x{self.rows + 1} squares. Count the "
            "squares, not the corners, and try the two numbers the other way round."
        )

    @property
    def _dictionary_name(self) -> str:
        return self.dictionary.upper().removeprefix("DICT_")

    @cached_property
    def _detectors(self) -> list[cv2.aruco.CharucoDetector]:
        """OpenCV 4.6 changed the layout of boards with an even count of rows, and both kinds are about."""
        detectors = []
        for legacy in (False, True) if self.rows % 2 else (False,):
            squares, markers = (self.columns + 1, self.rows + 1), _dictionaries()[self._dictionary_name]
            board = cv2.aruco.CharucoBoard(squares, self.square_m, self.marker_m, markers)
            board.setLegacyPattern(legacy)
            detectors.append(cv2.aruco.CharucoDetector(board))
        return detectors


def parse_board(
    square: str, chessboard: str | None, charuco: str | None, marker: str | None, dictionary: str
) -> Chessboard:
    """From texts such as "25mm" and "9x6". A ChArUco board is counted in squares, as its makers do."""
    if chessboard and not charuco and not marker:
        return Chessboard(*parse_size_px(chessboard), parse_length_m(square))
    if charuco and marker and not chessboard:
        columns, rows = parse_size_px(charuco)
        return Charuco(columns - 1, rows - 1, parse_length_m(square), parse_length_m(marker), dictionary)
    raise InputError(
        "Describe one board: `chessboard` 9x6 (inner corners), or `charuco` 7x5 (squares) with `marker` 18mm."
    )


def _dictionaries() -> dict[str, cv2.aruco.Dictionary]:
    names = [f"{bits}X{bits}_{size}" for bits in range(4, 8) for size in (50, 100, 250, 1000)]
    names += ["ARUCO_ORIGINAL", "APRILTAG_16H5", "APRILTAG_25H9", "APRILTAG_36H10", "APRILTAG_36H11"]
    return {name: cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, f"DICT_{name}")) for name in names}


def _largest_grid(gray: np.ndarray, least: tuple[int, int]) -> np.ndarray | None:
    """(rows, columns, 2) corners of a chessboard with at least the given counts."""
    scale = min(1.0, _SEARCH_SIDE_PX / max(gray.shape))
    small = cv2.resize(gray, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    for flags in (0, cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_EXHAUSTIVE):
        found, points, meta = cv2.findChessboardCornersSBWithMeta(small, least, flags | cv2.CALIB_CB_LARGER)
        if found:
            return (points.reshape(*meta.shape[:2], 2) + 0.5) / scale - 0.5
    return None
