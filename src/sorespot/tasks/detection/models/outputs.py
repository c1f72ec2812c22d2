"""From a network's raw outputs to boxes, in the pixels of its input."""

from collections.abc import Mapping

import numpy as np

from sorespot.core.errors import InputError
from sorespot.tasks.detection.boxes import Boxes, Layout, as_xywh, overlaps
from sorespot.tasks.detection.card import DetectorCard
from sorespot.tasks.detection.models.detector import LEAST_SCORE, most_boxes

Outputs = Mapping[str, np.ndarray]
_MOST_CANDIDATES = 10_000
_LARGEST_SHARE = 2.0  # where no number of a box is larger, they are shares of the input's sides
_MASK_WEIGHTS = 32  # that follow the scores of a model that also segments


def suppressed(boxes: Boxes, iou: float) -> Boxes:
    """Non-maximum suppression, class by class."""
    boxes, kept = boxes.ordered()[:_MOST_CANDIDATES], list[int]()
    is_open, most = np.ones(len(boxes), bool), most_boxes(boxes.score)
    while is_open.any() and len(kept) < most:
        kept.append(best := int(is_open.argmax()))
        rivals = np.flatnonzero(is_open & (boxes.label == boxes.label[best]))
        is_open[rivals[overlaps(boxes.xywh[rivals], boxes.xywh[best]) > iou]] = is_open[best] = False
    return boxes[np.array(kept, int)]


def _named(outputs: Outputs, *words: str) -> np.ndarray | None:
    return next((value for name, value in outputs.items() if any(word in name.lower() for word in words)), None)


def _is_final(table: np.ndarray, classes: int) -> bool:
    """Corners, a score and a class. The raw rows of a model of one or two classes may be as wide."""
    is_as_wide = table.shape[1] in (6, 6 + _MASK_WEIGHTS) and len(table) not in (4 + classes, 5 + classes) * bool(
        classes
    )
    return is_as_wide and bool(np.all(table[:, 5] == table[:, 5].round())) and not (classes == 1 and table[:, 5].any())


def _candidates(table: np.ndarray, classes: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each anchor's four numbers, and its score for each class."""
    widths = (4 + classes, 5 + classes, 4 + classes + _MASK_WEIGHTS)
    has_anchors_last = len(table) in widths if classes else len(table) < table.shape[1]
    table = table.T if has_anchors_last else table
    if table.shape[1] < 5 or (classes and table.shape[1] not in widths):
        raise InputError(
            f"{name}: its output of shape {table.shape} is no box with {classes} scores. Check its classes."
        )
    if table.shape[1] == 5 + classes if classes else not has_anchors_last and table.shape[1] > 5:
        return table[:, :4], table[:, 5:] * table[:, 4:5]  # YOLOv5 first says whether there is an object at all
    return table[:, :4], table[:, 4 : 4 + classes if classes else None]


def boxes_in(outputs: Outputs, card: DetectorCard, size: tuple[int, int], name: str) -> Boxes | None:
    """`size` is the input's width and height. None where no score is a number."""
    numbers, scores, labels = (_named(outputs, *words) for words in (["box"], ["score"], ["label", "class"]))
    first, classes = next(iter(outputs.values())), len(card.classes or ())
    if first.size and np.isnan(first).all():
        return None
    layout: Layout = "xyxy"
    if numbers is not None and scores is not None and labels is not None:
        numbers, scores, labels = numbers.reshape(-1, 4), scores.ravel(), labels.ravel()
    elif first.ndim != 3 or "logits" in outputs:
        raise InputError(
            f"{name}: its outputs ({', '.join(outputs)}) are not a detector's. It must give boxes, scores and labels, "
            "or one table as an Ultralytics export does. Give any other as predictions:FILE."
        )
    elif _is_final(first[0], classes):
        numbers, scores, labels = first[0, :, :4], first[0, :, 4], first[0, :, 5]
    else:
        numbers, each = _candidates(first[0], classes, name)
        scores, labels, layout = each.max(1), each.argmax(1), "cxcywh"
    if len(scores) and np.isnan(scores).all():
        return None
    if len(scores) and not -1e-3 <= np.nan_to_num(scores).min() <= np.nan_to_num(scores).max() <= 1 + 1e-3:
        raise InputError(
            f"{name}: its scores are not between 0 and 1. Export it with its sigmoid, and check its classes."
        )
    found = Boxes.of(0, labels, as_xywh(numbers.astype(float), card.boxes or layout), scores)[scores >= LEAST_SCORE]
    if np.abs(numbers).max(initial=0) <= _LARGEST_SHARE:
        found = found.moved(size)
    return suppressed(found, card.nms_iou) if layout == "cxcywh" else found
