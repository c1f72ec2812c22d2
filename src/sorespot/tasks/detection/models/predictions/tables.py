"""Predictions as a table: a row for each box, or Kaggle's row for each photo."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from sorespot.core.data.ids import without_suffix
from sorespot.core.data.tables import Table
from sorespot.core.errors import InputError
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data.box_table import (
    PHOTO_HEADINGS,
    box_headings,
    box_rows,
    class_numbers,
    headings_in,
    numbers_in,
    photo_names,
    read_photo_table,
)
from sorespot.tasks.detection.data.layouts import MEANINGS
from sorespot.tasks.detection.data.photos import LARGEST_SHARE, numbered
from sorespot.tasks.detection.models.predictions.prediction_strings import STRING_HEADINGS, read_strings
from sorespot.tasks.detection.models.predictions.stored import Key, Stored

_LARGEST_LOGIT = 50
_WORDS = {"x", "y", "w", "h", "left", "top", "right", "bottom", "box"}
"""Headings of a box that could also be a classifier's classes."""


def key_of(heading: str, name: str) -> Key:
    """What is headed as an id may be the data's own id, or a file's name."""
    return (name, "") if heading.endswith("id") and without_suffix(name) == name else ("", name)


def labelled(classes: Sequence[str]) -> tuple[list[int], list[str] | None]:
    """Each box's number, and the names, unless the classes are numbers."""
    numbers = class_numbers(classes)
    return numbered(classes) if numbers is None else (numbers, None)


def _is_a_classifiers(table: Table, box: Sequence[str]) -> bool:
    """It has one row for each input. Its classes may be called as a box's sides are, or its inputs be crops."""
    names = photo_names(table)
    if len(set(names)) < len(names):
        return False
    if "predicted" in table.columns:
        return True
    if not _WORDS.issuperset(box):
        return False
    values = numbers_in(table, box)
    is_a_box = np.abs(values).max(initial=0) > _LARGEST_LOGIT or np.isnan(values).any()
    are_whole = (values == values.round()).all() and values.max(initial=0) > LARGEST_SHARE
    return not (is_a_box or are_whole or table.columns.keys() & {"score", "confidence", "conf"})


def is_table_of_boxes(path: Path) -> bool:
    headings = headings_in(path)
    if set(headings) & set(STRING_HEADINGS):
        return True
    if not (form := box_headings(headings)):
        return False
    with suppress(InputError):  # loading it will say what is wrong
        return not _is_a_classifiers(read_photo_table(path), form[0])
    return True


def _keys(table: Table, names: Sequence[str]) -> list[Key]:
    heading = next(heading for heading in PHOTO_HEADINGS if heading in table.columns)
    return [key_of(heading, name) for name in names]


def _from_strings(table: Table) -> Stored:
    names = photo_names(table)
    photos = {name: at for at, name in enumerate(dict.fromkeys(names))}
    found = read_strings(table)
    labels, classes = labelled(found.classes or ["0"] * len(found.rows))
    scores = 1 if found.scores is None else found.scores
    return Stored(
        Boxes.of([photos[names[row]] for row in found.rows], labels, found.numbers, scores),
        _keys(table, list(photos)),
        classes,
        layouts=tuple(MEANINGS),
        order=found.order,
        numbers_are_positions=bool(classes) or found.classes is None,
        has_scores=found.scores is not None,
        has_classes=found.classes is not None,
    )


def read_box_predictions(path: Path) -> Stored:
    table = read_photo_table(path)
    if table.column(*STRING_HEADINGS) is not None:
        return _from_strings(table)
    rows = box_rows(table)
    labels, classes = labelled(rows.classes or ["0"] * len(rows.places))
    return Stored(
        Boxes.of(rows.photo_of_row[rows.places], labels, rows.numbers, 1 if rows.scores is None else rows.scores),
        _keys(table, rows.photos),
        classes,
        layouts=rows.layouts,
        numbers_are_positions=bool(classes) or rows.classes is None,
        has_scores=rows.scores is not None or not len(rows.places),
        has_classes=rows.classes is not None,
    )
