"""COCO's average precision, also under resamplings of the photos, and its intervals."""

from collections.abc import Iterable

import numpy as np

from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import Rate, mean_over_classes, wilson
from sorespot.core.stats.resampling import BIAS_FACTOR, bias_and_reach
from sorespot.tasks.detection.measures.matching import IOUS, Matched

_RECALLS = np.linspace(0, 1, 101)
_VALUES_AT_ONCE = 4_000_000
_BIAS_OF_RARE_CLASSES = 0.3
"""A class that few photos show gets too high an AP, by about this many standard deviations over their number."""


def _area(hits: np.ndarray, boxes: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """The area under each draw's precision-recall curve, from the running counts of hits and of boxes at each hit."""
    best_to_come = np.maximum.accumulate((hits / np.maximum(boxes, 1))[:, ::-1], 1)[:, ::-1]
    reached = np.searchsorted(_RECALLS, hits / np.maximum(objects, 1)[:, None], "right")
    return np.asarray((best_to_come * np.diff(reached, axis=1, prepend=0)).sum(1) / len(_RECALLS))


def _grouped(labels: np.ndarray, order: np.ndarray, classes: int) -> list[np.ndarray]:
    return np.split(order, np.searchsorted(labels[order], np.arange(1, classes)))


def _areas_of_class(weights: np.ndarray, hits: np.ndarray, ignored: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """One class's AP: (draws, IoUs), and NaN for a draw without its objects.

    Its boxes are in order of score. `weights` is (draws, boxes), `hits` and `ignored` are (IoUs, boxes), and `objects`
    has the number of objects in each draw.
    """
    exact = np.int32 if weights.dtype.kind == "u" else np.float64
    running = weights.cumsum(1, exact)
    areas = np.empty((len(weights), len(hits)))
    for level in range(len(hits)):
        at = np.flatnonzero(hits[level])
        left_out = np.flatnonzero(ignored[level])
        running_left_out = np.pad(weights[:, left_out].cumsum(1, exact), ((0, 0), (1, 0)))
        counted = running[:, at] - running_left_out[:, np.searchsorted(left_out, at)]
        area = _area(weights[:, at].cumsum(1, exact), counted, objects)
        areas[:, level] = np.where(objects > 0, area, np.nan)
    return areas


def average_precisions(matched: Matched, levels: int = len(IOUS), draws: np.ndarray | None = None) -> np.ndarray:
    """Each class's AP: (draws, classes, the first so many IoUs), and NaN for a class without objects.

    `draws` is (draws, photos): how often each has each photo, or with what weight. By default there is one, with
    all photos once.
    """
    objects = matched.objects
    found = matched.found
    if draws is None:
        draws = np.ones((1, 1 + max(objects.photo.max(initial=0), found.photo.max(initial=0))), np.uint8)
    areas = np.full((len(draws), matched.classes, levels), np.nan)
    boxes_by_class = _grouped(found.label, np.lexsort((-found.score, found.label)), matched.classes)
    objects_by_class = _grouped(objects.label, np.argsort(objects.label), matched.classes)
    for label, (boxes, own) in enumerate(zip(boxes_by_class, objects_by_class)):
        if not len(own):
            continue
        last_hit = np.flatnonzero(matched.hits[:levels, boxes].any(0)).max(initial=-1)
        boxes = boxes[: last_hit + 1]  # those after it change nothing
        hits = matched.hits[:levels, boxes]
        ignored = matched.ignored[:levels, boxes]
        step = max(1, _VALUES_AT_ONCE // max(len(boxes), len(own)))
        for start in range(0, len(draws), step):
            part = slice(start, start + step)
            weights = draws[part][:, found.photo[boxes]]
            sizes = draws[part][:, objects.photo[own]].sum(1)
            areas[part, label] = _areas_of_class(weights, hits, ignored, sizes)
    return areas


def map50_of(matched: Matched) -> float:
    return float(mean_over_classes(average_precisions(matched, 1)[0, :, 0]))


def by_photo(draws: Iterable[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """For `average_precisions`, from draws that each say how often those rows count."""
    counts = np.array([draw.astype(np.uint8) for draw in draws])
    whole = np.zeros((len(counts), rows.max(initial=0) + 1), np.uint8)
    whole[:, rows] = counts
    return whole


def interval_of(values: np.ndarray, labels: np.ndarray, clusters: Clusters) -> Rate:
    """An AP with its interval, from the value and its resamplings, and each object's class and cluster.

    It is at least as wide as Wilson's, and reaches further down, since little data flatters AP.
    """
    value = float(values[0])
    if np.isnan(value):
        return Rate(value, 0.0, 1.0)
    class_and_cluster = np.unique(labels * clusters.count + clusters.dense)
    clusters_by_class = np.bincount(class_and_cluster // clusters.count)
    deviation = max(0, value * (1 - value)) ** 0.5
    expected_bias = _BIAS_OF_RARE_CLASSES * deviation * float(np.mean(1 / clusters_by_class[clusters_by_class > 0]))
    resampled_bias, reach = bias_and_reach(values, clusters.count)
    bias = max(expected_bias, BIAS_FACTOR * resampled_bias)
    wilson_low, wilson_high = wilson(value * len(labels), len(labels))
    low = min(value - reach - bias, float(wilson_low))
    high = max(value + reach, float(wilson_high))
    return Rate(value, max(0.0, low), min(1.0, high))
