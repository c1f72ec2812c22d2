"""Two detectors' boxes on COCO's photos, kept on disk. DETR needs timm, so it runs in that environment."""

import sys
from functools import cache
from pathlib import Path

from benchmarks.support.common import WORK
from sorespot.core.model import Recipe
from sorespot.core.passes import ChunkRunner
from sorespot.tasks.detection.data import open_photos
from sorespot.tasks.detection.data.coco import results_json
from sorespot.tasks.detection.detections import Detections
from sorespot.tasks.detection.models.loading import load_detector

TITLES = {"fastestdet": "FastestDet (tuned on)", "detr": "DETR"}
PARTS = ("reference", "pool")


def recipe(shared, name):
    if name == "detr":
        return Recipe("hf:facebook/detr-resnet-50", {"image": {"size": 320}})
    return Recipe(shared / "subjects/coco-fastestdet.onnx")


def labels_file(shared, part):
    return shared / f"data/coco/{part}.json"


@cache
def photos_of(shared, part):
    return open_photos(labels_file(shared, part))


def results_file(shared, name, part):
    if not (path := WORK / "detection" / f"{name}-{part}.json").exists():
        seen = Detections.of(ChunkRunner(load_detector(recipe(shared, name))), photos_of(shared, part))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(results_json(seen.photos, seen.found, seen.names))
    return path


@cache
def detections(shared, name, part):
    detector = load_detector(Recipe(f"predictions:{results_file(shared, name, part)}"))
    return Detections.of(ChunkRunner(detector), photos_of(shared, part))


if __name__ == "__main__":
    for part in PARTS:
        results_file(Path(sys.argv[1]).resolve(), "detr", part)
