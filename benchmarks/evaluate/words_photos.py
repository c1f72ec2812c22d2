"""Groups of real photos whose common trait is known, as SigLIP sees them. Each pass is kept on disk."""

import json
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageOps

from benchmarks.evaluate.named_plants import BAR_PLACES, COCO_PLACES, OFFICE_DOMAINS
from benchmarks.support.common import WORK
from benchmarks.support.panel_features import MEDIUM, embeddings, encoder
from benchmarks.support.panel_photos import SIDE, photos

PLANTED = 40  # photos of each made group
_COCO_OTHERS = 100


@dataclass(frozen=True)
class Case:
    name: str
    seen: np.ndarray
    """(photos, width)."""
    y: np.ndarray
    inside: np.ndarray
    right: tuple[str, ...]


def _kept(name, pictures):
    path = WORK / "words" / f"{name}.npy"
    if not path.exists():
        x = torch.from_numpy(np.stack([np.asarray(one.convert("RGB")) for one in pictures]))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, encoder("SigLIP").embed(MEDIUM, x.permute(0, 3, 1, 2) / 255).numpy())
    return np.load(path)


def _rows(folders, data):
    return np.flatnonzero(photos(folders, data).part != "train")


def plain(folders, data):
    rows = _rows(folders, data)
    seen = embeddings(folders, "SigLIP", data).numpy()[rows]
    return Case(data, seen, photos(folders, data).y[rows], np.zeros(len(rows), bool), ())


def changed(folders, data, kind, plant):
    """The places of some photos, and their embeddings after the change."""
    rows = _rows(folders, data)
    generator = np.random.default_rng(list(f"{data} {kind}".encode()))
    places = generator.permutation(len(rows))[:PLANTED]
    pictures = (plant.change(Image.fromarray(photos(folders, data).x[row]), generator) for row in rows[places])
    return places, _kept(f"{data}-{kind}", pictures)


def made(folders, data, kind, plant):
    case = plain(folders, data)
    places, seen = changed(folders, data, kind, plant)
    case.seen[places] = seen
    case.inside[places] = True
    return Case(f"{data}, {kind}", case.seen, case.y, case.inside, plant.right)


def office_domains(folders):
    case = plain(folders, "Office-Caltech")
    domains = photos(folders, "Office-Caltech").part
    for domain, right in OFFICE_DOMAINS.items():
        yield Case(f"Office-Caltech, {domain}", case.seen, case.y, domains == domain, right)


def bar_places(folders):
    case = plain(folders, "BAR")
    own = photos(folders, "BAR")
    is_usual = own.part[_rows(folders, "BAR")] == "reference"
    for action, right in BAR_PLACES.items():
        inside = is_usual & (own.names[case.y] == action)
        yield Case(f"BAR, {action}", case.seen, case.y, inside, right)


def _coco_objects(folder):
    """For each photo's path, the names of its objects."""
    objects = {}
    for part in ("reference", "pool"):
        file = json.loads((folder / f"{part}.json").read_text())
        names = {one["id"]: one["name"] for one in file["categories"]}
        for image in file["images"]:
            kinds = {names[box["category_id"]] for box in file["annotations"] if box["image_id"] == image["id"]}
            objects[folder / image["file_name"]] = kinds
    return objects


def coco_places(folders):
    """Whole photos, which have no class, against a sample of those that are in none of the groups."""
    objects = _coco_objects(folders.shared / "data/coco")

    def seen(name, paths):
        return _kept(f"COCO-{name}", (ImageOps.fit(Image.open(path), (SIDE, SIDE)) for path in paths))

    telling = {name for names in COCO_PLACES for name in names}
    others = seen("others", [path for path, kinds in objects.items() if not kinds & telling][:_COCO_OTHERS])
    for names, right in COCO_PLACES.items():
        members = seen(names[0], [path for path, kinds in objects.items() if kinds & set(names)][:PLANTED])
        inside = np.arange(len(members) + len(others)) < len(members)
        yield Case(f"COCO, {names[0]}", np.concatenate([members, others]), np.zeros(len(inside), int), inside, right)
