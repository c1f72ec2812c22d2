"""Labels from a table of boxes."""

from dataclasses import replace

import numpy as np

from sorespot.core import notices
from sorespot.core.data.files import is_split
from sorespot.core.data.tables import Table
from sorespot.core.data.values import as_mark, as_number
from sorespot.core.errors import InputError, first_few
from sorespot.tasks.detection.boxes import CROWD, DIFFICULT, OBJECT, Boxes
from sorespot.tasks.detection.data.box_table import BoxRows, box_rows, class_numbers, numbers_in
from sorespot.tasks.detection.data.photos import LARGEST_SHARE, Listing, numbered
from sorespot.tasks.whole_photos.listing import files_near

_PHOTO_SIZES = (("image_width", "image_height"), ("img_width", "img_height"), ("width", "height"))
_KINDS = {"difficult": DIFFICULT, "iscrowd": CROWD, "is_crowd": CROWD, "isgroupof": CROWD}
_SPLIT_HEADINGS = ("split", "set", "subset", "partition")
_MOST_DISTINCT = 0.5  # words for each box, in a column of classes and not of ids


def _of_each_photo(rows: BoxRows, values: np.ndarray) -> np.ndarray | None:
    """A column's value for each photo. None where the rows of one photo differ."""
    first = values[np.unique(rows.photo_of_row, return_index=True)[1]]
    return first if (first[rows.photo_of_row] == values).all() else None


def _stated_sizes(rows: BoxRows) -> np.ndarray | None:
    for headings in _PHOTO_SIZES:
        if all(heading in rows.table.columns and heading not in rows.used for heading in headings):
            sizes = np.nan_to_num(numbers_in(rows.table, headings, are_whole=True))
            are_the_boxes = np.allclose(sizes[rows.places], rows.numbers[:, 2:] - rows.numbers[:, :2], atol=1)
            return None if are_the_boxes else _of_each_photo(rows, sizes)
    return None


def _facts(rows: BoxRows) -> dict[str, list[str]]:
    """The further columns that tell of a photo, and not of a box."""
    used = {*rows.used, *_KINDS, *(heading for pair in _PHOTO_SIZES for heading in pair)}
    further = {heading: cells for heading, cells in rows.table.metadata().items() if heading not in used}
    facts = {heading: _of_each_photo(rows, np.array(cells)) for heading, cells in further.items()}
    return {heading: cells.tolist() for heading, cells in facts.items() if cells is not None and len(set(cells)) > 1}


def _kinds(rows: BoxRows) -> np.ndarray:
    kinds = np.full(len(rows.places), OBJECT)
    for heading, kind in _KINDS.items():
        if cells := rows.table.column(heading):
            kinds[[as_mark(cells[at]) in ("1", "true", "yes") for at in rows.places]] = kind
    return kinds


def _refuse_several_splits(table: Table) -> None:
    parts = sorted({cell.lower() for cell in table.column(*_SPLIT_HEADINGS) or () if is_split(cell)})
    if len(parts) > 1:
        raise InputError(f"{table.path}: holds several parts ({first_few(parts, 3)}). Keep the rows of one of them.")


def _refuse_unread_classes(rows: BoxRows) -> None:
    """Of a table without a known heading for them. Words that recur, and differ within a photo, may be its classes."""
    for heading, cells in rows.table.columns.items():
        words = {cells[at] for at in rows.places if cells[at] and as_number(cells[at]) is None}
        do_recur = 1 < len(words) <= _MOST_DISTINCT * len(rows.places)
        if heading not in {*rows.used, *_KINDS} and do_recur and _of_each_photo(rows, np.array(cells)) is None:
            raise InputError(
                f'{rows.table.path}: has no column class, but its "{heading}" ({first_few(sorted(words), 3)}) may be '
                "the class of each box. If so, head it class; if not, add a column class."
            )


def _classes(rows: BoxRows) -> tuple[list[int], list[str] | None]:
    """Each box's number, and the names, if the table has any."""
    numbers = [0] * len(rows.places) if rows.classes is None else class_numbers(rows.classes)
    if numbers is None:
        return numbered(rows.classes or ())
    if numbers:
        taken = "its numbers are taken as the model's" if rows.classes else "every box is taken for the model's first"
        notices.skip("names of the labels' classes", f"{rows.table.path.name} has none, so {taken}. Add a column class")
    return numbers, None


def read_table_labels(table: Table) -> Listing:
    rows = box_rows(table)
    if rows.scores is not None and (rows.scores != 1).any():
        raise InputError(f"{table.path}: its boxes have scores. Give it as predictions:{table.path}, or drop them.")
    if not rows.photos:
        raise InputError(f"{table.path}: has no rows. Add one for each box.")
    _refuse_several_splits(table)
    if rows.classes is None:
        _refuse_unread_classes(rows)
    labels, names = _classes(rows)
    truth = Boxes.of(rows.photo_of_row[rows.places], labels, rows.numbers)
    return Listing(
        rows.photos,
        files_near(table.path, rows.photos),
        replace(truth, kind=_kinds(rows).astype(truth.kind.dtype)),
        names,
        _stated_sizes(rows),
        is_relative=bool(len(truth)) and np.abs(rows.numbers).max() <= LARGEST_SHARE,
        metadata=_facts(rows),
        lists_its_classes=False,
        has_classes=rows.classes is not None,
        layouts=rows.layouts,
        label_files=[table.path],
    )
