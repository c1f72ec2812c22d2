"""What `--labels` gives a detector: exports of boxes on some of the photos, and tables of facts about them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.classes import Classes
from sorespot.core.data.entries import several
from sorespot.core.data.ids import Names
from sorespot.core.data.tables import PATH_HEADINGS, read_table
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.runs.result import Result, saved_folder
from sorespot.core.runs.suites import run_around
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data import Photos, open_photos

EXPORT = "label-studio/export.json"
"""Where a run asks for its photos' labels to be saved."""
_TABLES = (".csv", ".tsv", ".txt")


def _paths(labels: Any) -> Iterator[Path]:
    """A run that asked for labels stands for its export, if that is there."""
    for given in several(labels):
        if not isinstance(given, Result | str | Path):
            raise InputError(f"--labels: a detector's are files, and not a {type(given).__name__}. Save them as COCO.")
        path = saved_folder(given)
        run = run_around(path, "select", "diff")
        if not run or run.folder != path:
            yield path
        elif (path / EXPORT).is_file():
            yield path / EXPORT


def _read_facts(photos: Photos, path: Path) -> None:
    headings = (*PATH_HEADINGS, "id")
    table = read_table(path, headings)
    names = Names(photos.ids)
    rows = [names.rows(name) for name in table.column(*headings) or ()]
    if stray := [at for at, found in enumerate(rows) if len(found) != 1]:
        notices.skip(f"rows of {path.name}", f"{len(stray):,} name no one photo, as in {table.where(stray[0])}")
    place = {found[0]: at for at, found in enumerate(rows) if len(found) == 1}
    columns = {
        heading: [cells[place[row]] if row in place else "" for row in range(len(photos))]
        for heading, cells in table.metadata(PATH_HEADINGS).items()
    }
    photos.annotations = {**photos.annotations, **columns}


def _rows_in(photos: Photos, export: Photos) -> np.ndarray:
    """Each exported photo's row, or -1. Tools put their own folders and prefixes before a file's name."""
    known = Names(photos.ids)

    def row_of(sample: str) -> int:
        parts = PurePosixPath(sample).parts
        names = ["/".join(parts[start:]) for start in range(len(parts))]
        names += [parts[-1].partition(mark)[2] for mark in ("__", "-")]
        names += [parts[-1].removesuffix(".png"), re.sub(r"_[a-zA-Z]+\.rf\..*", "", parts[-1])]
        return next((rows[0] for name in names if name and len(rows := known.rows(name)) == 1), -1)

    return np.array(list(map(row_of, export.ids)), int)


def _in_own_classes(photos: Photos, export: Photos) -> Boxes:
    """The export's boxes. The photos gain the names that they lack, unless the classes are only numbered."""
    boxes = export.truth or Boxes.joined([])
    if not export.names:
        return boxes
    if not photos.names and all(map(str.isdecimal, export.names)):
        return replace(boxes, label=np.array(list(map(int, export.names)))[boxes.label])
    if not photos.names:
        photos.lists_its_classes = False
    known = Classes(photos.names or ())
    photos.names = [*known.names, *(name for name in export.names if known.find(name) is None)]
    return replace(boxes, label=np.array(list(map(Classes(photos.names).find, export.names)))[boxes.label])


def _order_asked(photos: Photos, export: Photos) -> Iterator[np.ndarray]:
    if (run := run_around(export.path, "diff")) and (table := run.folder / "selection.csv").is_file():
        known = Names(photos.ids)
        asked = read_table(table, ["id"]).column("id") or ()
        yield np.array([rows[0] for sample in asked if (rows := known.rows(sample))], int)


def _read_export(photos: Photos, export: Photos) -> None:
    rows = _rows_in(photos, export)
    if (rows < 0).all():
        raise InputError(f'{export.name}: none of its photos, such as "{export.ids[0]}", is in {photos.name}.')
    if export.truth is None and export.names is None:
        raise InputError(f"{export.name}: has no labels. Give a COCO, YOLO or VOC export.")
    if stray := [sample for sample, row in zip(export.ids, rows) if row < 0]:
        named = f"{count(len(stray), 'photo')} of {export.name} ({first_few(stray, 2)})"
        notices.skip("answers", f"{photos.name} lacks {named}")
    boxes = _in_own_classes(photos, export)
    boxes = boxes[rows[boxes.photo] >= 0]
    own, theirs = photos.sizes[rows[boxes.photo]], export.sizes[boxes.photo]
    # Some tools resize what they export.
    boxes = boxes.moved(np.where((own > 0) & (theirs > 0), own / np.maximum(theirs, 1), 1))
    photos.relabel(rows[rows >= 0], replace(boxes, photo=rows[boxes.photo]))
    photos.labelling_orders = [*photos.labelling_orders, rows[rows >= 0], *_order_asked(photos, export)]


def read_labels(photos: Photos, labels: Any) -> None:
    """Put them into the photos. A later file wins."""
    for path in _paths(labels):
        if path.suffix.lower() in _TABLES:
            _read_facts(photos, path)
        else:
            _read_export(photos, open_photos(path, "--labels"))
