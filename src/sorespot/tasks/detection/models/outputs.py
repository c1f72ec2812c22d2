"""From a network's raw outputs to boxes, in the pixels of its input."""

import numpy as np

from sorespot.core.errors import InputError, count, first_few
from sorespot.tasks.detection.boxes import Boxes, as_xywh, overlaps
from sorespot.tasks.detection.models.detector import LEAST_SCORE, most_boxes
from sorespot.tasks.detection.models.grids import lacks_places
from sorespot.tasks.detection.models.layouts import INDEXED_WIDTH, LAYOUTS, Answer, Candidates, Outputs, are_shares

_MOST_CANDIDATES = 10_000
_ROUNDING = 1e-3  # by which a score may lie outside 0 to 1
_MOST_NAMED = 8


def suppressed(boxes: Boxes, iou: float) -> Boxes:
    """Non-maximum suppression, class by class."""
    boxes = boxes.ordered()[:_MOST_CANDIDATES]
    most = most_boxes(boxes.score)
    is_open = np.ones(len(boxes), bool)
    kept: list[int] = []
    while is_open.any() and len(kept) < most:
        kept.append(best := int(is_open.argmax()))
        rivals = np.flatnonzero(is_open & (boxes.label == boxes.label[best]))
        is_open[rivals[overlaps(boxes.xywh[rivals], boxes.xywh[best]) > iou]] = is_open[best] = False
    return boxes[np.array(kept, int)]


def by_photo(outputs: Outputs, size: int) -> list[Outputs]:
    """Each photo's part of a batch's outputs. A batch of one may come back without its first axis."""
    if size == 1:
        return [outputs]

    def part(values: np.ndarray, at: int) -> np.ndarray:
        is_indexed = len(outputs) == 1 and values.shape[1:] == (INDEXED_WIDTH,)
        return values[values[:, 0] == at] if is_indexed else values[at : at + 1]

    return [{name: part(values, at) for name, values in outputs.items()} for at in range(size)]


def _why_none_fits(answer: Answer) -> str:
    arrays = answer.outputs.values()
    tables = [rows for values in arrays if values.ndim == 3 for rows in (values[0], values[0].T)]
    if any(lacks_places(rows, answer.size) for rows in tables) or all(values.ndim > 3 for values in arrays):
        return (
            "are values for each cell of a grid that still need decoding into boxes, as NanoDet's do. "
            "Export it with its decoding"
        )
    if answer.classes:
        return f"fit no layout of a detector with {count(answer.classes, 'class', 'classes')}. Check its classes"
    return "fit no layout of a detector that can be read. If it is no detector, give its --task"


def _candidates(answer: Answer, name: str) -> Candidates:
    """By the one layout that fits."""
    fitting = {layout: found for layout, read in LAYOUTS.items() if (found := read(answer))}
    if len(fitting) == 1:
        return fitting.popitem()[1]
    seen = first_few([f"{output} {values.shape}" for output, values in answer.outputs.items()], _MOST_NAMED)
    if fitting:
        cure = "Export it with only one of them" if answer.classes else "Give --classes, whose number tells them apart"
        cause = f"may be {'; or '.join(fitting)}. {cure}"
    else:
        cause = _why_none_fits(answer)
    raise InputError(f"{name}: its outputs, {seen}, {cause}, or give its boxes as predictions:FILE.")


def _is_no_number(values: np.ndarray) -> bool:
    return bool(values.size and np.isnan(values).all())


def boxes_in(answer: Answer, name: str) -> Boxes | None:
    """None where no score is a number."""
    if not answer.outputs:
        raise InputError(f"{name}: gives no tensor. It must give boxes, scores and labels.")
    if _is_no_number(next(iter(answer.outputs.values()))):
        return None
    own = _candidates(answer, name)
    if _is_no_number(own.scores):
        return None
    if np.any((own.scores < -_ROUNDING) | (own.scores > 1 + _ROUNDING)):
        raise InputError(
            f"{name}: its scores are not between 0 and 1. Export it with its sigmoid, and check its classes. "
            "If it is no detector, give its --task."
        )
    xywh = as_xywh(own.numbers.astype(float), answer.card.boxes or own.order)
    found = Boxes.of(0, own.labels, xywh, own.scores)[own.scores >= LEAST_SCORE]
    if are_shares(own.numbers):
        found = found.moved(answer.size)
    return suppressed(found, answer.card.nms_iou) if own.needs_nms else found
