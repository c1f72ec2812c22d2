"""A detector's measures against its peers, its intervals, its gate, and the time of a large evaluation."""

import io
import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tidecv import TIDE, Data

import sorespot
from benchmarks.detection.subjects import PARTS, TITLES, detections, labels_file, results_file
from benchmarks.support.boxes import scorecard_of
from benchmarks.support.common import main, percent, publish, seconds
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data.coco import results_json
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.detection.measures.precision import map50_of

_TIDE_NAMES = {
    "wrong_class": "Cls",
    "misplaced": "Loc",
    "both": "Both",
    "duplicate": "Dupe",
    "background": "Bkg",
    "missed": "Miss",
}
_SAMPLES, _SAMPLE_SIZE = 200, 100
_ROUNDS = 20


def pycocotools_figures(labels, results):
    with redirect_stdout(io.StringIO()):
        run = COCOeval(truth := COCO(labels), truth.loadRes(str(results)), "bbox")
        run.evaluate(), run.accumulate(), run.summarize()
    return run.stats[:2]


def tide_figures(labels, results):
    truth, found = Data("truth"), Data("found")
    for box in json.loads(labels.read_text())["annotations"]:
        (truth.add_ignore_region if box["iscrowd"] else truth.add_ground_truth)(
            box["image_id"], box["category_id"], box["bbox"]
        )
    for image in json.loads(labels.read_text())["images"]:
        truth.add_image(image["id"], image["file_name"])
    for box in json.loads(results.read_text()):
        found.add_detection(box["image_id"], box["category_id"], box["score"], box["bbox"])
    (tide := TIDE()).evaluate(truth, found, mode=TIDE.BOX, name="found")
    return tide.get_main_errors()["found"]


def both_parts(shared, name):
    first, second = (detections(shared, name, part) for part in PARTS)

    def joined(one, other):
        return Boxes.joined([one, replace(other, photo=other.photo + len(first.photos))])

    return Matched.of(
        joined(first.photos.truth, second.photos.truth), joined(first.found, second.found), len(first.names)
    )


def coverage(shared, name):
    whole, generator = both_parts(shared, name), np.random.default_rng(1)
    size, truth = whole.found.photo.max() + 1, map50_of(whole)
    card = scorecard_of(whole, size)
    rates = [card[np.sort(generator.choice(size, _SAMPLE_SIZE, False))].interval("map50") for _ in range(_SAMPLES)]
    return np.mean([low <= truth <= high for _, low, high in rates]), np.mean([high - low for _, low, high in rates])


def agreement(shared):
    rows = []
    for name, title in TITLES.items():
        labels, results = labels_file(shared, "pool"), results_file(shared, name, "pool")
        ours, tide = sorespot.evaluate(f"predictions:{results}", labels, quiet=True), tide_figures(labels, results)
        gap = np.abs(pycocotools_figures(labels, results) - (ours.map, ours.map50)).max()
        kinds = max(abs(100 * ours.lost_to[kind] - tide[theirs]) for kind, theirs in _TIDE_NAMES.items())
        rows.append(
            [
                title,
                percent(ours.map),
                percent(ours.map50),
                f"{100 * gap:.3f}",
                f"{kinds:.3f}",
                *map(percent, coverage(shared, name)),
            ]
        )
    header = ["Detector", "mAP", "mAP50", "Largest gap to pycocotools", "To tidecv", "The interval covers", "Its width"]
    publish("detection-measures", header, rows)


def _diff(shared, name, boxes, data=None, **options):
    """Of a detector's stored boxes against these."""
    seen = detections(shared, name, "pool")
    with tempfile.TemporaryDirectory() as folder:
        (new := Path(folder, "new.json")).write_bytes(results_json(seen.photos, boxes, seen.names))
        old = results_file(shared, name, "pool")
        data = data or labels_file(shared, "pool")
        return sorespot.diff(f"predictions:{old}", f"predictions:{new}", data, quiet=True, **options)


def _tally(verdicts):
    return ", ".join(f"{verdicts.count(one)} {one}" for one in sorted(set(verdicts), reverse=True))


def gate(shared):
    rows = []
    for name, title in TITLES.items():
        seen = detections(shared, name, "pool")
        found = seen.found
        noise = np.random.default_rng(0).normal(size=(len(found), 5))
        scores = (found.score + 0.001 * noise[:, 4]).clip(0, 1)
        rounded = replace(found, xywh=found.xywh + 0.1 * noise[:, :4], score=scores).ordered()
        faint = replace(found, score=found.score / 10)
        verdicts = [_diff(shared, name, boxes).verdict for boxes in (found, rounded, faint)]
        matched = seen.matched()
        known = np.unique(matched.objects.label[matched.found_at >= matched.sweep().best_threshold])
        lost = [_diff(shared, name, found[found.label != label]).verdict for label in known[::3]]
        rows.append([title, *verdicts, _tally(lost)])
    changes = ["The same boxes", "With rounding noise", "Scores divided by ten", "Without one class that it finds"]
    publish("detection-gate", ["Detector", *changes], rows)


