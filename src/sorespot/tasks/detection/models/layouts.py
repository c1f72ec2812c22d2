"""The layouts of a network's outputs that can be read. Each gives its boxes if it fits, and None if it does not."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from sorespot.tasks.detection.boxes import Layout
from sorespot.tasks.detection.card import DetectorCard
from sorespot.tasks.detection.models import grids

Outputs = Mapping[str, np.ndarray]
TENSORFLOW_BOXES = "detection_boxes"
INDEXED_WIDTH = 7
"""Of rows that start with their photo's place in the batch."""
_LARGEST_SHARE = 2.0
_MASK_WEIGHTS = 32  # that follow the scores of a model that also segments
_MOST_KEPT = 1000  # rows of a table after NMS, or of a transformer's queries
_COCO_CLASSES = 80
_BACKGROUNDS = ("background", "bg", "n/a", "none", "unlabeled", "???")
_ORDERED_SHARE = 0.9  # of corners, whose second lies beyond the first


@dataclass(frozen=True)
class Candidates:
    """One photo's boxes, as the network has them."""

    numbers: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    order: Layout = "xyxy"
    needs_nms: bool = False

    @classmethod
    def of_best(cls, numbers: np.ndarray, by_class: np.ndarray, order: Layout, needs_nms: bool) -> "Candidates":
        """Each box gets the class of its highest score."""
        return cls(numbers, by_class.max(1), by_class.argmax(1), order, needs_nms)


def are_shares(numbers: np.ndarray) -> bool:
    """Whether boxes are in shares of the input's sides, and not in its pixels."""
    return bool(0 < np.abs(numbers).max(initial=0) <= _LARGEST_SHARE)


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.all(values == values.round()))


@dataclass(frozen=True)
class Answer:
    """A network's outputs for one photo, and what else is known of them."""

    outputs: Outputs
    card: DetectorCard
    size: tuple[int, int]
    """The input's width and height."""
    is_rt_detr: bool = False
    """As the file's metadata says."""

    @property
    def classes(self) -> int:
        """0 where they are not known."""
        return len(self.card.classes or ())

    def named(self, *words: str) -> list[np.ndarray]:
        return [values for name, values in self.outputs.items() if any(word in name.lower() for word in words)]

    def rows(self, width: int, *words: str) -> list[np.ndarray]:
        """The outputs of those names that have so many values for each box."""
        return [values.reshape(-1, width) for values in self.named(*words) if values.shape[-1:] == (width,)]

    def column(self, length: int, *words: str) -> np.ndarray | None:
        """The output of those names that has one value for each box. Of several, only the plainest name counts."""
        fitting = {
            name.lower(): values.ravel()
            for name, values in self.outputs.items()
            if any(word in name.lower() for word in words) and values.size == length and length in values.shape
        }
        if len(fitting) == 1 or not length:
            return next(iter(fitting.values()), None)
        return fitting.get(f"{words[0]}s")

    @cached_property
    def table(self) -> np.ndarray | None:
        """The first output that holds whole boxes: no other has a value for each of its rows."""
        lengths = [values.shape[1] for values in self.outputs.values() if values.ndim in (2, 3)]
        tables = [values[0] for values in self.outputs.values() if values.ndim == 3]
        if not tables or lengths.count(len(tables[0])) > 1 or "logits" in self.outputs:
            return None
        return np.asarray(tables[0])

    @property
    def mask_weights(self) -> int:
        """How many end a row, as the masks' prototypes show."""
        has_prototypes = any(values.ndim == 4 and values.shape[1] == _MASK_WEIGHTS for values in self.outputs.values())
        return _MASK_WEIGHTS if has_prototypes else 0


def _named_outputs(answer: Answer) -> Candidates | None:
    """Boxes, scores and labels. A count, where there is one, says how many of them are real."""
    for numbers in answer.rows(4, "box"):
        scores = answer.column(len(numbers), "score", "conf")
        others = {name: values for name, values in answer.outputs.items() if "score" not in name.lower()}
        labels = replace(answer, outputs=others).column(len(numbers), "label", "class")
        if scores is not None and labels is not None:
            counts = [int(values.item()) for values in answer.named("num_", "_num") if values.size == 1]
            real = slice(counts[0] if counts else None)
            return Candidates(numbers[real], scores[real], labels[real])
    return None


