"""From a column of labels to class positions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.classes import Classes
from sorespot.core.data.tables import is_frame
from sorespot.core.errors import InputError, first_few


def typed_labels(values: object, count: int, classes: Classes, name: str) -> np.ndarray:
    if values is None:
        return classes.blank(count)
    return classes.typed(_by_heading(values, classes, name) if is_frame(values) else values, count, name)


def _by_heading(frame: Any, classes: Classes, name: str) -> np.ndarray:
    """A DataFrame with a column for each class, in the model's order."""
    headings = list(map(str, frame.columns))
    if len(headings) == 1:
        return np.asarray(frame)
    values = frame.to_numpy(float, na_value=np.nan)
    for named in (classes, classes.whole):
        found = list(map(named.find, headings))
        if set(found) == set(range(len(named.names))):
            return np.asarray(values[:, np.argsort(np.array(found))])
    if classes.are_named and Classes(headings).are_named:
        raise InputError(
            f"{name}: its labels are headed {first_few(headings, 5)}, and the model's classes are "
            f"{first_few(classes.names, 5)}. Give each class a column of its name."
        )
    return np.asarray(values)


def label_column(class_lists: Mapping[str, Sequence[str]], classes: Classes, source: str) -> str | None:
    """Which of some `ClassLabel` columns, none of them headed as a label, holds the model's classes."""

    def fit(names: Sequence[str]) -> tuple[int, bool]:
        shared = sum(classes.whole.find(name) is not None for name in names)
        count = len(classes.whole.names)
        return shared if 2 * shared > min(len(names), count) else 0, len(names) == count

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


def by_name(positions: Any, names: Sequence[str] | None, classes: Classes, source: str) -> Any:
    return classes.by_name(positions, names, source) if names else positions
