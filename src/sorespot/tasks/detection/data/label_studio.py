"""Label Studio's own exports of boxes: JSON, JSON-MIN and CSV."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.label_studio import input_of
from sorespot.core.data.tables import Table
from sorespot.core.errors import InputError, count, first_few
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data.layouts import box_around
from sorespot.tasks.detection.data.photos import Listing, numbered
from sorespot.tasks.whole_photos.listing import files_near, reading

_NAMING_KEYS = ("rectanglelabels", "polygonlabels", "labels")
_PERCENT = 100
Region = Mapping[str, Any]


def is_label_studios(content: Any) -> bool:
    """Whether it is a list of its tasks."""
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and ("annotation_id" in first or isinstance(first.get("data"), dict))


def tell_several(photos: Sequence[str]) -> None:
    """Of the photos that were annotated more than once."""
    if photos:
        several = f"{count(len(photos), 'photo')} had several ({first_few(photos, 3)})"
        notices.skip("earlier annotations", f"{several}, of which only the newest is used")


def _annotations(task: Mapping[str, Any]) -> Iterator[tuple[str, list[Region]]]:
    """Each that was submitted: when, and its regions."""
    if "data" in task:
        for note in task.get("annotations") or ():
            if not note.get("was_cancelled"):
                yield note.get("created_at") or "", [one | one["value"] for one in note["result"] if "value" in one]
    elif task["annotation_id"] not in (None, ""):
        lists = (value for value in task.values() if isinstance(value, list))
        yield task.get("created_at") or "", [one for value in lists for one in value if isinstance(one, dict)]


def _box(region: Region) -> list[float]:
    """As shares of the sides. A rectangle is turned about its first corner, in pixels."""
    if "points" in region:
        return box_around(np.array(region["points"], float) / _PERCENT)
    sides = np.array([region.get("original_width") or 1, region.get("original_height") or 1])
    angle = np.radians(region.get("rotation") or 0)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    left, top, width, height = (float(region[key]) for key in ("x", "y", "width", "height"))
    if not np.isfinite([left, top, width, height]).all():
        raise ValueError("a box has a value that is no number")
    corners = np.array([[0, 0], [width, 0], [0, height], [width, height]])
    return box_around(((corners * sides) @ turn / sides + [left, top]) / _PERCENT)


def _objects(regions: Sequence[Region], photo: str, path: Path) -> Iterator[tuple[str, list[float]]]:
    """Where the class is a control of its own, a region is written twice, once without it."""
    outlined = [one for one in regions if "points" in one or ("height" in one and "keypointlabels" not in one)]
    named = [(names[0], _box(one)) for one in outlined for key in _NAMING_KEYS if (names := one.get(key))]
    if any("rle" in one or "radiusX" in one for one in regions):
        raise InputError(f"{path}: {photo} has a brush stroke or an ellipse, which is not read. Draw rectangles.")
    if {tuple(_box(one)) for one in outlined} - {tuple(box) for _, box in named}:
        raise InputError(f"{path}: a box on {photo} has no class. Give it one, and export again.")
    yield from named


def read_label_studio(path: Path, tasks: Sequence[Mapping[str, Any]]) -> Listing:
    annotations: dict[str, list[tuple[str, list[Region]]]] = defaultdict(list)
    with reading(path, "a Label Studio export"):
        for task in tasks:
            annotations[input_of(task.get("data", task))].extend(_annotations(task))
        newest = {photo: max(notes, key=lambda note: note[0])[1] for photo, notes in annotations.items() if notes}
        objects = [(row, *one) for row, photo in enumerate(newest) for one in _objects(newest[photo], photo, path)]
    if not newest:
        raise InputError(f"{path}: none of its tasks is annotated. Submit them in Label Studio, and export again.")
    if not objects and any("choices" in one for regions in newest.values() for one in regions):
        raise InputError(f"{path}: has classes of whole photos, and no boxes. It is a classifier's.")
    if untouched := [photo for photo in annotations if photo not in newest]:
        notices.skip("tasks without an annotation", f"{len(untouched):,} are left out ({first_few(untouched, 3)})")
    tell_several([photo for photo, notes in annotations.items() if len(notes) > 1])
    labels, names = numbered([name for _, name, _ in objects])
    truth = Boxes.of([row for row, _, _ in objects], labels, [box for _, _, box in objects])
    ids = list(newest)
    return Listing(ids, files_near(path, ids), truth, names or None, is_relative=True, lists_its_classes=False)


def read_label_studio_table(table: Table) -> Listing:
    """Its CSV is JSON-MIN, with each list of regions in a cell."""
    with reading(table.path, "a Label Studio export"):
        tasks = [
            {heading: json.loads(cell) if cell.startswith("[{") else cell for heading, cell in zip(table.columns, row)}
            for row in zip(*table.columns.values())
        ]
    return read_label_studio(table.path, tasks)
