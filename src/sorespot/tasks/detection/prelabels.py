"""Chosen photos with the model's boxes, as a start for labelling in CVAT or Label Studio."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath, PureWindowsPath
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from sorespot.core import notices
from sorespot.core.runs.xml_files import xml_bytes
from sorespot.core.signs import visible
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.data.coco import category_ids, labels_json

_FOLDER = "label-studio/photos"
_SHOWN_BY_BROWSERS = ("JPEG", "PNG", "WEBP", "BMP")
_MOST_COPIED_BYTES = 2_000_000_000
_QUALITY = 95
_PNG_EFFORT = 3
_INSTRUCTIONS = """For Label Studio, start it with these environment variables:
    LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true
    LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=(the full path of this folder)
In the project's settings, add photos/ as a source storage of local files, and do not sync it.
Paste config.xml as the labelling interface, and import selection-tasks.json.

For CVAT, make a task from photos/, and upload ../prelabels.json to it as COCO 1.0.

Mend the boxes, add what is missing, and export as COCO.
Save it in this folder as export.json, where it finds its photos.
The report's next command reads it there.
"""


def _copy_name(sample: str) -> str:
    """The id as a path that stays inside a folder."""
    return "/".join(part.replace(":", "") for part in PurePosixPath(sample).parts if part not in ("/", ".."))


def _result(xywh: np.ndarray, size: np.ndarray, name: str, score: float) -> dict[str, object]:
    value = dict(zip(("x", "y", "width", "height"), (100 * xywh / np.tile(size, 2)).round(4).tolist()))
    frame = {"original_width": int(size[0]), "original_height": int(size[1]), "image_rotation": 0}
    wiring = {"from_name": "label", "to_name": "image", "type": "rectanglelabels"}
    return wiring | frame | {"score": score, "value": value | {"rotation": 0, "rectanglelabels": [visible(name)]}}


def _config(names: Sequence[str]) -> bytes:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    labels = ElementTree.SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in names:
        ElementTree.SubElement(labels, "Label", value=name)
    return xml_bytes(view)


def _is_outside(photos: Photos, row: int) -> bool:
    """Whether the data names a file beyond its own folder. A list of photos must not fetch others into a run."""
    listed = PureWindowsPath(photos.listed_ids[row])
    if not listed.root and ".." not in listed.parts:
        return False
    assert photos.path
    folder = photos.path if photos.path.is_dir() else photos.path.parent
    folder = folder.parent if folder.name.lower() == "annotations" else folder
    return not photos.file(row).resolve().is_relative_to(folder)


def to_copy(photos: Photos, rows: np.ndarray) -> np.ndarray:
    """Those whose pictures go into the run folder."""
    is_outside = np.array([_is_outside(photos, row) for row in rows.tolist()], bool)
    if is_outside.any():
        notices.skip(
            "copies of photos outside the data's folder",
            f"{is_outside.sum():,} were not copied for labelling. Give the folder of the photos in place of their list",
        )
    inside = rows[~is_outside]
    readable = inside[np.isin(inside, photos.readable)]
    kept = readable[np.cumsum([photos.file(row).stat().st_size for row in readable.tolist()]) <= _MOST_COPIED_BYTES]
    if left := len(inside) - len(kept):
        notices.skip("copies for labelling", f"{left:,} photos are unreadable or past 2 GB, and were not copied")
    return kept


def _copy(photos: Photos, row: int) -> tuple[str, bytes] | None:
    """Its name and its content: upright, and with no metadata, which may tell where and by whom it was taken."""
    if not (picture := photos.picture(row, int(photos.sizes[row].max()))):
        return None
    name = _copy_name(photos.ids[row])
    kind = Image.registered_extensions().get(PurePosixPath(name).suffix.lower())
    if kind not in _SHOWN_BY_BROWSERS:
        name, kind = f"{name}.png", "PNG"
    picture.info = {}
    picture.save(content := io.BytesIO(), kind, quality=_QUALITY, subsampling=0, compress_level=_PNG_EFFORT)
    return name, content.getvalue()


def labelling_files(
    photos: Photos, rows: np.ndarray, copied: np.ndarray, found: Boxes, names: Sequence[str]
) -> Iterator[tuple[str, bytes]]:
    """`found` are the boxes to start from."""
    ids, tasks, places = photos.ids, [], dict[int, str]()
    for row in copied.tolist():
        if not (copy := _copy(photos, row)):
            continue
        places[row], content = copy
        yield f"{_FOLDER}/{places[row]}", content
        own, link = found.on(row), f"/data/local-files/?d=photos/{quote(places[row], errors='replace')}"
        results = [
            _result(box, photos.sizes[row], names[label], score)
            for box, label, score in zip(own.xywh, own.label, own.score.tolist())
        ]
        tasks.append(
            {
                "data": {"image": link, "sample_id": ids[row]},
                "predictions": [{"model_version": "sorespot", "result": results}],
            }
        )
    yield "label-studio/selection-tasks.json", json.dumps(tasks).encode()
    yield "label-studio/config.xml", _config(names)
    yield "label-studio/README.txt", _INSTRUCTIONS.encode()
    images = [
        {
            "id": photos.image_ids[row] if photos.image_ids else row + 1,
            "file_name": places.get(row, ids[row]),
            "width": width,
            "height": height,
        }
        for row, (width, height) in zip(rows.tolist(), photos.sizes[rows].astype(int).tolist())
    ]
    start = Boxes.joined(
        [replace(own := found.on(row), photo=0 * own.photo + at) for at, row in enumerate(rows.tolist())]
    )
    numbers = (
        category_ids(photos, len(names)) if photos.category_ids else range(1, len(names) + 1)
    )  # CVAT takes 0 for no class
    yield (
        "prelabels.json",
        labels_json(images, start, dict(zip(numbers, names)), {"score": start.score.round(4).tolist()}),
    )
