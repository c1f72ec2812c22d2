"""Arrays of labels. An input's label is one value, such as its class, or a row of them, such as 0 or 1 for each tag.

A value that is not known is negative, and says why.
"""

import numpy as np

UNLABELLED = -1
OTHER = -2
"""The input is of none of the model's classes."""
UNSURE = -3
"""A person looked, and could not tell."""

Label = int | tuple[int, ...]
"""One input's. A negative number may stand for a whole row."""


def for_all(marks: np.ndarray) -> np.ndarray:
    """For each input, whether all of its values are marked."""
    return np.asarray(marks.all(tuple(range(1, marks.ndim))))


def is_known(y: np.ndarray) -> np.ndarray:
    return for_all(y >= 0)


def is_partly_known(y: np.ndarray) -> np.ndarray:
    return ~is_known(y) & ~for_all(y < 0)


def equal(y: np.ndarray, other: np.ndarray | int) -> np.ndarray:
    return for_all(y == other)


def is_answered(y: np.ndarray) -> np.ndarray:
    """Whether each input's truth is known, even if that is none of the classes."""
    return is_known(y) | equal(y, OTHER)


def label_groups(y: np.ndarray) -> np.ndarray:
    """A number for each input, which those with equal labels share."""
    if y.ndim == 1:
        return y
    # Rows sort far faster as bytes.
    rows = np.ascontiguousarray(y[:, ::-1] - UNSURE + 1, np.uint8).view(f"S{y.shape[1]}")[:, 0]
    return np.unique(rows, return_inverse=True)[1]


def label_at(y: np.ndarray, row: int) -> Label:
    return int(y[row]) if y.ndim == 1 else tuple(y[row].tolist())
