"""Chosen photos with the model's boxes, as a start for labelling in CVAT or Label Studio."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from sorespot.core import notices
from sorespot.core.medium import encoded
from sorespot.media.image.files import open_image
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.data.coco import category_ids, labels_json

_FOLDER = "label-studio/photos"
_SHOWN_BY_BROWSERS = ("JPEG", "PNG", "WEBP", "BMP")
_MOST_COPIED_BYTES = 2_000_000_000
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
    return wiring | frame | {"score": score, "value": value | {"rotation": 0, "rectanglelabels": [name]}}


def _config(names: Sequence[str]) -> bytes:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    labels = ElementTree.SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in names:
        ElementTree.SubElement(labels, "Label", value=name)
    ElementTree.indent(view)
    return bytes(ElementTree.tostring(view, "utf-8"))


def within_room(photos: Photos, rows: np.ndarray) -> np.ndarray:
    """Those whose files are copied into the run folder."""
    sizes = [
        photos.source.file(row).stat().st_size if row not in photos.source.skipped else -1 for row in rows.tolist()
    ]
    kept = rows[(np.cumsum(sizes) <= _MOST_COPIED_BYTES) & (np.array(sizes) >= 0)]
    if len(kept) < len(rows):
        notices.skip(
            "copies for labelling", f"{len(rows) - len(kept):,} photos are unreadable or past 2 GB, and were not copied"
        )
    return kept


def labelling_files(
    photos: Photos, rows: np.ndarray, copied: np.ndarray, found: Boxes, names: Sequence[str]
) -> Iterator[tuple[str, bytes]]:
    """`found` are the boxes to start from."""
    ids, tasks, places = photos.source.ids, [], dict[int, str]()
    for row in copied.tolist():
        with open_image(file := photos.source.file(row)) as header:
            is_shown = header.format in _SHOWN_BY_BROWSERS
        places[row] = _copy_name(ids[row]) + ".png" * (not is_shown)
        picture = None if is_shown else photos.picture(row, int(photos.sizes[row].max()))
        yield f"{_FOLDER}/{places[row]}", encoded(picture, "PNG") if picture else file.read_bytes()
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
