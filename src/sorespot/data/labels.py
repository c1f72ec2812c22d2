"""From a column of labels to class positions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sorespot.data.classes import UNLABELLED, Classes
from sorespot.errors import InputError


def typed_labels(values: object, count: int, classes: Classes, name: str) -> np.ndarray:
    """Labels from a typed column: an integer is a class's position, and text is its name."""
    if values is None:
        return np.full(count, UNLABELLED)
    y = np.asarray(values)
    if y.ndim == 2 and y.shape[1] > 1 and y.dtype.kind in "fiub" and np.allclose(y.sum(1), 1):
        y = y.argmax(1)
    if y.size != count:
        raise InputError(f"{name}: {count} inputs, but labels of shape {y.shape}. Give one for each input.")
    y = y.reshape(-1)
    if y.dtype.kind in "USO":
        texts = [
            "" if value is None else value.decode() if isinstance(value, bytes) else str(value) for value in y.tolist()
        ]
        return named_labels(texts, classes, lambda row: f"{name}, row {row}")
    y = np.nan_to_num(y.astype(np.float64), nan=UNLABELLED)
    wrong = np.flatnonzero((y != y.round()) | (y < UNLABELLED) | (y >= len(classes.names)))
    if len(wrong):
        raise InputError(
            f"{name}, row {wrong[0]}: the label {y[wrong[0]]:g} is not the position of a class. "
            f"Number them from 0 to {len(classes.names) - 1}, or give their names."
        )
    return y.astype(np.int64)


def named_labels(texts: Sequence[str], classes: Classes, where: Callable[[int], str]) -> np.ndarray:
    positions: dict[str, int] = {}
    for row, text in enumerate(texts):
        if text not in positions:
            positions[text] = classes.position(text, where(row))
    return np.array([positions[text] for text in texts], np.int64)


def by_name(positions: Any, names: list[str] | None, classes: Classes) -> Any:
    """A Hugging Face label is a position in the data set's own class list, whose order may differ."""
    if not names or any(classes.find(name) is None for name in names):
        return positions
    return [names[int(position)] if position is not None and position >= 0 else "" for position in positions]
