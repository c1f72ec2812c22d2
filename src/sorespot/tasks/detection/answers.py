"""What `--labels` gives a detector: exports of boxes on some of the photos, and tables of facts about them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from sorespot.core import notices
from sorespot.core.data.classes import Classes
from sorespot.core.data.entries import several
from sorespot.core.data.ids import Names
from sorespot.core.data.label_studio import OWN_PREFIX
from sorespot.core.data.tables import PATH_HEADINGS, read_table
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.runs.result import Result, saved_folder
from sorespot.core.runs.suites import run_around
from sorespot.tasks.detection.boxes import OBJECT, Boxes, pairs_of
from sorespot.tasks.detection.data import Photos, has_boxes, read_listing
from sorespot.tasks.detection.data.box_table import TABLE_SUFFIXES
from sorespot.tasks.detection.data.foreign import refuse_unread_table
from sorespot.tasks.detection.data.photos import Listing
from sorespot.tasks.whole_photos.copies import copy_names

EXPORT = "label-studio/export.json"
"""Where a run asks for its photos' labels to be saved."""
_ROBOFLOWS_ENDING = re.compile(r"_[a-zA-Z]+\.rf\..*")
_SAME_PLACE = 0.9  # IoU


def _paths(labels: Any) -> Iterator[Path]:
    """A run that asked for labels stands for its export, if that is there."""
    for given in several(labels):
        if not isinstance(given, Result | str | Path):
            raise InputError(f"--labels: a detector's are files, and not a {type(given).__name__}. Save them as COCO.")
        path = saved_folder(given)
        run = run_around(path, "select", "diff", "evaluate")
        if not run or run.folder != path:
            yield path
        elif (path / EXPORT).is_file():
            yield path / EXPORT
        else:
            notices.skip(f"answers to {path.name}", f"{path / EXPORT} is not there yet")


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


def _rows_in(photos: Photos, exported: Sequence[str]) -> np.ndarray:
    """Each exported photo's row, or -1. Tools put their own folders and prefixes before a file's name."""
    known = Names(photos.ids)
    copies = Names(copy_names(photos.ids))

    def row_of(sample: str) -> int:
        parts = PurePosixPath(sample).parts
        names = ["/".join(parts[start:]) for start in range(len(parts))]
        file = OWN_PREFIX.sub("", parts[-1])
        names += [file, unquote(file), file.removesuffix(".png"), _ROBOFLOWS_ENDING.sub("", file)]
        found = (among.rows(name) for name in filter(None, names) for among in (known, copies))
        return next((rows[0] for rows in found if len(rows) == 1), -1)

    return np.array(list(map(row_of, exported)), int)


def _with_own_files(listing: Listing, rows: np.ndarray, photos: Photos) -> Listing:
    """An export often comes without its photos. The data's own then give their sizes, unless it states others."""
    stated = np.zeros((len(rows), 2)) if listing.sizes is None else listing.sizes
    files = list(listing.files)
    for at, row in enumerate(rows.tolist()):
        is_alike = row >= 0 and (not stated[at].all() or sorted(stated[at]) == sorted(photos.sizes[row]))
        if is_alike and not files[at].is_file():
            files[at] = photos.file(row)
    return replace(listing, files=files)


def _with_own_kinds(boxes: Boxes, truth: Boxes | None) -> Boxes:
    """The tools drop the mark of a crowd or a difficult object, so one that comes back in its place keeps it."""
    if not truth:
        return boxes
    marked = truth[truth.kind != OBJECT]
    pairs = pairs_of(boxes, replace(marked, kind=np.full(len(marked), OBJECT)), _SAME_PLACE)
    pairs = pairs.where(boxes.label[pairs.one] == marked.label[pairs.other])
    kinds = boxes.kind.copy()
    kinds[pairs.one] = marked.kind[pairs.other]
    return replace(boxes, kind=kinds)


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


def _refuse_unfit(listing: Listing, rows: np.ndarray, photos: Photos, path: Path) -> None:
    if listing.truth is None and listing.names is None and not listing.is_relative:
        raise InputError(f"{path}: has no labels. Give an export of boxes, such as COCO, YOLO or VOC.")
    if (rows < 0).all():
        raise InputError(f'{path}: none of its photos, such as "{listing.ids[0]}", is in {photos.name}.')
    taken = np.bincount(rows[rows >= 0])
    if taken[row := int(taken.argmax())] > 1:
        first, second, *_ = (listing.ids[at] for at in np.flatnonzero(rows == row).tolist())
        raise InputError(f'{path}: "{first}" and "{second}" are both {photos.ids[row]}. Keep one of them.')
    keeps_numbered = photos.truth and not photos.names and not np.isin(photos.truth.photo, rows).all()
    if keeps_numbered and not all(map(str.isdecimal, listing.names or ())):
        raise InputError(f"{path}: names its classes, which {photos.name} only numbers. List them in a classes.txt.")


def _read_export(photos: Photos, path: Path) -> None:
    listing = read_listing(path, "--labels")
    if not listing.ids:
        raise InputError(f"{path}: has no photos and no labels. Give an export of boxes.")
    rows = _rows_in(photos, listing.ids)
    _refuse_unfit(listing, rows, photos, path)
    export = Photos(_with_own_files(listing, rows, photos), path)
    if stray := [sample for sample, row in zip(export.ids, rows) if row < 0]:
        named = f"{count(len(stray), 'photo')} of {export.name} ({first_few(stray, 2)})"
        notices.skip("answers", f"{photos.name} lacks {named}")
    boxes = _in_own_classes(photos, export)
    boxes = boxes[rows[boxes.photo] >= 0]
    own = photos.sizes[rows[boxes.photo]]
    theirs = np.maximum(export.sizes, 1)[boxes.photo] if export.is_relative else export.sizes[boxes.photo]
    # Some tools resize what they export.
    boxes = boxes.moved(np.where((own > 0) & (theirs > 0), own / np.maximum(theirs, 1), 1))
    boxes = replace(boxes, photo=rows[boxes.photo]).ordered()
    photos.has_classes &= listing.has_classes or not len(boxes)
    photos.relabel(rows[rows >= 0], _with_own_kinds(boxes, photos.truth))
    photos.labelling_orders = [*photos.labelling_orders, rows[rows >= 0], *_order_asked(photos, export)]


def read_labels(photos: Photos, labels: Any) -> None:
    """Put them into the photos. A later file wins."""
    for path in _paths(labels):
        if path.suffix.lower() in TABLE_SUFFIXES and not has_boxes(path):
            refuse_unread_table(path)
            _read_facts(photos, path)
        else:
            _read_export(photos, path)