def _by_a_sample(shared, name, boxes, seed, folder):
    """`diff` on the pool without its labels, and then with those that it asks for."""
    content = json.loads(labels_file(shared, "pool").read_text())
    for row, image in enumerate(content["images"]):
        image["file_name"] = str(detections(shared, name, "pool").photos.file(row))
    (pool := folder / "pool.json").write_text(json.dumps(content | {"annotations": []}))
    asked = set(_diff(shared, name, boxes, pool, budget=_SAMPLE_SIZE, seed=seed).to_label)
    images = [image for image in content["images"] if Path(image["file_name"]).name in asked]
    ids = {image["id"] for image in images}
    labels = [box for box in content["annotations"] if box["image_id"] in ids]
    (export := folder / "export.json").write_text(json.dumps(content | {"images": images, "annotations": labels}))
    return _diff(shared, name, boxes, pool, labels=export, seed=seed)


def samples(shared):
    rows = []
    for name, title in TITLES.items():
        found = detections(shared, name, "pool").found
        is_harmed = found.photo % 5 == 0
        moved = found.xywh + is_harmed[:, None] * found.xywh[:, [2, 3, 2, 3]] * [0.12, 0.12, 0, 0]
        harmed = replace(found, xywh=moved)
        truth = _diff(shared, name, harmed).change
        with tempfile.TemporaryDirectory() as folder:
            results = [_by_a_sample(shared, name, harmed, seed, Path(folder)) for seed in range(_ROUNDS)]
        mean = np.mean([result.change for result in results])
        covered = sum(result.low <= truth <= result.high for result in results)
        rows.append([title, percent(truth), percent(mean), f"{covered} of {_ROUNDS}"])
    header = ["Detector", "Change in mAP50, by all the labels", "By a sample, on average", "The interval covers"]
    publish("detection-samples", header, rows)


def _crowded(folder, boxes):
    """Four photos, each a shelf of so many objects that are all found."""
    generator = np.random.default_rng(0)
    across = int(boxes**0.5) + 1
    places = [[20 * (at % across), 20 * (at // across)] for at in range(boxes)]
    labels = [
        {"image_id": photo, "category_id": 1, "bbox": [*(place + generator.uniform(0, 4, 2)).tolist(), 15, 15]}
        for photo in range(4)
        for place in places
    ]
    images = [{"id": at, "file_name": f"{at}.jpg", "width": 20 * across, "height": 20 * across} for at in range(4)]
    content = {"images": images, "annotations": labels, "categories": [{"id": 1, "name": "tin"}]}
    (folder / "labels.json").write_text(json.dumps(content))
    (folder / "found.json").write_text(json.dumps([box | {"score": generator.random()} for box in labels]))


def growth(shared):
    times = []
    for boxes in (500, 2000, 8000):
        with tempfile.TemporaryDirectory() as name:
            _crowded(folder := Path(name), boxes)
            started = time.process_time()
            sorespot.evaluate(f"predictions:{folder / 'found.json'}", folder / "labels.json", quiet=True)
            times.append(time.process_time() - started)
    header = ["2,000 boxes in a photo, over 500", "8,000, over 2,000"]
    publish("detection-growth", header, [[f"{more / fewer:.1f}" for fewer, more in pairwise(times)]])


def _repeated(shared, times, folder):
    """The pool so many times over, with 100 boxes for each photo, and without its pictures."""
    labels, results = (
        json.loads(path.read_text()) for path in (labels_file(shared, "pool"), results_file(shared, "detr", "pool"))
    )
    generator, step = np.random.default_rng(0), 1_000_000
    extra = [results[at] for at in generator.integers(len(results), size=100 * len(labels["images"]) - len(results))]
    results += [box | {"score": box["score"] / 2} for box in extra]
    labels["images"] = [
        one | {"id": one["id"] + n * step, "file_name": f"{n}/{one['file_name']}"}
        for n in range(times)
        for one in labels["images"]
    ]
    copies = [one | {"image_id": one["image_id"] + n * step} for n in range(times) for one in labels["annotations"]]
    labels["annotations"] = [one | {"id": at + 1} for at, one in enumerate(copies)]
    (folder / "labels.json").write_text(json.dumps(labels))
    (folder / "results.json").write_text(
        json.dumps([one | {"image_id": one["image_id"] + n * step} for n in range(times) for one in results])
    )


def speed(shared):
    times = {}
    for size in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            _repeated(shared, size, folder := Path(name))
            ours = [
                sys.executable,
                "-m",
                "sorespot",
                "evaluate",
                "predictions:results.json",
                "labels.json",
                "--out",
                "run",
            ]
            times[size] = seconds(
                lambda ours=ours, folder=folder: subprocess.run(ours, cwd=folder, check=True, capture_output=True)
            )
            memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
            theirs = seconds(lambda folder=folder: pycocotools_figures(folder / "labels.json", folder / "results.json"))
    row = [f"{times[10] / theirs:.2f}", f"{memory:.1f}", f"{times[10] / times[1]:.1f}"]
    publish(
        "detection-speed", ["Time, over pycocotools'", "Memory, GB", "Time, over that of a tenth of the photos"], [row]
    )


if __name__ == "__main__":
    main(speed, growth, agreement, gate, samples)
