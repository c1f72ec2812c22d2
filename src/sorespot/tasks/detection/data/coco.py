"""COCO's JSON: reading and writing labels, and writing results."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from sorespot.core.data.label_studio import LINK, linked_file
from sorespot.core.data.metadata import as_texts, heading_of
from sorespot.core.errors import InputError
from sorespot.tasks.detection.boxes import CROWD, DIFFICULT, OBJECT, Boxes
from sorespot.tasks.detection.data.label_studio import tell_several
from sorespot.tasks.detection.data.photos import Listing, Photos
from sorespot.tasks.whole_photos.listing import files_near, reading

_NOT_METADATA = {"id", "file_name", "width", "height", "license", "coco_url", "flickr_url", "path"}
_AT_ONCE = 20_000


def id_text(value: object) -> str:
    """An id as text. Those that went through an array of floats are written as 7.0, and mean 7."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _metadata(images: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    keys = {key: None for image in images for key, value in image.items() if isinstance(value, str | int | float)}
    columns = {
        heading_of(key): as_texts(image.get(key) for image in images) for key in keys if key not in _NOT_METADATA
    }
    return {heading: cells for heading, cells in columns.items() if len(set(cells)) > 1}


def _places(ids: Sequence[object], what: str, path: Path) -> dict[str, int]:
    if len(places := {id_text(one): place for place, one in enumerate(ids)}) < len(ids):
        raise InputError(f"{path}: two of its {what} have one id. Give each its own.")
    return places


def _found(places: Mapping[str, int], boxes: Sequence[Mapping[str, Any]], key: str, path: Path) -> list[int]:
    if stray := next((box for box in boxes if id_text(box[key]) not in places), None):
        raise InputError(
            f"{path}: an annotation has the {key} {stray[key]}, which is not listed. "
            "Check whether the ids start at 0 in one list and at 1 in the other."
        )
    return [places[id_text(box[key])] for box in boxes]


def _kind(box: Mapping[str, Any]) -> int:
    if int(box.get("iscrowd") or 0):
        return CROWD
    return DIFFICULT if box.get("difficult") else OBJECT


def _is_label_studios(content: Mapping[str, Any]) -> bool:
    info = content.get("info")
    is_signed = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    return is_signed or any(LINK.match(str(image["file_name"])) for image in content["images"][:1])


def _newest(images: Sequence[Any], boxes: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The images and boxes of each photo's newest annotation. Label Studio lists them all, the newest first."""
    first = {image["file_name"]: image for image in reversed(images)}
    earlier = {image["id"]: image["file_name"] for image in images if image["id"] != first[image["file_name"]]["id"]}
    tell_several([PurePosixPath(linked_file(name)).name for name in dict.fromkeys(earlier.values())])
    kept = [image for image in images if image is first[image["file_name"]]]
    return kept, [box for box in boxes if box["image_id"] not in earlier]


def _categories(listed: Sequence[Any], boxes: Sequence[Any]) -> list[Any]:
    """The categories in order of id, without the project's name, which Roboflow lists as one above all others."""
    categories = sorted(listed, key=lambda one: int(one["id"]))
    used = {id_text(box["category_id"]) for box in boxes}
    if not categories:
        return categories
    first, *others = categories
    named_elsewhere = {one.get("supercategory") for one in categories} | {one["name"] for one in others}
    is_project = first.get("supercategory", "none") == "none" and first["name"] in named_elsewhere
    return others if is_project and id_text(first["id"]) not in used else categories


def _truth(boxes: Sequence[Any], image_ids: Sequence[object], category_ids: Sequence[int], path: Path) -> Boxes:
    photo = _found(_places(image_ids, "images", path), boxes, "image_id", path)
    label = _found(_places(category_ids, "categories", path), boxes, "category_id", path)
    if any(len(box["bbox"]) != 4 for box in boxes):
        raise ValueError("a bbox does not have four numbers")
    return Boxes.of(photo, label, [box["bbox"] for box in boxes], kind=list(map(_kind, boxes)))


def read_coco(path: Path, content: Any) -> Listing:
    with reading(path, "a COCO file of labels"):
        images = content["images"]
        boxes = content.get("annotations") or []
        if from_label_studio := _is_label_studios(content):
            images, boxes = _newest(images, boxes)
        categories = _categories(content.get("categories") or [], boxes)
        image_ids = [image["id"] for image in images]
        category_ids = [int(one["id"]) for one in categories]
        truth = _truth(boxes, image_ids, category_ids, path)
        is_test = np.array([box.get("test") is True for box in boxes], bool)
        ids = [linked_file(str(image["file_name"])).replace("\\", "/") for image in images]
        return Listing(
            ids,
            files_near(path, ids),
            truth if boxes else None,
            [str(one["name"] or one["id"]).strip() for one in categories] or None,
            np.array([[image.get(side) or 0 for side in ("width", "height")] for image in images], float),
            image_ids=image_ids,
            category_ids=category_ids or None,
            metadata=_metadata(images),
            tests=is_test if is_test.any() else None,
            label_files=[path],
            is_upright=from_label_studio,  # it draws on what the browser shows
        )


def category_ids(photos: Photos, classes: int) -> Sequence[int]:
    """The data's own, where it has any for these classes."""
    return photos.category_ids if photos.category_ids and len(photos.category_ids) == classes else range(classes)


def results_json(photos: Photos, found: Boxes, names: Sequence[str], has_scores: bool) -> bytes:
    """The found boxes as COCO results. For data without ids of its own, each also names its photo and its class."""
    categories = category_ids(photos, len(names))
    ids = photos.image_ids

    def parts() -> Iterator[str]:
        for start in range(0, len(found), _AT_ONCE):
            part = found[start : start + _AT_ONCE]
            columns = (column.tolist() for column in (part.photo, part.label, part.xywh.round(3), part.score.round(7)))
            records = [
                {"image_id": ids[row] if ids else row, "category_id": categories[label], "bbox": box}
                | ({"score": score} if has_scores else {})
                | ({} if ids else {"file_name": photos.ids[row], "category_name": names[label]})
                for row, label, box, score in zip(*columns)
            ]
            yield json.dumps(records, separators=(",", ":"))[1:-1]

    return f"[{','.join(parts())}]".encode()


def labels_json(
    images: Sequence[Mapping[str, Any]],
    boxes: Boxes,
    categories: Mapping[int, str],
    further: Mapping[str, Sequence[Any]],
) -> bytes:
    """Each box's `photo` is a place among the `images`. `further` has other keys, with a value for each box."""
    ids = list(categories)
    columns = (boxes.photo, boxes.label, boxes.xywh.round(2), boxes.area.round(2), boxes.kind)
    annotations: list[dict[str, Any]] = [
        {"id": at + 1, "image_id": images[row]["id"], "category_id": ids[label], "bbox": box, "area": area}
        | {"segmentation": []}  # CVAT requires it
        | {"iscrowd": int(kind == CROWD), **({"difficult": True} if kind == DIFFICULT else {})}
        | {key: values[at] for key, values in further.items()}
        for at, (row, label, box, area, kind) in enumerate(zip(*(column.tolist() for column in columns)))
    ]
    listed = [{"id": number, "name": name} for number, name in categories.items()]
    return json.dumps(
        {"info": {}, "licenses": [], "images": images, "categories": listed, "annotations": annotations}
    ).encode()
