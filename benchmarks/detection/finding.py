"""Finding what to label and what to mend: photos, false boxes, and planted faults of the labels."""

from dataclasses import replace

import numpy as np
from cleanlab.object_detection.rank import get_label_quality_scores
from scipy.special import entr
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.detection.subjects import PARTS, TITLES, detections
from benchmarks.support.common import main, percent, publish
from sorespot.tasks.detection.box_model import box_signals
from sorespot.tasks.detection.boxes import OBJECT, corners_of
from sorespot.tasks.detection.forecast import WORK_OF_A_PHOTO, Forecaster
from sorespot.tasks.detection.measures.errors import Outcomes
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.detection.suspects import find_suspects

_FAULTY_SHARE, _PLANTINGS = 0.05, 5
_OBJECTLAB_FLOORS = (0.0, 0.25, 0.5)


def fitted(shared, name):
    reference, pool = (detections(shared, name, part) for part in PARTS)
    known, sizes = reference.matched(), reference.photos.sizes
    return Forecaster.fitted(known, sizes, np.arange(len(sizes)), known.sweep().best_threshold), pool


def selection(shared, names=TITLES):
    rows = []
    for name in names:
        forecaster, pool = fitted(shared, name)
        matched, size, found = pool.matched(), len(pool.photos), pool.found
        errors, forecast = matched.errors(forecaster.threshold, size), forecaster(found, pool.photos.sizes)
        work, is_shown = (
            np.bincount(matched.objects.photo, minlength=size) + WORK_OF_A_PHOTO,
            found.score >= forecaster.threshold,
        )
        entropy = entr(found.score) + entr(1 - found.score)

        def gain(score, errors=errors, work=work):
            first = np.argsort(-score, kind="stable")[: len(score) // 10]
            return errors[first].sum() / work[first].sum()

        counts = max(
            gain(np.bincount(found.photo, found.score >= least, size)) for least in (0.25, forecaster.threshold)
        )
        entropies = max(gain(np.bincount(found.photo, entropy * kept, size)) for kept in (1, is_shown))
        gains = [errors.sum() / work.sum(), counts, entropies, gain(forecast.errors_for_work), gain(errors / work)]
        first = np.argsort(-forecast.errors_for_work)[: size // 10]
        lead, promise = gains[3] / max(gains[:3]) - 1, f"{forecast.errors[first].sum():.0f} for {errors[first].sum()}"
        rows.append([TITLES[name], *(f"{value:.2f}" for value in gains), f"{lead:+.0%}", promise])
    header = [
        "Detector",
        "Random",
        "Count of boxes",
        "Summed entropy",
        "`select`",
        "Best possible",
        "Lead",
        "Errors forecast",
    ]
    publish("detection-selection", header, rows)


def false_boxes(shared, names=TITLES):
    rows = []
    for name in names:
        forecaster, pool = fitted(shared, name)
        matched, row = pool.matched(), [TITLES[name]]
        for least in (forecaster.threshold, 0.25):
            chosen = matched.shown(least)
            chance = forecaster.boxes.chance(
                box_signals(matched.found, chosen, pool.photos.sizes), matched.found.label[chosen]
            )
            row += [
                percent(roc_auc_score(matched.hits[0, chosen], one)) for one in (matched.found.score[chosen], chance)
            ]
        rows.append(row)
    header = ["Detector", "Above the threshold: the score", "Ours", "Above 0.25: the score", "Ours"]
    publish("detection-false-boxes", header, rows)


def planted(truth, classes, generator):
    """A third each are dropped, given another class, and moved by 25 to 50% of their sides. With their photos."""
    objects = np.flatnonzero(truth.kind == OBJECT)
    dropped, swapped, moved = np.array_split(generator.choice(objects, int(_FAULTY_SHARE * len(objects)), False), 3)
    labels, xywh = truth.label.copy(), truth.xywh.copy()
    labels[swapped] = (labels[swapped] + generator.integers(1, classes, len(swapped))) % classes
    xywh[moved, :2] += (
        xywh[moved, 2:] * generator.uniform(0.25, 0.5, (len(moved), 2)) * generator.choice([-1, 1], (len(moved), 2))
    )
    faulty = replace(truth, label=labels, xywh=xywh)[~np.isin(np.arange(len(truth)), dropped)]
    return faulty, truth.photo[np.concatenate([dropped, swapped, moved])]


def objectlab(truth, found, photos, classes):
    labels, predictions = [], []
    for row in range(photos):
        own, boxes = truth.on(row), found.on(row)
        own, table = own[own.kind == OBJECT], np.column_stack([corners_of(boxes.xywh), boxes.score])
        labels.append({"bboxes": corners_of(own.xywh), "labels": own.label})
        predictions.append(np.empty(classes, object))
        predictions[-1][:] = [table[boxes.label == label] for label in range(classes)]
    return -get_label_quality_scores(labels, predictions, verbose=False)


def label_faults(shared, names=TITLES, with_peer=True):
    rows = []
    for name in names:
        pool, results = detections(shared, name, "pool"), []
        size, classes = len(pool.photos), len(pool.names)
        for seed in range(_PLANTINGS):
            truth, faulty = planted(pool.photos.truth, classes, np.random.default_rng(seed))
            matched, is_faulty = Matched.of(truth, pool.found, classes), np.isin(np.arange(size), faulty)
            suspects, ours = (
                find_suspects(Outcomes.of(matched), pool.photos.sizes, matched.sweep().best_threshold).boxes,
                np.zeros(size),
            )
            np.maximum.at(ours, suspects.photo, suspects.score)
            peers = [
                objectlab(truth, pool.found[pool.found.score >= least], size, classes)
                for least in _OBJECTLAB_FLOORS * with_peer
            ]
            results.append(
                [
                    is_faulty.mean(),
                    *(
                        average_precision_score(is_faulty, score)
                        for score in (ours, np.bincount(truth.photo, minlength=size), *peers)
                    ),
                ]
            )
        chance, ours, count, *peers = np.mean(results, 0)
        rows.append([TITLES[name], *map(percent, (chance, max(peers, default=0), ours, count))])
    publish(
        "detection-label-faults", ["Detector", "Chance", "ObjectLab", "`suspects.csv`", "The count of labels"], rows
    )


if __name__ == "__main__":
    main(selection, false_boxes, label_faults)
