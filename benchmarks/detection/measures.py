"""A detector's measures against its peers, its intervals, its gate, and the time of a large evaluation."""

import io
import json
import resource
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tidecv import TIDE, Data

import sorespot
from benchmarks.detection.subjects import PARTS, TITLES, detections, labels_file, results_file
from benchmarks.support.common import main, percent, publish, seconds
from sorespot.core.stats.clusters import Clusters
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.gate import DetectorGate
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.detection.measures.precision import map50_of
from sorespot.tasks.detection.measures.scorecard import DetectionScorecard

_TIDE_NAMES = {
    "wrong_class": "Cls",
    "misplaced": "Loc",
    "both": "Both",
    "duplicate": "Dupe",
    "background": "Bkg",
    "missed": "Miss",
}
_SAMPLES, _SAMPLE_SIZE = 200, 100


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
    card = DetectionScorecard(None, range(whole.classes), whole, 0.5, np.arange(size), Clusters.independent(size))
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


def gate(shared):
    rows = []
    for name, title in TITLES.items():
        seen = detections(shared, name, "pool")
        size, found = len(seen.photos), seen.found

        def card(boxes, seen=seen, size=size):
            matched = replace(seen, found=boxes).matched()
            threshold = matched.sweep().best_threshold
            return DetectionScorecard(None, seen.names, matched, threshold, np.arange(size), Clusters.independent(size))

        old, generator = card(found), np.random.default_rng(0)
        noise = generator.normal(size=(len(found), 5))
        rounded = replace(
            found, xywh=found.xywh + 0.1 * noise[:, :4], score=found.score + 0.001 * noise[:, 4]
        ).ordered()
        verdicts = [DetectorGate(old, card(boxes), 0.01).verdict for boxes in (found, rounded)]
        known = np.flatnonzero(old.class_counts()[0])
        lost = [DetectorGate(old, card(found[found.label != label]), 0.01).verdict for label in known[::3]]
        rows.append(
            [title, *verdicts, ", ".join(f"{lost.count(one)} {one}" for one in sorted(set(lost), reverse=True))]
        )
    publish(
        "detection-gate", ["Detector", "The same boxes", "With rounding noise", "Without one class that it finds"], rows
    )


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
    main(speed, agreement, gate)
