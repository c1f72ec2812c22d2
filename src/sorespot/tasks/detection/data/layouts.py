"""From the numbers in a file to boxes: around an outline, or in the layout that puts them in their photos."""

from collections.abc import Mapping
from math import ceil
from typing import TypeVar

import numpy as np

from sorespot.tasks.detection.boxes import Boxes, Layout, corners_of

MEANINGS: Mapping[Layout, str] = {
    "xywh": "left, top, width and height",
    "xyxy": "two corners",
    "cxcywh": "a centre and a size",
}
_SLACK = 0.02  # the share of a photo's side by which a box may reach past it
_CLEAR_FACTOR = 3
_CLEAR_LEAD = 3  # boxes
_CLEAR_SHARE = 0.25  # of the boxes, where that is fewer
Reading = TypeVar("Reading")


def box_around(points: object) -> list[float]:
    """Left, top, width and height, of the least box that holds those x and y."""
    outline = np.asarray(points, float).reshape(-1, 2)
    return [*outline.min(0), *np.ptp(outline, axis=0)]


def _misplaced(boxes: Boxes, sizes: np.ndarray) -> int:
    """How many are inside out, or reach past an edge. A photo of unknown size has only its near edges."""
    sides = sizes[boxes.photo]
    corners = corners_of(boxes.xywh)
    is_before = corners[:, :2] < -_SLACK * sides
    is_beyond = (sides > 0) & (corners[:, 2:] > (1 + _SLACK) * sides)
    return int((is_before | is_beyond | (boxes.xywh[:, 2:] < 0)).any(1).sum())


def possible_layouts(readings: Mapping[Reading, Boxes], sizes: np.ndarray) -> list[Reading]:
    """Those that do not misplace clearly more boxes than another does."""
    misplaced = {layout: _misplaced(boxes, sizes) for layout, boxes in readings.items()}
    size = len(next(iter(readings.values())))
    if not size:
        return list(readings)[:1]
    lead = min(_CLEAR_LEAD, ceil(_CLEAR_SHARE * size))
    return [layout for layout in readings if misplaced[layout] < _CLEAR_FACTOR * min(misplaced.values()) + lead]


def two_ways(layouts: list[Layout]) -> str:
    """The cause of a refusal."""
    return f"its four numbers could be {', or '.join(MEANINGS[layout] for layout in layouts)}"
