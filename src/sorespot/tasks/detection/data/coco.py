"""COCO's JSON: reading and writing labels, and writing results."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core.data.files import list_files
from sorespot.core.data.metadata import as_texts, heading_of
from sorespot.core.data.tables import read_text
from sorespot.core.errors import InputError
from sorespot.media.image import Images
from sorespot.tasks.detection.boxes import CROWD, DIFFICULT, OBJECT, Boxes
from sorespot.tasks.detection.data.photos import Listing, Photos, located, reading

_NOT_METADATA = {"id", "file_name", "width", "height", "license", "coco_url", "flickr_url", "path"}
_AT_ONCE = 20_000


def id_text(value: object) -> str:
    """Ids that went through an array of floats are written as 7.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _files(path: Path, listed: Sequence[str]) -> list[Path]:
    """Exports keep the photos beside the file, in images/, or in a folder beside annotations/."""
    root = path.absolute().parent
    split = path.stem.partition("_")[2]
    folders = [root, root / "images", root / path.stem, root / "data"]
    if root.name.lower() == "annotations":
        root = root.parent
        folders += [root / "images" / split, root / split, root / "images", root]
    for folder in folders:
        if all((folder / name).is_file() for name in listed[:: max(1, len(listed) // 20)]):
            return [folder / name for name in listed]
    return located(listed, root, list_files(root, Images.suffixes), path)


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
    return CROWD if int(box.get("iscrowd") or 0) else DIFFICULT if box.get("difficult") else OBJECT


def read_coco(path: Path) -> Listing:
    with reading(path, "a COCO file of labels"):
        content = json.loads(read_text(path))
        if isinstance(content, list):
            raise InputError(f"{path}: is a list. Export the labels as COCO; results go in as predictions:{path}.")
        images, boxes = content["images"], content.get("annotations") or []
        categories = sorted(content.get("categories") or [], key=lambda one: int(one["id"]))
        # Roboflow lists the project's name as a category above all others.
        parents, used = {one.get("supercategory") for one in categories}, {id_text(box["category_id"]) for box in boxes}
        parents |= {one["name"] for one in categories[1:]}
        if categories and categories[0].get("supercategory", "none") == "none" and categories[0]["name"] in parents:
            categories = categories[id_text(categories[0]["id"]) not in used :]
        image_ids, category_ids = [image["id"] for image in images], [int(one["id"]) for one in categories]
        photo = _found(_places(image_ids, "images", path), boxes, "image_id", path)
        label = _found(_places(category_ids, "categories", path), boxes, "category_id", path)
        if any(len(box["bbox"]) != 4 for box in boxes):
            raise ValueError("a bbox does not have four numbers")
        truth = Boxes.of(photo, label, [box["bbox"] for box in boxes], kind=list(map(_kind, boxes)))
        ids = [str(image["file_name"]).replace("\\", "/") for image in images]
        return Listing(
            ids,
            _files(path, ids),
            truth if boxes else None,
            [str(one["name"] or one["id"]).strip() for one in categories] or None,
            np.array([[image.get(side) or 0 for side in ("width", "height")] for image in images], float),
            image_ids=image_ids,
            category_ids=category_ids or None,
            metadata=_metadata(images),
            tests=tests if (tests := np.array([box.get("test") is True for box in boxes], bool)).any() else None,
        )


def category_ids(photos: Photos, classes: int) -> Sequence[int]:
    """The data's own, where it has any for these classes."""
    return photos.category_ids if photos.category_ids and len(photos.category_ids) == classes else range(classes)


def results_json(photos: Photos, found: Boxes, names: Sequence[str]) -> bytes:
    """For data without ids of its own, each box also names its photo and its class."""
    categories, ids = category_ids(photos, len(names)), photos.image_ids

    def parts() -> Iterator[str]:
        for start in range(0, len(found), _AT_ONCE):
            part = found[start : start + _AT_ONCE]
            columns = (column.tolist() for column in (part.photo, part.label, part.xywh.round(3), part.score.round(7)))
            records = [
                {"image_id": ids[row] if ids else row, "category_id": categories[label], "bbox": box, "score": score}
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
    ids, columns = list(categories), (boxes.photo, boxes.label, boxes.xywh.round(2), boxes.area.round(2), boxes.kind)
    annotations = [
        {"id": at + 1, "image_id": images[row]["id"], "category_id": ids[label], "bbox": box, "area": area}
        | {"iscrowd": int(kind == CROWD), **({"difficult": True} if kind == DIFFICULT else {})}
        | {key: values[at] for key, values in further.items()}
        for at, (row, label, box, area, kind) in enumerate(zip(*(column.tolist() for column in columns)))
    ]
    listed = [{"id": number, "name": name} for number, name in categories.items()]
    return json.dumps(
        {"info": {}, "licenses": [], "images": images, "categories": listed, "annotations": annotations}
    ).encode()
