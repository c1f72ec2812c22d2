"""Predictions as JSON: COCO results, and what a Hugging Face pipeline returns."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core.data.tables import read_text
from sorespot.core.errors import InputError
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data.box_table import PHOTO_HEADINGS, SCORE_HEADINGS, box_headings
from sorespot.tasks.detection.data.coco import id_text
from sorespot.tasks.detection.data.foreign import refuse_foreign
from sorespot.tasks.detection.data.photos import class_name
from sorespot.tasks.detection.models.predictions.stored import Key, Stored, have_scores
from sorespot.tasks.detection.models.predictions.tables import key_of, labelled
from sorespot.tasks.whole_photos.listing import reading

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_COCO = "COCO results, a list of image_id, category_id, bbox and score"
_PIPELINE = "a pipeline's results, with a label, a score and a box for each object"
Found = Mapping[str, Any]


def _score(found: Found) -> Any:
    return next((found[key] for key in SCORE_HEADINGS if key in found), None)


def _coco_results(path: Path, content: Any) -> Stored:
    keys: dict[Key, int] = defaultdict(lambda: len(keys))
    records = content
    files = {}
    named = {}
    if isinstance(content, dict):  # some tools write a whole data set, with a score for each box
        records = content["annotations"]
        files = {id_text(one["id"]): one["file_name"] for one in content.get("images", ())}
        named = {int(one["id"]): str(one["name"]) for one in content.get("categories", ())}
    named |= {int(one["category_id"]): str(one["category_name"]) for one in records if "category_name" in one}
    samples = [id_text(one["image_id"]) for one in records]
    photo = [keys[sample, one.get("file_name") or files.get(sample, "")] for sample, one in zip(samples, records)]
    if any(len(one["bbox"]) != 4 for one in records):
        raise ValueError("a bbox does not have four numbers")
    scores = list(map(_score, records))
    has_scores = have_scores(scores, path)
    labels = [one["category_id"] for one in records]
    boxes = Boxes.of(photo, labels, [one["bbox"] for one in records], scores if has_scores else 1)
    if named:
        place = {number: at for at, number in enumerate(named)}
        boxes = replace(boxes, label=np.array([place[number] for number in boxes.label.tolist()], int))
    return Stored(boxes, list(keys), list(named.values()) or None, list(files.items()), has_scores=has_scores)


def _photo_of(record: Any, path: Path) -> Key:
    """Beside a box, `name` is its class."""
    headings = [key for key in PHOTO_HEADINGS if key in record and not (key == "name" and "box" in record)]
    if isinstance(record, list) or not headings:
        raise InputError(
            f"{path}: does not say which photo each box is on, as a pipeline's own results do not. "
            "Save them by file name: json.dump(dict(zip(files, results)), out)."
        )
    return key_of(headings[0], id_text(record[headings[0]]))


def _by_photo(content: Any, path: Path) -> Iterator[tuple[Key, Sequence[Found]]]:
    """A mapping from each file's name to its boxes; or a list of photos, or of boxes, that name their file."""
    if isinstance(content, dict):
        yield from ((key_of("id", name), found) for name, found in content.items())
        return
    for record in content:
        photo = _photo_of(record, path)
        if "box" in record:
            yield photo, [record]
            continue
        lists = [value for value in record.values() if isinstance(value, list)]
        if not (of_boxes := [value for value in lists if all(isinstance(one, dict) for one in value)]):
            raise KeyError("box")
        yield photo, max(of_boxes, key=len)


def _pipeline_results(path: Path, results: Sequence[tuple[Key, Sequence[Found]]]) -> Stored:
    keys = {key: at for at, key in enumerate(dict.fromkeys(key for key, _ in results))}
    photo = [keys[key] for key, found in results for _ in found]
    objects = [one for _, found in results for one in found]
    first = objects[0]["box"] if objects else ("xmin", "ymin", "xmax", "ymax")
    if not (form := box_headings([key for key in first if isinstance(key, str)])):
        raise ValueError("a box must have xmin, ymin, xmax and ymax")
    sides, layouts = form
    numbers = [[one["box"][side] for side in sides] for one in objects]
    scores = list(map(_score, objects))
    has_scores = have_scores(scores, path)
    labels, names = labelled([class_name(one.get("label", one.get("name"))) for one in objects])
    boxes = Boxes.of(photo, labels, numbers, scores if has_scores else 1)
    return Stored(boxes, list(keys), names, layouts=layouts, numbers_are_positions=bool(names), has_scores=has_scores)


def _is_cocos(content: Any) -> bool:
    if isinstance(content, dict):
        return "annotations" in content
    return not content or "bbox" in content[0] or "category_id" in content[0]


def read_json(path: Path) -> Stored:
    text = read_text(path)
    with reading(path, "JSON"):
        is_one_value = path.suffix.lower() not in JSON_SUFFIXES[1:]
        content = json.loads(text) if is_one_value else [json.loads(line) for line in text.splitlines() if line.strip()]
        is_cocos = _is_cocos(content)
    if is_cocos:
        with reading(path, _COCO):
            return _coco_results(path, content)
    refuse_foreign(path)
    with reading(path, _PIPELINE):
        return _pipeline_results(path, list(_by_photo(content, path)))


def read_json_folder(folder: Path, files: Sequence[str]) -> Stored:
    """A pipeline's results, in a file for each photo."""
    with reading(folder, f"a folder with a file for each photo, of {_PIPELINE}"):
        results = [(("", name[: -len(".json")]), json.loads(read_text(folder / name))) for name in files]
        return _pipeline_results(folder, results)