def _is_tensorflows(answer: Answer) -> bool:
    return bool(answer.named(TENSORFLOW_BOXES) and answer.named("detection_classes"))


def _torchvision(answer: Answer) -> Candidates | None:
    return None if _is_tensorflows(answer) else _named_outputs(answer)


def _tensorflow(answer: Answer) -> Candidates | None:
    """Its classes count from 1. A card's count from 0, unless they start with the background."""
    found = _named_outputs(answer) if _is_tensorflows(answer) else None
    if found is None:
        return None
    if len(found.numbers) and not are_shares(found.numbers):  # TensorRT's plugin has these names too
        return found
    names = answer.card.classes
    # COCO's ids have gaps, so they are left for the numbering to read.
    if names and len(names) != _COCO_CLASSES and names[0].strip("_").lower() not in _BACKGROUNDS:
        found = replace(found, labels=found.labels - 1)
    return replace(found, order="yxyx")


def _mmdeploy(answer: Answer) -> Candidates | None:
    for rows in answer.rows(5, "dets", "box"):
        if (labels := answer.column(len(rows), "label")) is not None:
            return Candidates(rows[:, :4], rows[:, 4], labels)
    return None


def _indexed_rows(answer: Answer) -> Candidates | None:
    """The photo's place in the batch, and corners. YOLOv7 then has class and score, and YOLO-NAS score and class."""
    rows = next(iter(answer.outputs.values()))
    if len(answer.outputs) > 1 or rows.shape[1:] != (INDEXED_WIDTH,) or not _are_whole(rows[:, 0]):
        return None
    for labels, scores in (rows[:, 5:].T, rows[:, :4:-1].T):
        if _are_whole(labels) and np.all((scores > 0) & (scores <= 1)):
            return Candidates(rows[:, 1:5], scores, labels)
    return None


def _paddle(answer: Answer) -> Candidates | None:
    """Rows of class, score and corners, and then their count. A row of class -1 is no box."""
    rows, *others = answer.outputs.values()
    if rows.shape[1:] != (6,) or [values.size for values in others] != [1] or not _are_whole(rows[:, 0]):
        return None
    rows = rows[rows[:, 0] >= 0]
    return Candidates(rows[:, 2:], rows[:, 1], rows[:, 0])


def _final_rows(answer: Answer) -> Candidates | None:
    """A box, a score and a class. The raw rows of a model of one or two classes may be as wide."""
    table = answer.table
    if table is None or table.shape[1] not in (6, 6 + _MASK_WEIGHTS) or not _are_whole(labels := table[:, 5]):
        return None
    if labels.any() and (answer.classes == 1 or (len(table) > _MOST_KEPT and np.all(labels == 1))):
        return None  # the one class of a YOLOv5, at a score of 1
    return Candidates(table[:, :4], table[:, 4], labels, "cxcywh" if answer.is_rt_detr else "xyxy")


def _raw_rows(answer: Answer, leading: int) -> np.ndarray | None:
    """A row for each anchor, of so many values and then a score for each class. Weights of masks are dropped."""
    table = answer.table
    if table is None or _final_rows(answer):
        return None
    if not answer.classes:
        rows = table.T if len(table) < table.shape[1] else table
        width = rows.shape[1] - answer.mask_weights
        return rows[:, :width] if width > leading else None
    width = leading + answer.classes
    fitting = (rows[:, :width] for rows in (table.T, table) if rows.shape[1] in (width, width + _MASK_WEIGHTS))
    return next(fitting, None)


def _has_anchors_last(answer: Answer) -> bool:
    return answer.table is not None and len(answer.table) < answer.table.shape[1]


