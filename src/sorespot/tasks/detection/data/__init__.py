"""Photos and their labelled boxes, from whichever form the labels have."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.cvat import SUSPECT
from sorespot.core.data.files import list_files
from sorespot.core.data.label_studio import is_export
from sorespot.core.data.tables import read_text
from sorespot.core.errors import InputError, first_few
from sorespot.media.image import Images
from sorespot.tasks.detection.data.box_table import (
    SCORE_HEADINGS,
    TABLE_SUFFIXES,
    box_headings,
    headings_in,
    read_photo_table,
)
from sorespot.tasks.detection.data.coco import read_coco
from sorespot.tasks.detection.data.foreign import refuse_foreign, refuse_unread
from sorespot.tasks.detection.data.label_studio import is_label_studios, read_label_studio, read_label_studio_table
from sorespot.tasks.detection.data.labelme import is_labelme, read_labelme
from sorespot.tasks.detection.data.photos import Listing, Photos, unlabelled
from sorespot.tasks.detection.data.table_labels import read_table_labels
from sorespot.tasks.detection.data.voc import read_voc, read_voc_part
from sorespot.tasks.detection.data.yolo import is_yolo, read_yolo, read_yolo_folder, read_yolo_without_photos
from sorespot.tasks.detection.data.yolo_config import config_in, is_darknets, is_yaml
from sorespot.tasks.whole_photos.listing import reading

__all__ = ["Photos", "has_boxes", "open_photos", "read_listing"]

_WITHOUT_LABELS = ("pool", "train")
"""The roles in which only the photos matter."""


def has_boxes(table: Path) -> bool:
    """Whether a table's headings are those of boxes."""
    headings = headings_in(table)
    return is_export(headings) or box_headings(headings) is not None


def _config_of(folder: Path, names: Sequence[str], images: Sequence[str]) -> Path | None:
    """The data.yaml that lists the folder's parts. An archive may have put it in a subfolder, with all the photos."""
    for place in sorted({Path(name).parent for name in names if is_yaml(name)}):
        has_the_photos = all(Path(image).is_relative_to(place) for image in images)
        if has_the_photos and (config := config_in(folder / place)) and config.parts:
            return config.file
    return None


def _read_json(path: Path) -> Listing:
    with reading(path, "JSON"):
        content = json.loads(read_text(path))
    if is_label_studios(content):
        return read_label_studio(path, content)
    if not isinstance(content, dict) or "images" not in content:
        refuse_foreign(path)
    if isinstance(content, list):
        raise InputError(f"{path}: is a list. Export the labels as COCO; results go in as predictions:{path}.")
    if isinstance(content, dict) and "shapes" in content:
        raise InputError(f"{path}: is LabelMe's file of one photo. Give its folder.")
    return read_coco(path, content)


def _read_table(path: Path) -> Listing:
    if not has_boxes(path):
        refuse_foreign(path)
    table = read_photo_table(path)
    return read_label_studio_table(table) if is_export(table.columns) else read_table_labels(table)


def _only(folder: Path, names: Sequence[str], kind: str) -> Path:
    if len(names) > 1:
        raise InputError(f"{folder}: has several {kind} ({first_few(names, 3)}). Give one of them.")
    return folder / names[0]


def _tell_unlisted(listing: Listing) -> Listing:
    """A photo that the labels do not name may have no object, or be of another part, or not be labelled yet."""
    listed = {file.absolute() for file in listing.files}
    folders = {file.parent for file in listed if file.is_file()}
    beside = (file for folder in folders for file in folder.glob("[!.]*") if file.suffix.lower() in Images.suffixes)
    if bare := sorted(file.name for file in beside if file not in listed):
        notices.skip("photos that the labels do not name", f"{len(bare):,} are left out ({first_few(bare, 3)})")
    return listing


def _is_table_of_labels(file: Path) -> bool:
    return has_boxes(file) and not set(headings_in(file)) & set(SCORE_HEADINGS)


def _in_folder(folder: Path, role: str) -> Listing:
    names = list_files(folder, Images.suffixes | {".json", ".xml", ".yaml", ".yml", *TABLE_SUFFIXES})

    def of_kind(*suffixes: str) -> list[str]:
        return [name for name in names if name.lower().endswith(suffixes)]

    images = of_kind(*Images.suffixes)
    if "tests.json" in names and "summary.json" in names:
        if not images:
            raise InputError(f"{folder}: this suite has no test, as its search found none.")
        return _read_json(folder / "tests.json")
    if role == "--labels" and not images and (texts := read_yolo_without_photos(folder, of_kind(".txt"))):
        return texts
    if config := _config_of(folder, names, images):
        return read_yolo(config)
    if of_kind(".xml"):
        return read_voc(folder, of_kind(".xml"), images)
    if is_yolo(folder, images):
        return read_yolo_folder(folder, images)
    if whole := [name for name in of_kind(".json") if b'"annotations"' in (folder / name).read_bytes()]:
        return _read_json(_only(folder, whole, "COCO files"))
    if role in _WITHOUT_LABELS:
        return unlabelled(folder, images)
    if shapes := [name for name in of_kind(".json") if is_labelme(folder / name)]:
        return _tell_unlisted(read_labelme(folder, shapes, images))
    if tables := [name for name in of_kind(".csv", ".tsv") if _is_table_of_labels(folder / name)]:
        return _tell_unlisted(_read_table(_only(folder, tables, "tables of boxes")))
    return unlabelled(folder, images)


def _in_file(path: Path, role: str) -> Listing:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _read_json(path)
    if is_yaml(path.name) or is_darknets(path.name):
        return read_yolo(path)
    if suffix == ".txt" and "ImageSets" in path.absolute().parts:
        return read_voc_part(path)
    if suffix in (".csv", ".tsv") or has_boxes(path):
        return _read_table(path) if role == "--labels" else _tell_unlisted(_read_table(path))
    refuse_foreign(path)
    raise InputError(
        f"{path}: not a detector's data. Give a COCO JSON file, a YOLO data.yaml or folder, a folder of Pascal VOC or "
        "LabelMe files, a CSV file of boxes, or a folder of photos. Unpack an archive first."
    )


def _without_marks(listing: Listing) -> Listing:
    """The boxes that showed a labeller where to look are no objects."""
    is_class = np.array([not name.startswith(SUSPECT) for name in listing.names or ()], bool)
    if is_class.all():
        return listing
    truth = listing.truth
    if truth is not None:
        truth = truth[is_class[truth.label]]
        truth = replace(truth, label=(is_class.cumsum() - 1)[truth.label])
    names = [name for name, is_kept in zip(listing.names or (), is_class) if is_kept]
    ids = [number for number, is_kept in zip(listing.category_ids or (), is_class) if is_kept]
    return replace(listing, truth=truth, names=names or None, category_ids=ids or None)


def read_listing(path: Path, role: str) -> Listing:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    listing = _in_folder(path, role) if path.is_dir() else _in_file(path, role)
    is_bare = listing.truth is None and not listing.image_ids
    if is_bare and role not in _WITHOUT_LABELS:
        refuse_unread(path if path.is_dir() else path.parent, listing.files)
    return _without_marks(listing)


def open_photos(data: Any, role: str = "data") -> Photos:
    if isinstance(data, Photos):
        return data
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"{role}: a detector's data is a path, and not a {type(data).__name__}. Save it as COCO JSON.")
    path = Path(data).expanduser()
    return Photos(read_listing(path, role), path)
