"""Outputs with a row for each cell of a network's grids, whose boxes are still relative to their cells."""

import numpy as np

_PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64))
_STRIDES = (*_PYRAMIDS, (8,), (16,), (32,))
_BOX_AND_OBJECTNESS = 5
_LARGEST_OFFSET = 20  # in cells, or as the logarithm of a size
_LEAST_RISE = 0.25
"""From the left cells to the right ones, real centres rise by half the width: by 0.5 even as shares."""


def _cells(count: int, size: tuple[int, int], choices: tuple[tuple[int, ...], ...]) -> np.ndarray | None:
    """(count, 3): each cell's column, row and stride, for the strides that give so many."""
    for strides in choices:
        shapes = [(-(-size[1] // stride), -(-size[0] // stride)) for stride in strides]
        if sum(down * across for down, across in shapes) == count:
            places = [np.indices(shape).reshape(2, -1)[::-1].T for shape in shapes]
            return np.column_stack([np.vstack(places), np.repeat(strides, list(map(len, places)))])
    return None


def lacks_places(rows: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether there is a row for each cell, and its first numbers do not say where in the input that is."""
    if np.abs(rows[:, :4]).max(initial=0) > _LARGEST_OFFSET or (cells := _cells(len(rows), size, _STRIDES)) is None:
        return False
    is_right = cells[:, 0] * cells[:, 2] >= size[0] / 2
    return bool(is_right.any() and rows[is_right, 0].mean() - rows[~is_right, 0].mean() < _LEAST_RISE)


def yolox_boxes(rows: np.ndarray, size: tuple[int, int]) -> np.ndarray | None:
    """Centres and sizes in pixels. None unless the rows are YOLOX's: four offsets, and then only scores."""
    cells = _cells(len(rows), size, _PYRAMIDS)
    if cells is None or rows[:, 4:].min() < 0 or rows[:, 4:].max() > 1:
        return None
    return np.asarray(np.hstack([rows[:, :2] + cells[:, :2], np.exp(rows[:, 2:4])]) * cells[:, 2:])


def are_yolox_rows(rows: np.ndarray, size: tuple[int, int]) -> bool:
    return rows.shape[1] > _BOX_AND_OBJECTNESS and lacks_places(rows, size) and yolox_boxes(rows, size) is not None
