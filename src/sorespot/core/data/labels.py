"""From a column of labels to class positions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.classes import UNLABELLED, Classes
from sorespot.core.data.label_sets import LabelSets
from sorespot.core.data.tables import is_frame
from sorespot.core.errors import InputError, first_few, suggestion


def typed_labels(values: object, count: int, classes: Classes, name: str) -> np.ndarray:
    """Labels from a typed column: an integer is a class's position, and text is its name."""
    if values is None:
        return np.full(count, UNLABELLED)
    if is_frame(values):
        values = _by_heading(values, classes, name)
    if isinstance(classes, LabelSets):
        return classes.typed(values, count, name)
    y = _one_each(values)
    if y.size != count:
        raise InputError(f"{name}: {count} inputs, but labels of shape {y.shape}. Give one for each input.")
    y = y.reshape(-1)
    if y.dtype == object and all(value is None or type(value) in (int, float) for value in y.tolist()):
        y = y.astype(np.float64)
    if y.dtype.kind in "USO":
        texts = [
            "" if value is None else value.decode() if isinstance(value, bytes) else str(value) for value in y.tolist()
        ]
        return named_labels(texts, classes, lambda row: f"{name}, row {row}")
    y = np.nan_to_num(y.astype(np.float64), nan=UNLABELLED)
    if classes.is_open:
        return named_labels([f"{number:.0f}" if number >= 0 else "" for number in y.tolist()], classes, str)
    wrong = np.flatnonzero((y != y.round()) | (y < UNLABELLED) | (y >= len(classes.names)))
    if len(wrong):
        raise InputError(
            f"{name}, row {wrong[0]}: the label {y[wrong[0]]:g} is not the position of a class. "
            f"Number them from 0 to {len(classes.names) - 1}, or give their names."
        )
    return y.astype(np.int64)


def _by_heading(frame: Any, classes: Classes, name: str) -> np.ndarray:
    """A DataFrame with a column for each class, in the model's order."""
    headings = list(map(str, frame.columns))
    if len(headings) == 1:
        return np.asarray(frame)
    values, found = frame.to_numpy(float, na_value=np.nan), list(map(Classes(classes.names).find, headings))
    if set(found) == set(range(len(classes.names))):
        return np.asarray(values[:, np.argsort(np.array(found))])
    if classes.are_named and Classes(headings).are_named:
        raise InputError(
            f"{name}: its labels are headed {first_few(headings, 5)}, and the model's classes are "
            f"{first_few(classes.names, 5)}. Give each class a column of its name."
        )
    return np.asarray(values)


def _one_each(values: object) -> np.ndarray:
    """From one-hot rows, or from a column."""
    y = np.asarray(values)
    if y.ndim == 2 and y.shape[1] == 1:
        return y[:, 0]
    return y.argmax(1) if y.ndim == 2 and y.dtype.kind in "fiub" and np.allclose(y.sum(1), 1) else y


def named_labels(texts: Sequence[str], classes: Classes, where: Callable[[int], str]) -> np.ndarray:
    positions: dict[str, int] = {}
    for row, text in enumerate(texts):
        if text not in positions:
            positions[text] = classes.position(text, where(row))
    return np.array([positions[text] for text in texts], classes.dtype)


def by_name(positions: Any, names: Sequence[str] | None, classes: Classes, source: str) -> Any:
    """Labels that are positions in a data set's own list of `names`, whose order may not be the model's."""
    if not names:
        return positions
    if isinstance(classes, LabelSets):
        return [classes.name(code) for code in classes.typed(positions, len(positions), source, names)]
    numbers = _one_each(positions)
    if numbers.dtype == object and all(value is None or isinstance(value, int) for value in numbers.flat):
        numbers = numbers.astype(np.float64)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iuf":
        return positions
    numbers = np.nan_to_num(numbers, nan=UNLABELLED)
    if (numbers != numbers.round()).any() or numbers.max(initial=0) >= len(names):
        notices.warn(f"{source}: its {len(names)} class names do not cover its labels, which are matched by position.")
        return positions
    numbers = numbers.astype(np.int64)
    found = [classes.find(name) for name in names]
    unknown = [names[number] for number in np.unique(numbers[numbers >= 0]) if found[number] is None]
    # Where a model only numbers its classes, names such as "1" to "10" are not those numbers.
    comparable = classes.are_named or None not in found or set(found) >= set(range(len(classes.names)))
    if comparable and not unknown:
        return [names[number] if number >= 0 else "" for number in numbers.tolist()]
    moved = [name for number, name in enumerate(names) if found[number] not in (None, number)]
    if moved and comparable:
        raise InputError(
            f'{source}: its class "{unknown[0]}" is not one of the model\'s, and positions cannot stand in for names, '
            f'since "{moved[0]}" has another one in the model. Rename it, or drop its rows. '
            f"{suggestion(unknown[0], classes.names)}"
        )
    if moved:
        warn_of_positions(names, source)
    elif classes.are_named and Classes(names).are_named:
        notices.warn(
            f"{source}: {len(unknown)} of its class names ({first_few(unknown, 3)}) are not the model's, so its labels "
            "are matched by position. Check that both list their classes in one order, or give them the same names."
        )
    return numbers


def warn_of_positions(names: Sequence[str], source: str) -> None:
    notices.warn(
        f"{source}: its class names are numbers ({first_few(names, 4)}) that differ from their positions. The model's "
        "classes have no names, so positions are used. To match by name, name the classes in the card."
    )


def label_column(class_lists: Mapping[str, Sequence[str]], classes: Classes, source: str) -> str | None:
    """Which of some `ClassLabel` columns, none of them headed as a label, holds the model's classes."""

    def fit(names: Sequence[str]) -> tuple[int, bool]:
        shared = sum(classes.find(name) is not None for name in names)
        return shared if 2 * shared > min(len(names), len(classes.names)) else 0, len(names) == len(classes.names)

    fits = {column: fit(names) for column, names in class_lists.items()}
    best = [column for column in fits if any(fits[column]) and fits[column] == max(fits.values())]
    if len(best) == 1:
        return best[0]
    if class_lists:
        notices.warn(
            f"{source}: no one column of classes ({', '.join(class_lists)}) is clearly the model's, so it is read "
            'without labels. Rename the right one "label".'
        )
    return None
