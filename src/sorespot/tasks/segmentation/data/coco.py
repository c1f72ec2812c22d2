"""COCO's polygons and run lengths, drawn as masks."""

import json
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as run_lengths

from sorespot.core import store
from sorespot.core.data.classes import Classes, loose_name
from sorespot.core.data.tables import read_text
from sorespot.core.errors import InputError
from sorespot.tasks.segmentation.data.masks import IGNORED, TWO_CLASSES, Coding, Mask
from sorespot.tasks.whole_photos.listing import reading

_FORM = "a COCO file of polygons"
_LEAST_POLYGON = 6  # numbers


@dataclass(frozen=True)
class Shapes:
    height: int
    width: int
    shapes: Sequence[tuple[int, Any]]
    """Each with its class."""
    uncovered: int
    """The class of the other pixels."""
    path: Path

    def _encoded(self, shape: Any) -> Any:
        if isinstance(shape, list):
            return run_lengths.merge(run_lengths.frPyObjects(shape, self.height, self.width))
        if list(shape["size"]) != [self.height, self.width]:
            raise ValueError("a mask has another size than its picture")
        return run_lengths.frPyObjects(shape, *shape["size"]) if isinstance(shape["counts"], list) else shape

    def read(self) -> np.ndarray:
        """Where shapes overlap, the smaller is on top."""
        mask = np.full((self.height, self.width), self.uncovered, np.uint8)
        with reading(self.path, _FORM), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            encoded = [(label, self._encoded(shape)) for label, shape in self.shapes]
            for label, shape in sorted(encoded, key=lambda one: -int(run_lengths.area(one[1]))):
                mask[run_lengths.decode(shape).astype(bool)] = label
        return mask

    @property
    def stamp(self) -> object:
        return store.fingerprint(self)


def _positions(categories: Mapping[Any, str], used: set[Any], coding: Coding, path: Path) -> dict[Any, int]:
    """Of the categories that are used. Where the model's classes have no names, they go by the order of the ids."""
    if Classes(coding.names).are_named and not (coding.names == TWO_CLASSES and len(used) == 1):
        return {number: coding.position_of(categories[number], path) for number in used}
    listed = sorted(used if len(coding.names) == 2 else categories)
    first = len(coding.names) - len(listed)
    if first not in (0, 1):
        raise InputError(
            f"{path}: has {len(listed)} categories, and the model {len(coding.names)} classes without names. "
            "Name them, in the order of its outputs, with --classes."
        )
    return {number: first + place for place, number in enumerate(listed)}


def _uncovered(positions: Mapping[Any, int], categories: Mapping[Any, str], coding: Coding) -> int:
    """The background, or else the first class if no category is that one. Otherwise such pixels are not judged."""
    names = list(map(loose_name, coding.names))
    if "background" in names:
        return names.index("background")
    is_listed = 0 in positions.values() or names[0] in map(loose_name, categories.values())
    return IGNORED if is_listed else 0


def _shape_of(annotation: Mapping[str, Any], path: Path) -> Any:
    shape = annotation.get("segmentation")
    if isinstance(shape, list):
        shape = [polygon for polygon in shape if len(polygon) >= _LEAST_POLYGON]
    if not shape:
        raise InputError(f"{path}: an object of picture {annotation['image_id']} has no polygon. Export with masks.")
    return shape


def read_coco(path: Path, coding: Coding) -> tuple[list[str], dict[int, Mask]]:
    """The pictures' file names, and their masks by row."""
    with reading(path, _FORM):
        content = json.loads(read_text(path))
        categories = {one["id"]: str(one["name"]) for one in content["categories"]}
        positions = _positions(categories, {one["category_id"] for one in content["annotations"]}, coding, path)
        shapes = defaultdict(list)
        for annotation in content["annotations"]:
            shapes[annotation["image_id"]].append((positions[annotation["category_id"]], _shape_of(annotation, path)))
        uncovered = _uncovered(positions, categories, coding)
        masks: dict[int, Mask] = {
            row: Shapes(int(image["height"]), int(image["width"]), shapes[image["id"]], uncovered, path)
            for row, image in enumerate(content["images"])
        }
        return [str(image["file_name"]) for image in content["images"]], masks if shapes else {}
