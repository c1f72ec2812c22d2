"""Chosen photos with boxes to start from, for labelling in CVAT or Label Studio."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from sorespot.core.data.cvat import SUSPECT
from sorespot.core.runs.cvat import labels_spec
from sorespot.core.runs.xml_files import xml_bytes
from sorespot.core.signs import visible
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.data.coco import category_ids, labels_json
from sorespot.tasks.whole_photos.copies import copy_names, copy_of

_INSTRUCTIONS = """For Label Studio, start it with these environment variables:
    LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true
    LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=(the full path of this folder)
In the project's settings, add photos/ as a source storage of local files, and do not sync it.
Paste config.xml as the labelling interface, and import {stem}-tasks.json.

For CVAT, make a task from photos/, with cvat-labels.json pasted as its raw labels.
Upload ../prelabels.json to it as COCO 1.0.

{job}
Export from Label Studio as JSON, or from CVAT as COCO 1.0.
Save the JSON file in this folder as export.json, and give it to --labels.
"""
_JOBS = {
    "selection": "Mend the boxes, and add what is missing.",
    "suspects": (
        f'The photos have their present labels. Where one may be at fault, a box "{SUSPECT}..." is the model\'s.\n'
        "Mend the label if it is wrong. Those boxes may stay: they are dropped when the export is read."
    ),
}


def _result(xywh: np.ndarray, size: np.ndarray, name: str, score: float) -> dict[str, object]:
    value = dict(zip(("x", "y", "width", "height"), (100 * xywh / np.tile(size, 2)).round(4).tolist()))
    frame = {"original_width": int(size[0]), "original_height": int(size[1]), "image_rotation": 0}
    wiring = {"from_name": "label", "to_name": "image", "type": "rectanglelabels"}
    return wiring | frame | {"score": score, "value": value | {"rotation": 0, "rectanglelabels": [visible(name)]}}


def _task(photos: Photos, row: int, copy: str, start: Boxes, names: Sequence[str]) -> dict[str, object]:
    own = start.on(row)
    results = [
        _result(box, photos.sizes[row], names[label], score) | {"id": f"box{at}"}
        for at, (box, label, score) in enumerate(zip(own.xywh, own.label, own.score.tolist()))
    ]
    link = f"/data/local-files/?d=photos/{quote(copy, errors='replace')}"
    return {
        "data": {"image": link, "sample_id": photos.ids[row]},
        "predictions": [{"model_version": "sorespot", "result": results}],
    }


def _config(names: Sequence[str]) -> bytes:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    labels = ElementTree.SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in dict.fromkeys(names):
        ElementTree.SubElement(labels, "Label", value=name)
    return xml_bytes(view)


def _prelabels(photos: Photos, files: Mapping[int, str], start: Boxes, names: Sequence[str]) -> bytes:
    """As COCO. CVAT needs whole numbers for ids, and takes the category 0 for no class."""
    own_ids = photos.image_ids if photos.image_ids and all(type(one) is int for one in photos.image_ids) else None
    images = [
        {"id": own_ids[row] if own_ids else row + 1, "file_name": file}
        | dict(zip(("width", "height"), photos.sizes[row].astype(int).tolist()))
        for row, file in files.items()
    ]
    boxes = Boxes.joined([replace(own := start.on(row), photo=np.full(len(own), at)) for at, row in enumerate(files)])
    numbers = category_ids(photos, len(names))
    shift = max(0, 1 - min(numbers, default=1))
    categories = {number + shift: name for number, name in zip(numbers, names)}
    return labels_json(images, boxes, categories, {"score": boxes.score.round(4).tolist()})


def labelling_files(
    photos: Photos, rows: np.ndarray, copied: np.ndarray, start: Boxes, names: Sequence[str], stem: str = "selection"
) -> Iterator[tuple[str, bytes]]:
    """`start` are the boxes to start from, `ordered`."""
    start = start[np.isin(start.photo, rows)]
    sizes = photos.sizes[start.photo]
    start = start.clipped(np.where(sizes > 0, sizes, np.inf))  # Label Studio takes no box past an edge
    start = start[start.area > 0]
    named = copy_names(photos.ids)
    copies = {}
    for row in copied.tolist():
        if content := copy_of(photos, row, named[row]):
            copies[row] = named[row]
            yield f"label-studio/photos/{named[row]}", content
    tasks = [_task(photos, row, copy, start, names) for row, copy in copies.items()]
    yield f"label-studio/{stem}-tasks.json", json.dumps(tasks).encode()
    yield "label-studio/config.xml", _config(names)
    yield "label-studio/cvat-labels.json", labels_spec(names, "any")
    yield "label-studio/README.txt", _INSTRUCTIONS.format(stem=stem, job=_JOBS[stem]).encode()
    # CVAT refuses a file that names a photo which its task lacks.
    yield "prelabels.json", _prelabels(photos, copies or {row: photos.ids[row] for row in rows.tolist()}, start, names)
