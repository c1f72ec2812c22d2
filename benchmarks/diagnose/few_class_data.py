"""Four sets of photos, from which tasks of two to six classes are drawn.

The public folder holds `elpv/` (zae-bayern/elpv-dataset), `BAR/` (alinlab/BAR) and `office/` (the `images/` of
ZhangJUJU/OfficeCaltechDomainAdaptation). The crops are of the COCO photos in the shared folder.
"""

import json
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from benchmarks.support.common import WORK

SIDE = 224
_SMALLEST_BOX = 28  # pixels
_FEWEST_CROPS = 45  # of a class
_MOST_OF_A_CLASS = 400


@dataclass(frozen=True)
class Photos:
    x: np.ndarray
    """(photos, side, side, 3) bytes."""
    label: np.ndarray
    scene: np.ndarray
    """Photos of one scene are never split between training and testing."""


def _fitted(photo):
    return np.asarray(ImageOps.fit(photo.convert("RGB"), (SIDE, SIDE), Image.Resampling.BILINEAR))


def _elpv(shared, public):
    """A label is the type of cell and the grade of its defect, from 0 to 3, such as "mono 2"."""
    folder = public / "elpv/src/elpv_dataset/data"
    for line in (folder / "labels.csv").read_text().splitlines():
        path, chance, kind = line.split()
        yield _fitted(Image.open(folder / path)), f"{kind} {round(3 * float(chance))}", path


def _bar(shared, public):
    for path in sorted((public / "BAR/train").glob("*.jpg")):
        yield _fitted(Image.open(path)), path.stem.rpartition("_")[0], path.name


def _office(shared, public):
    for path in sorted((public / "office").glob("*/*/*.jpg")):
        yield _fitted(Image.open(path)), path.parent.name, str(path.relative_to(public))


def _coco(shared, public):
    for part in ("reference", "pool"):
        listing = json.loads((shared / f"data/coco/{part}.json").read_text())
        files = {image["id"]: image["file_name"].rpartition("/")[2] for image in listing["images"]}
        names = {category["id"]: category["name"] for category in listing["categories"]}
        for box in listing["annotations"]:
            left, top, width, height = box["bbox"]
            if min(width, height) >= _SMALLEST_BOX and not box.get("iscrowd"):
                photo = Image.open(shared / "data/coco" / part / files[box["image_id"]])
                crop = photo.crop((left, top, left + width, top + height)).resize((SIDE, SIDE))
                yield _fitted(crop), names[box["category_id"]], files[box["image_id"]]


_READERS = {"elpv": _elpv, "bar": _bar, "office": _office, "coco": _coco}


@cache
def photos(shared, public, name):
    folder = WORK / "few-classes" / name
    paths = [folder / f"{column}.npy" for column in ("x", "label", "scene")]
    if not paths[-1].exists():
        folder.mkdir(parents=True, exist_ok=True)
        for path, column in zip(paths, zip(*_READERS[name](shared, public))):
            np.save(path, np.stack(column))
    return Photos(*(np.load(path, mmap_mode="r") for path in paths))


def cell_classes(label, task, rng):
    """Each solar cell's class in that task, or -1 where it is left out."""
    grade = np.array([int(name[-1]) for name in label])
    is_poly = np.char.startswith(label, "poly")
    if task == "rare":
        return np.select([grade == 0, (grade == 3) & (rng.random(len(grade)) < 0.2)], [0, 1], -1)
    if task == "grade":
        return np.array([0, 1, 1, 2])[grade]
    if task == "type and defect":
        return 2 * is_poly + (grade >= 2)
    return (grade >= 2).astype(int)


def drawn_classes(label, count, rng):
    """Each photo's class among `count` that are drawn at random, or -1 where it is left out."""
    names, sizes = np.unique(label, return_counts=True)
    y = np.full(len(label), -1)
    for position, name in enumerate(rng.choice(names[sizes >= _FEWEST_CROPS], count, replace=False)):
        y[rng.permutation(np.flatnonzero(label == name))[:_MOST_OF_A_CLASS]] = position
    return y


def with_pen_mark(photo, rng):
    """An inspector's dark tick, near the top left corner."""
    picture = Image.fromarray(photo)
    tick = np.array([[0, 12], [10, 24], [30, 0]]) + rng.integers(12, 40, 2)
    ImageDraw.Draw(picture).line(tick.flatten().tolist(), fill=(15, 15, 15), width=4)
    return np.asarray(picture)
