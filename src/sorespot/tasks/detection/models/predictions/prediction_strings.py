"""Kaggle's PredictionString: all of a photo's boxes in one cell, in an order that each contest sets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sorespot.core.data.tables import Table
from sorespot.core.data.values import MISSING, as_number
from sorespot.core.errors import InputError
from sorespot.tasks.detection.boxes import as_xywh, corners_of
from sorespot.tasks.detection.data.box_table import class_numbers
from sorespot.tasks.detection.data.layouts import MEANINGS
from sorespot.tasks.detection.data.photos import LARGEST_SHARE

STRING_HEADINGS = ("predictionstring", "prediction_string", "predstring")
_ORDERS = (
    "score box",
    "class score box",
    "score class box",
    "box score",
    "class box score",
    "box score class",
    "box class score",
    "class box",
)
_LAST_RESORT = "box"  # any multiple of four numbers fits it
_NO_BOX = MISSING | {"no_box"}
_SLACK = 0.05
_MOST_MISPLACED = 0.1


@dataclass(frozen=True)
class Reading:
    order: str | None
    """None where there is no box."""
    rows: list[int]
    """For each box, its row of the table."""
    numbers: np.ndarray
    classes: list[str] | None
    scores: np.ndarray | None


def _are_boxes(numbers: np.ndarray) -> bool:
    """Shares of the sides must lie in the photo, in some layout. Pixels are never all below 1 in one column."""
    if np.abs(numbers).max() > LARGEST_SHARE:
        is_score = (numbers.max(0) <= 1) & (numbers % 1 != 0).any(0)
        return not is_score.any()
    for layout in MEANINGS:
        xywh = as_xywh(numbers, layout)
        is_outside = (np.abs(corners_of(xywh) - 0.5) > 0.5 + _SLACK).any(1)
        if (is_outside | (xywh[:, 2:] <= 0).any(1)).mean() <= _MOST_MISPLACED:
            return True
    return False


def _are_classes(words: Sequence[str]) -> bool:
    """Whole numbers that are written as such, or else names."""
    distinct = set(words)
    return class_numbers(words) is not None or all(as_number(word) is None for word in distinct)


def _read_as(order: str, cells: Sequence[Sequence[str]]) -> Reading | None:
    """None unless every cell fits it."""
    fields = order.replace("box", "box box box box").split()
    if any(len(words) % len(fields) for words in cells):
        return None
    words = np.array([word for cell in cells for word in cell]).reshape(-1, len(fields))
    try:
        numbers = words[:, np.equal(fields, "box")].astype(float)
        scores = words[:, fields.index("score")].astype(float) if "score" in fields else None
    except ValueError:
        return None
    classes = words[:, fields.index("class")].tolist() if "class" in fields else None
    if scores is not None and not ((scores >= 0) & (scores <= 1)).all():
        return None
    if not _are_boxes(numbers) or (classes and not _are_classes(classes)):
        return None
    rows = [row for row, cell in enumerate(cells) for _ in range(len(cell) // len(fields))]
    return Reading(order, rows, numbers, classes, scores)


def _likeliest(readings: list[Reading]) -> list[Reading]:
    """A class's number 0 or 1 would also do for a score, but a score of 0 is never written, and a lone 1 is one."""
    if len(readings) < 2:
        return readings
    readings = [one for one in readings if one.scores is None or one.scores.all()] or readings
    return [one for one in readings if one.scores is not None] or readings


def read_strings(table: Table) -> Reading:
    texts = table.column(*STRING_HEADINGS) or ()
    cells = [[] if text.lower() in _NO_BOX else text.replace(";", " ").split() for text in texts]
    if not any(cells):
        return Reading(None, [], np.zeros((0, 4)), [], np.zeros(0))
    readings = _likeliest([reading for order in _ORDERS if (reading := _read_as(order, cells))])
    match readings or list(filter(None, [_read_as(_LAST_RESORT, cells)])):
        case [only]:
            return only
        case []:
            cause = "no one order of class, score and box fits all its PredictionStrings, with scores from 0 to 1"
        case [first, second, *_]:
            cause = f'its PredictionStrings could be "{first.order}" or "{second.order}"'
    raise InputError(f"{table.path}: {cause}. Write a row for each box, headed id,class,score,xmin,ymin,xmax,ymax.")
