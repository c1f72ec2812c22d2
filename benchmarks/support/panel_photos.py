"""The photo panel's seven data sets, at 224 pixels, each in named parts.

The public folder is laid out as for `benchmarks/diagnose/few_class_data.py`.
"""

import argparse
import csv
import json
from collections import Counter
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

from benchmarks.support import photo_features
from benchmarks.support.common import WORK
from sorespot.core.model.huggingface import distinct_names

SIDE = 224
_COCO_CLASSES = 20
_SMALLEST_BOX = 24  # pixels
_COCO_TRAINING_PHOTOS = 150
_CIFAR_ROWS = {"train": ("reference", 0, 500), "reference": ("reference", 500, 700), "pool": ("pool-clean", 0, 800)}
_CIFAR_NAMES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
_OFFICE_SIZES = {"amazon": 700, "caltech10": 700, "webcam": 295}


@dataclass(frozen=True)
class Folders:
    shared: Path
    public: Path


@dataclass(frozen=True)
class Photos:
    x: np.ndarray
    """(photos, side, side, 3) bytes."""
    y: np.ndarray
    part: np.ndarray
    names: np.ndarray

    def rows(self, *parts):
        return np.flatnonzero(np.isin(self.part, parts))


def _fitted(photo):
    return np.asarray(ImageOps.fit(photo.convert("RGB"), (SIDE, SIDE), Image.Resampling.BILINEAR))


def _dealt(items, sizes):
    """Each of a random part of the items, with the name of its part."""
    parts = [part for part, size in sizes.items() for _ in range(size)]
    return zip((items[at] for at in np.random.default_rng(0).permutation(len(items))), parts)


def imagenet_names():
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())
    return distinct_names({int(number): name for number, name in config["id2label"].items()})


def _flickr(folders):
    names = imagenet_names()
    folder = folders.shared / "data/flickr"
    rows = [
        (_fitted(Image.open(folder / row["path"])), names[int(row["label"])], part)
        for part in ("reference", "pool")
        for row in csv.DictReader((folder / f"{part}.csv").read_text().splitlines())
    ]
    return rows, names


def _coco(folders):
    """At most one box of each class from a photo, so that no two crops show one thing."""
    folder = folders.shared / "data/coco"
    files = {name: json.loads((folder / f"{name}.json").read_text()) for name in ("pool", "reference")}

    def boxes(file):
        large = (a for a in file["annotations"] if min(a["bbox"][2:]) >= _SMALLEST_BOX and not a["iscrowd"])
        return {(a["image_id"], a["category_id"]): a["bbox"] for a in large}

    commonest = dict(Counter(kind for _, kind in boxes(files["reference"])).most_common(_COCO_CLASSES))
    names = {one["id"]: one["name"] for one in files["pool"]["categories"] if one["id"] in commonest}
    cuts = {"train": slice(_COCO_TRAINING_PHOTOS), "reference": slice(_COCO_TRAINING_PHOTOS, None), "pool": slice(None)}
    rows = []
    for part, cut in cuts.items():
        file = files["pool" if part == "pool" else "reference"]
        paths = {image["id"]: folder / image["file_name"] for image in file["images"][cut]}
        for (photo, kind), (left, top, width, height) in boxes(file).items():
            if photo in paths and kind in names:
                crop = Image.open(paths[photo]).crop((left, top, left + width, top + height))
                rows.append((_fitted(crop.resize((SIDE, SIDE), Image.Resampling.BILINEAR)), names[kind], part))
    return rows, list(names.values())


def _cifar(folders):
    rows = []
    for part, (name, start, stop) in _CIFAR_ROWS.items():
        stored = np.load(folders.shared / f"data/cifar10/{name}.npz")
        pairs = zip(stored["x"][start:stop], stored["y"][start:stop])
        rows += [(_fitted(Image.fromarray(x)), _CIFAR_NAMES[y], part) for x, y in pairs]
    return rows, _CIFAR_NAMES


def _grocery(folders, is_whole=False):
    """Half of its pool, and no training photos, unless it is whole."""
    names = list(photo_features.backbone(folders.shared, photo_features.GROCERY).classes.names)
    rows = []
    for part in ("reference", "pool", "train") if is_whole else ("reference", "pool"):
        source, y, _ = photo_features.photos(folders.shared, part)
        kept = photo_features.half(len(y), 0) if part == "pool" and not is_whole else range(len(y))
        rows += [(_fitted(Image.open(source.file(row))), names[y[row]], part) for row in kept]
    return rows, names


def _bar(folders):
    """The pool has the same actions in other places."""
    usual = _dealt(sorted((folders.public / "BAR/train").glob("*.jpg")), {"train": 600, "reference": 200})
    elsewhere = ((path, "pool") for path in sorted((folders.public / "BAR/test").glob("*.jpg")))
    rows = [(_fitted(Image.open(path)), path.stem.rpartition("_")[0], part) for path, part in (*usual, *elsewhere)]
    return rows, None


def _office(folders):
    """Its parts are its domains."""
    rows = [
        (_fitted(Image.open(path)), path.parent.name, domain)
        for domain, size in _OFFICE_SIZES.items()
        for path, _ in _dealt(sorted((folders.public / "office" / domain).glob("*/*.jpg")), {domain: size})
    ]
    return rows, None


def _elpv(folders):
    folder = folders.public / "elpv/src/elpv_dataset/data"
    lines = [line.split() for line in (folder / "labels.csv").read_text().splitlines()]
    rows = [
        (_fitted(Image.open(folder / path)), "defect" if float(chance) >= 0.5 else "ok", part)
        for (path, chance, _), part in _dealt(lines, {"train": 600, "reference": 200, "pool": 800})
    ]
    return rows, None


_READERS = {
    "Flickr": _flickr,
    "COCO crops": _coco,
    "CIFAR-10": _cifar,
    "grocery": _grocery,
    "whole grocery": partial(_grocery, is_whole=True),
    "BAR": _bar,
    "Office-Caltech": _office,
    "ELPV": _elpv,
}


@cache
def photos(folders, data):
    paths = [WORK / "panel" / f"{data}-{column}.npy" for column in ("x", "y", "part", "names")]
    if not paths[-1].exists():
        rows, names = _READERS[data](folders)
        x, labels, parts = zip(*rows)
        names = names or sorted(set(labels))
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path, column in zip(paths, (x, list(map(names.index, labels)), parts, names)):
            np.save(path, np.array(column))
    return Photos(np.load(paths[0], mmap_mode="r"), *map(np.load, paths[1:]))


def main(*parts):
    parser = argparse.ArgumentParser()
    parser.add_argument("shared", type=Path, help="the folder with subjects/ and data/")
    parser.add_argument("public", type=Path, help="the folder with elpv/, BAR/ and office/")
    parser.add_argument("parts", nargs="*", help=f"default: {', '.join(part.__name__ for part in parts)}")
    arguments = parser.parse_args()
    for part in parts:
        if part.__name__ in arguments.parts or not arguments.parts:
            part(Folders(arguments.shared.resolve(), arguments.public.resolve()))