def _class_scores(answer: Answer) -> Candidates | None:
    """Ultralytics' own: centre, size, and a score for each class."""
    rows = _raw_rows(answer, 4)
    if rows is None or (not answer.is_rt_detr and grids.lacks_places(rows, answer.size)):
        return None
    may_be_queries = len(rows) <= _MOST_KEPT and are_shares(rows[:, :4])
    if not (answer.classes or _has_anchors_last(answer) or may_be_queries or rows.shape[1] == 5):
        return None
    return Candidates.of_best(rows[:, :4], rows[:, 4:], "cxcywh", needs_nms=not answer.is_rt_detr)


def _objectness(answer: Answer) -> Candidates | None:
    """YOLOv5's and YOLOX's: centre, size, whether there is an object at all, and a score for each class."""
    rows = _raw_rows(answer, 5)
    if rows is None or answer.is_rt_detr or (not answer.classes and _has_anchors_last(answer)):
        return None
    numbers: np.ndarray | None = rows[:, :4]
    if grids.lacks_places(rows, answer.size):
        numbers = grids.yolox_boxes(rows, answer.size)
    if numbers is None:
        return None
    return Candidates.of_best(numbers, rows[:, 5:] * rows[:, 4:5], "cxcywh", needs_nms=True)


def _pairs(answer: Answer) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Of just two outputs: the one that may be boxes, and the other, with a row for each of them."""
    if len(answer.outputs) != 2:
        return
    for name, other in (list(answer.outputs), list(answer.outputs)[::-1]):
        boxes = answer.outputs[name]
        table = answer.outputs[other]
        is_named_otherwise = "box" in other.lower() or "score" in name.lower()
        if boxes.shape[-1:] == (4,) and table.ndim == 3 and boxes.size == 4 * table.shape[1] and not is_named_otherwise:
            yield boxes.reshape(-1, 4), table[0]


def _table_of_scores(answer: Answer) -> Candidates | None:
    """Corners before NMS. Where a box's scores add up to 1, as in an SSD, the first is the background's."""
    for numbers, scores in () if answer.named("logit", "label") else _pairs(answer):
        is_ordered = (numbers[:, 2:] >= numbers[:, :2]).all(1)
        if scores.min(initial=0) < 0 or scores.max(initial=0) > 1:
            continue
        if not answer.card.boxes and is_ordered.sum() < _ORDERED_SHARE * len(numbers):
            continue
        if scores.shape[1] > 1 and np.allclose(scores.sum(1), 1, atol=0.01):
            is_listed = answer.classes == scores.shape[1]
            scores = np.pad(scores[:, 1:], ((0, 0), (int(is_listed), 0)))
        if answer.classes in (0, scores.shape[1]):
            return Candidates.of_best(numbers, scores, "xyxy", needs_nms=True)
    return None


def _queries(answer: Answer, further: int) -> tuple[np.ndarray, np.ndarray] | None:
    """A transformer's boxes, and its logits if they are so many more than the classes."""
    for numbers, logits in _pairs(answer) if answer.named("logit") and answer.named("box") else ():
        if not answer.classes or logits.shape[1] == answer.classes + further:
            return numbers, logits
    return None


def _detr(answer: Answer) -> Candidates | None:
    """The last logit stands for no object."""
    found = _queries(answer, 1)
    return found and Candidates.of_best(found[0], softmax(found[1], 1)[:, :-1], "cxcywh", needs_nms=False)


def _deformable_detr(answer: Answer) -> Candidates | None:
    found = _queries(answer, 0)
    return found and Candidates.of_best(found[0], expit(found[1]), "cxcywh", needs_nms=False)


LAYOUTS: Mapping[str, Callable[[Answer], Candidates | None]] = {
    "boxes, scores and labels": _torchvision,
    "TensorFlow's detections": _tensorflow,
    "MMDeploy's dets and labels": _mmdeploy,
    "YOLOv7's or YOLO-NAS's rows after NMS": _indexed_rows,
    "PaddleDetection's rows after NMS": _paddle,
    "Ultralytics' rows after NMS": _final_rows,
    "rows of a box and its classes' scores": _class_scores,
    "rows of a box, its objectness and its classes' scores": _objectness,
    "boxes with a table of scores": _table_of_scores,
    "DETR's logits, whose last is no object": _detr,
    "logits with a sigmoid for each class": _deformable_detr,
}
