"""What is kept of one picture: counts of its pixels by class, from which every measure is summed."""

import numpy as np
from scipy import ndimage

from sorespot.core.store import Records
from sorespot.tasks.segmentation.data.masks import IGNORED, resized
from sorespot.tasks.segmentation.models.segmenter import Answer, grid_size

KINDS = {
    "boundary": "both regions are there, but the edge between them is misplaced",
    "missed_region": "a labelled region is mostly lost to its surroundings",
    "false_region": "the model has a region that is mostly not in the labels",
    "wrong_class": "the model has the region, under another class",
}
_BAND = 0.02  # of the diagonal: how far from an edge boundary IoU looks, as in its paper
_REGIONS_SIDE = 256
_GLIMPSE_SIZE = (32, 32)
_ORDINARY_LOSS = 2  # a label whose loss is lower is one that the model does not rule out
_LEAST_PROBABILITY = 1e-9
_VALUES = IGNORED + 1


def confusion_of(truth: np.ndarray, answer: np.ndarray, classes: int) -> np.ndarray:
    """(classes, classes + 1): the judged pixels by truth and answer. The last column is for no class."""
    pairs = truth.astype(np.uint16) * _VALUES + answer
    cells = np.bincount(pairs.ravel(), minlength=_VALUES**2).reshape(_VALUES, _VALUES)[:classes]
    return np.column_stack([cells[:, :classes], cells[:, IGNORED]])


def ious_of(confusion: np.ndarray) -> np.ndarray:
    """For each class. NaN where neither the labels nor the model have it."""
    hits = np.diag(confusion)
    union = confusion.sum(1) + confusion.sum(0)[: len(hits)] - hits
    return np.where(union > 0, hits / union.clip(1), np.nan)


def _by_class(labels: np.ndarray, classes: int, weights: np.ndarray | None = None) -> np.ndarray:
    return np.bincount(labels.ravel(), weights if weights is None else weights.ravel(), _VALUES)[:classes]


def _near_an_edge(mask: np.ndarray) -> np.ndarray:
    """The picture's own border is an edge too."""
    reach = max(1, round(_BAND * np.hypot(*mask.shape)))
    window = 2 * reach + 1
    is_near = np.asarray(ndimage.maximum_filter(mask, window) != ndimage.minimum_filter(mask, window))
    is_near[:reach] = is_near[-reach:] = True
    is_near[:, :reach] = is_near[:, -reach:] = True
    return is_near


def _boundary_counts(truth: np.ndarray, answer: np.ndarray, classes: int, pixel_area: float) -> Records:
    in_truth = _near_an_edge(truth)
    in_answer = _near_an_edge(answer)
    hits = _by_class(truth[in_truth & in_answer & (truth == answer)], classes)
    union = _by_class(truth[in_truth], classes) + _by_class(answer[in_answer], classes) - hits
    return {"boundary_hits": hits * pixel_area, "boundary_union": union * pixel_area}


def _in_a_wrong_region(mask: np.ndarray, is_wrong: np.ndarray) -> np.ndarray:
    """Which pixels lie in a connected region of the mask that is mostly wrong."""
    found = np.zeros(mask.shape, bool)
    for label in np.flatnonzero(np.bincount(mask[is_wrong])):
        is_inside = mask == label
        regions = ndimage.label(is_inside)[0][is_inside]
        is_mostly_wrong = 2 * np.bincount(regions, is_wrong[is_inside]) > np.bincount(regions)
        found[is_inside] = is_mostly_wrong[regions]
    return found


def kinds_of(truth: np.ndarray, answer: np.ndarray) -> np.ndarray:
    """For each pixel, the place of its kind of error among `KINDS`, or -1 where it is right or not judged."""
    answer = np.where(truth == IGNORED, IGNORED, answer)
    is_wrong = truth != answer
    kinds = _in_a_wrong_region(truth, is_wrong) + 2 * _in_a_wrong_region(answer, is_wrong)
    return np.where(is_wrong, kinds, -1)


def _wrong_by_kind(truth: np.ndarray, answer: np.ndarray, wrong: int) -> np.ndarray:
    """The `wrong` pixels, shared out as a coarser grid shows them. What it cannot see is thin, and so a boundary."""
    size = grid_size(truth.shape[::-1], _REGIONS_SIDE)
    seen = np.bincount(kinds_of(resized(truth, size), resized(answer, size)).ravel() + 1, minlength=len(KINDS) + 1)[1:]
    return wrong * (seen / seen.sum() if seen.any() else np.eye(len(KINDS))[0])


def _sure_disputes(truth: np.ndarray, answer: np.ndarray, probabilities: np.ndarray | None, classes: int) -> Records:
    """As shares of the picture: its wrong pixels, each by how far the model rules its label out."""
    places = np.flatnonzero((truth != answer) & (answer != IGNORED))
    labelled = truth.ravel()[places]
    said = answer.ravel()[places]
    weights = np.ones(len(places)) / truth.size
    if probabilities is not None:
        losses = -np.log(probabilities.reshape(classes, -1)[labelled, places].clip(_LEAST_PROBABILITY))
        weights *= np.square((losses - _ORDINARY_LOSS).clip(0))
    return {"disputed": _by_class(labelled, classes, weights), "claimed": _by_class(said, classes, weights)}


def against_truth(truth: np.ndarray, answer: Answer | None, classes: int) -> Records:
    """Without an answer, every judged pixel is missed."""
    mask = answer.mask if answer else np.full_like(truth, IGNORED)
    confusion = confusion_of(truth, mask, classes)
    hits = np.diag(confusion)
    size = grid_size(truth.shape[::-1])
    coarse_truth = resized(truth, size)
    coarse_mask = np.where(coarse_truth == IGNORED, IGNORED, resized(mask, size)).astype(np.uint8)
    probabilities = answer.probabilities.numpy() if answer and answer.probabilities is not None else None
    mistakes = confusion[:, :classes] - np.diag(hits)
    return {
        "hits": hits,
        "labelled": confusion.sum(1),
        "said": confusion.sum(0)[:classes],
        "taken_for": mistakes.argmax(1),
        "taken": mistakes.max(1),
        "kinds": _wrong_by_kind(coarse_truth, coarse_mask, int(confusion.sum() - hits.sum())),
        "glimpses": np.stack([resized(coarse_truth, _GLIMPSE_SIZE), resized(mask, _GLIMPSE_SIZE)]),
        **_boundary_counts(coarse_truth, coarse_mask, classes, truth.size / coarse_truth.size),
        **_sure_disputes(coarse_truth, coarse_mask, probabilities, classes),
    }


def without_truth(answer: Answer, classes: int) -> Records:
    """For each class, the pixels that the model expects to have missed. A bare mask is doubted along its edges."""
    mask = resized(answer.mask, grid_size(answer.mask.shape[::-1]))
    pixel_area = answer.mask.size / mask.size
    if answer.probabilities is None:
        is_on_an_edge = ndimage.maximum_filter(mask, 3) != ndimage.minimum_filter(mask, 3)
        expected = _by_class(mask[is_on_an_edge], classes) / 2
    else:
        probabilities = answer.probabilities.numpy()
        of_the_answer = np.take_along_axis(probabilities, mask[None].clip(max=classes - 1), 0)
        expected = (probabilities.sum((1, 2)) - _by_class(mask, classes, of_the_answer)).clip(0)
    return {"expected_misses": expected * pixel_area, "said": _by_class(mask, classes) * pixel_area}
