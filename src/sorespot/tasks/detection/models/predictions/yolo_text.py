"""Predictions as Ultralytics saves them: a class, a box or a polygon, any keypoints, a score and a tracker's id."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sorespot.core import notices
from sorespot.core.errors import InputError
from sorespot.tasks.detection.boxes import Boxes, as_xywh
from sorespot.tasks.detection.data.layouts import box_around, possible_layouts
from sorespot.tasks.detection.data.yolo import KEYPOINT_REACH, is_box_with_points, lines_of
from sorespot.tasks.detection.models.predictions.stored import Stored, have_scores

_BOX = 4
_FEWEST_OF_A_POLYGON = 6
_PERCENT = 100
_USUAL_SHARE = 0.8  # of the lines of a pose model, whose keypoints lie in their box
_TELLING_SHARE = 0.2  # of them, which could not be a polygon
_ROUNDING = 1e-3
Values = list[float]


def _without_track_ids(lines: Sequence[Values], folder: Path) -> list[Values]:
    """An id is a whole number from 1, at the end. A box that is not tracked yet has none."""
    ids = [line[-1] if len(line) > _BOX and line[-1] >= 1 and line[-1].is_integer() else 0 for line in lines]
    highest = max(ids, default=0)
    if highest <= 1:
        is_one_track = all(ids) and all(len(line) == _BOX + 2 for line in lines)
        return [line[:-1] if is_one_track else line for line in lines]
    if highest <= _PERCENT and all(len(line) == _BOX + 1 for line in lines):
        raise InputError(
            f"{folder}: the last number of its lines could be a tracker's id, or a score in percent. "
            "With Ultralytics, set save_conf=True; or divide percent by 100."
        )
    return [line[:-1] if track else line for line, track in zip(lines, ids)]


def _with_scores_last(lines: list[Values], folder: Path) -> list[Values]:
    """Other tools write the score before the box. Read as a centre, it puts the boxes over their photos' edges."""
    if {len(line) for line in lines} != {_BOX + 1}:
        return lines
    table = np.array(lines)
    numbers = {"last": table[:, :-1], "first": table[:, 1:]}
    readings = {place: Boxes.of(0, 0, as_xywh(boxes, "cxcywh")) for place, boxes in numbers.items()}
    if "last" in possible_layouts(readings, np.ones((1, 2))):
        return lines
    notices.warn(f"{folder}: its lines are read as class, score and box, which keeps the boxes inside their photos.")
    return [[*box, score] for score, *box in lines]


def _are_turned_boxes(table: np.ndarray) -> bool:
    """Whether each line is the four corners of a parallelogram."""
    if table.shape[1] not in (8, 9):
        return False
    return bool(np.allclose(table[:, 0:2] + table[:, 4:6], table[:, 2:4] + table[:, 6:8], atol=_ROUNDING))


def _points_lie_in_boxes(boxes: np.ndarray, points: np.ndarray) -> bool:
    """A keypoint that is not seen is written as 0."""
    is_inside = (np.abs(points - boxes[:, None, :2]) <= KEYPOINT_REACH * boxes[:, None, 2:]).all(2)
    return bool((is_inside | (points == 0).all(2)).all(1).mean() >= _USUAL_SHARE)


def _keypoint_values(lines: Sequence[Values], folder: Path) -> int:
    """How many numbers lie between the box and the score, if these are a pose model's lines."""
    if len({len(line) for line in lines}) != 1 or _are_turned_boxes(table := np.array(lines)):
        return 0
    further = table.shape[1] - _BOX
    fitting = {}
    for size, each in ((size, each) for size in (further, further - 1) for each in (3, 2)):
        if size > 0 and size % each == 0:
            points = table[:, _BOX : _BOX + size].reshape(len(table), -1, each)[:, :, :2]
            if _points_lie_in_boxes(table[:, :_BOX], points):
                fitting[size] = np.hstack([table[:, :_BOX], points.reshape(len(table), -1)])
    telling = [size for size, one in fitting.items() if np.mean(list(map(is_box_with_points, one))) >= _TELLING_SHARE]
    if fitting and len(telling) != 1:
        raise InputError(
            f"{folder}: its lines could be polygons, or boxes with keypoints. Save only the class, box and score."
        )
    return telling[0] if telling else 0


def _box_and_score(line: Values, keypoint_values: int, where: str) -> tuple[Values, float | None]:
    """Its centre and size. A polygon stands for the box around it."""
    line = line[:_BOX] + line[_BOX + keypoint_values :]
    if len(line) < _BOX:
        raise InputError(f"{where}: needs a class, a box and a score.")
    outline, score = (line[:-1], line[-1]) if len(line) % 2 else (line, None)
    if len(outline) < _FEWEST_OF_A_POLYGON:
        return outline, score
    left, top, width, height = box_around(outline)
    return [left + width / 2, top + height / 2, width, height], score


def read_text_files(folder: Path, files: Sequence[str]) -> Stored:
    found = [(place, where, values) for place, name in enumerate(files) for where, values in lines_of(folder / name)]
    lines = _without_track_ids([values[1:] for _, _, values in found], folder)
    lines = _with_scores_last(lines, folder)
    keypoint_values = _keypoint_values(lines, folder)
    read = [_box_and_score(line, keypoint_values, where) for line, (_, where, _) in zip(lines, found)]
    scores = [score for _, score in read]
    has_scores = have_scores(scores, folder)
    photo = [place for place, _, _ in found]
    labels = [values[0] for _, _, values in found]
    return Stored(
        Boxes.of(photo, labels, [box for box, _ in read], scores if has_scores else 1),
        [("", name[: -len(".txt")].removeprefix("labels/")) for name in files],
        layouts=("cxcywh",),
        are_shares=True,
        numbers_are_positions=True,
        has_scores=has_scores,
    )
