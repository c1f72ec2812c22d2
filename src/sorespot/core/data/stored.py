"""Sources whose inputs each exist as a file, as a file's bytes or as an array."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from sorespot.core.data.classes import Classes
from sorespot.core.data.label_arrays import UNLABELLED
from sorespot.core.data.source import Source
from sorespot.core.errors import InputError, UnreadableError

Stored = Path | bytes | np.ndarray
_LOOKED_AT = 16


class FittedArray(np.ndarray):
    """Generated tests. They are as the model takes them, so the card must not resize or invert them again."""

    def __array_function__(self, function, types, args, kwargs):  # type: ignore[no-untyped-def]
        result = super().__array_function__(function, types, args, kwargs)
        joins_tests = function in (np.concatenate, np.stack, np.vstack) and bool(args) and are_fitted(args[0])
        return result.view(FittedArray) if joins_tests else result


def are_fitted(rows: object) -> bool:
    if isinstance(rows, list | tuple):
        return bool(rows) and all(isinstance(row, FittedArray) for row in rows)
    return isinstance(rows, FittedArray)


class StoredSource(Source):
    @abstractmethod
    def _stored(self, row: int) -> Stored: ...

    @abstractmethod
    def _read_labels(self, classes: Classes) -> np.ndarray: ...

    def labels(self, classes: Classes) -> np.ndarray:
        y = self._read_labels(classes)
        if (y == UNLABELLED).all() and classes.shape:
            found = classes.in_columns(self._metadata, self.name, lambda row: f'{self.name}, at "{self.ids[row]}"')
            y, self.label_headings = found or (y, ())
        return y

    def _raw(self, row: int) -> object:
        try:
            value = self._stored(row)
            return (
                value.read_bytes()
                if isinstance(value, Path)
                else value
                if isinstance(value, bytes)
                else value.tobytes()
            )
        except (OSError, UnreadableError):
            return b""

    def suit_medium(self) -> None:
        """Done once and ahead, so that batches, workers and the cache change neither the inputs nor the warnings."""
        if not self.fitted:
            self.medium = self.medium.suited_to(self._examples(), self.name)

    def _within_reach(self) -> int:
        """How many of the first rows can be read in any order at little cost."""
        return len(self)

    def _examples(self) -> Iterator[Stored]:
        for row in np.unique(np.linspace(0, self._within_reach() - 1, _LOOKED_AT, dtype=int)).tolist():
            with suppress(InputError):  # reading proper will name it
                if not are_fitted(value := self._stored(row)):
                    yield value
