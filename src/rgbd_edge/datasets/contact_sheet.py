"""A page of frames with their boxes on color and on depth. Misplaced boxes or depth show at a glance."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from rgbd_edge.core.detections import LabelledFrame
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import atomic_path
from rgbd_edge.datasets.dataset import Dataset, spread

TILE_PX = (320, 240)
_TITLE_PX, _MARGIN_PX = 16, 6
_PAIRS_ACROSS, _FRAMES_PER_SPLIT, _MAX_SPLITS = 3, 6, 8
_PAGE, _BOX, _IGNORED = "#303030", "#40ff70", "#ff70ff"


def check_sheet_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"Cannot write a contact sheet as {path}. End its name in .jpg or .png.")


def write_contact_sheet(path: Path, splits: Mapping[str, Dataset]) -> None:
    """Evenly spaced frames of each split. Those that cannot be read are left out."""
    check_sheet_name(path)
    pairs = []
    for split, dataset in list(splits.items())[:_MAX_SPLITS]:
        for index in spread(len(dataset), _FRAMES_PER_SPLIT):
            with suppress(InputError):
                labelled = dataset[index]
                pairs.append(_pair(labelled, dataset.labels, f"{split}/{labelled.frame.name or index}"))
    if not pairs:
        raise InputError(f"No frame can be read, so {path} is not written.")
    width, height = (side + _MARGIN_PX for side in pairs[0].size)
    rows = -(-len(pairs) // _PAIRS_ACROSS)
    sheet = Image.new("RGB", (min(len(pairs), _PAIRS_ACROSS) * width, rows * height), _PAGE)
    for place, pair in enumerate(pairs):
        sheet.paste(pair, (place % _PAIRS_ACROSS * width, place // _PAIRS_ACROSS * height))
    with atomic_path(path) as scratch:
        sheet.save(scratch, quality=90)


def _pair(labelled: LabelledFrame, labels: Sequence[str], title: str) -> Image.Image:
    frame, truth = labelled.frame, labelled.truth
    pair = Image.new("RGB", (2 * TILE_PX[0], _TITLE_PX + TILE_PX[1]), _PAGE)
    depth, legend = _depth_picture(frame.depth)
    for left, picture, text in (0, frame.color, title), (TILE_PX[0], depth, legend):
        ImageDraw.Draw(pair).text((left + 2, 2), text[:56], "white")
        if picture is None:
            continue
        tile = ImageOps.contain(Image.fromarray(picture), TILE_PX)
        draw = ImageDraw.Draw(tile)
        boxes = (truth.boxes * (tile.width / frame.size_px[0])).tolist()
        for box, class_id, ignored in zip(boxes, truth.class_ids, truth.ignored, strict=True):
            draw.rectangle(box, outline=_IGNORED if ignored else _BOX, width=1 if ignored else 2)
            if not ignored:
                corner = box[0] + 3, box[1] + 2
                draw.text(corner, labels[class_id], "white", stroke_width=1, stroke_fill="black")
        pair.paste(tile, (left, _TITLE_PX))
    return pair


def _depth_picture(depth_m: np.ndarray | None) -> tuple[np.ndarray | None, str]:
    """Near is bright and missing is black. The legend gives the meters, so that a wrong unit shows."""
    if depth_m is None or not (known := depth_m > 0).any():
        return None, "no depth"
    near_m, far_m = np.percentile(depth_m[known], [2, 98])
    levels = np.zeros(depth_m.shape, np.uint8)
    levels[known] = np.interp(np.log(depth_m[known]), np.log([near_m, far_m]), [255, 0])
    picture = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_CIVIDIS), cv2.COLOR_BGR2RGB)
    picture[~known] = 0
    return picture, f"{near_m:.2f} m (yellow) to {far_m:.2f} m (blue), {1 - known.mean():.0%} missing"
