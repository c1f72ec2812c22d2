"""Whether further passes would improve the selection: a box's stability in the mirror, and neuron sensitivity."""

from dataclasses import replace

import numpy as np
import onnx
import torch
from PIL import ImageOps
from sklearn.metrics import roc_auc_score

from benchmarks.detection.finding import fitted
from benchmarks.detection.subjects import PARTS, detections, recipe
from benchmarks.support.common import main, percent, publish
from sorespot.core.model.onnx_encoder import runtime_session
from sorespot.tasks.detection.box_model import BoxModel, box_signals
from sorespot.tasks.detection.changes import Seed
from sorespot.tasks.detection.forecast import WORK_OF_A_PHOTO
from sorespot.tasks.detection.models.loading import load_detector
from sorespot.tasks.detection.search import best_scores
from sorespot.tasks.whole_photos.networks import fitted as network_input


def _neuron_reader(detector):
    graph = onnx.load(detector.card.model)
    graph.graph.output.add().name = [node.output[0] for node in graph.graph.node if node.op_type == "Relu"][-1]
    session = runtime_session(graph.SerializeToString(), torch.device("cpu"))
    return lambda picture: session.run(None, {"images": network_input(picture, detector.card.image)[0].numpy()})[1]


def _further(detector, seen, boxes):
    """For each box: its score in the mirror, and its photo's sensitivity."""
    neurons, columns = _neuron_reader(detector), []
    for row in range(len(seen.photos)):
        seed, dice = Seed.of(detector, seen.photos, row, boxes), np.random.default_rng(row).random(6)
        picture, mutant = (seed.changed(amounts, dice)[0] for amounts in ({}, {"brightness": (0.7,), "jpeg": (40.0,)}))
        mirrored = detector.detect(ImageOps.mirror(picture))
        xywh = mirrored.xywh.copy()
        xywh[:, 0] = picture.width - xywh[:, 0] - xywh[:, 2]
        scores = best_scores(seed.truth, replace(mirrored, xywh=xywh), 0.5)
        columns.append(
            np.column_stack([scores, np.full(len(scores), np.abs(neurons(picture) - neurons(mutant)).mean())])
        )
    return np.vstack(columns)


def signals(shared):
    detector, (forecaster, pool), sides = load_detector(recipe(shared, "fastestdet")), fitted(shared, "fastestdet"), []
    for seen in (detections(shared, "fastestdet", part) for part in PARTS):
        matched = seen.matched()
        boxes = matched.found[shown := matched.shown(forecaster.threshold)]
        sides.append(
            (
                box_signals(matched.found, shown, seen.photos.sizes),
                _further(detector, seen, boxes),
                boxes,
                matched.hits[0, shown],
            )
        )
    size, forecast, rows = len(pool.photos), forecaster(pool.found, pool.photos.sizes), []
    errors, work = (
        matched.errors(forecaster.threshold, size),
        np.bincount(matched.objects.photo, minlength=size) + WORK_OF_A_PHOTO,
    )
    for name, used in (("none", []), ("the mirror", [0]), ("neuron sensitivity", [1])):
        known, asked = (
            (np.hstack([plain, further[:, used]]), boxes.label, hits) for plain, further, boxes, hits in sides
        )
        chance = BoxModel.fitted(*known).chance(*asked[:2])
        order = replace(forecast, false_boxes=np.bincount(boxes.photo, 1 - chance, size)).errors_for_work
        first = np.argsort(-order)[: size // 10]
        rows.append([name, percent(roc_auc_score(asked[2], chance)), f"{errors[first].sum() / work[first].sum():.2f}"])
    publish("detection-signals", ["Further signal", "AUROC", "Errors for each object to label"], rows)


if __name__ == "__main__":
    main(signals)
