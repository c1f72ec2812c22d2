"""Inputs that are the rows of an array, in memory or in a file."""

from functools import cached_property
from pathlib import Path

import numpy as np

from sorespot import store
from sorespot.data.classes import Classes
from sorespot.data.labels import typed_labels
from sorespot.data.numpy_files import DiskArray, read_arrays
from sorespot.data.source import Batch, RowNumbers, Source
from sorespot.errors import InputError
from sorespot.media import Medium


class FittedArray(np.ndarray):
    """Generated tests. They are as the model takes them, so the card must not resize or invert them again."""


class ArraySource(Source):
    def __init__(
        self,
        name: str,
        medium: Medium,
        x: np.ndarray | DiskArray,
        y: object = None,
        ids: object = None,
        path: Path | None = None,
        fitted: bool = False,
    ) -> None:
        if len(x.shape) < 2 or x.dtype.kind not in "fiub" or 0 in x.shape[1:]:
            raise InputError(f"{name}: x is {x.dtype} of shape {x.shape}. Give numbers, one row for each input.")
        super().__init__(name, medium, _ids(ids, x.shape[0], name), path)
        self._x, self._y, self.fitted = x, y, fitted

    def _load(self, rows: np.ndarray) -> Batch:
        fitted = self.medium.from_array(self._x[rows], self.fitted)
        return Batch(rows, fitted.x, fitted.lengths)

    def _raw(self, row: int) -> object:
        return self._x[row].tobytes()

    def labels(self, classes: Classes) -> np.ndarray:
        return typed_labels(self._y, len(self), classes, self.name)

    @cached_property
    def fingerprint(self) -> str:
        return store.file_fingerprint(self.path) if self.path else store.fingerprint(self._x, self.ids)


def open_arrays(path: Path, medium: Medium) -> ArraySource:
    x, y, ids = read_arrays(path)
    written_by_generate = path.name == "tests.npz" and (path.parent / "tests.csv").exists()
    return ArraySource(str(path), medium, x, y, ids, path.resolve(), fitted=written_by_generate)


def _ids(ids: object, count: int, name: str) -> RowNumbers | list[str]:
    if ids is None:
        return RowNumbers(count)
    values = np.asarray(ids).reshape(-1).tolist()
    if len(values) != count:
        raise InputError(f"{name}: {count} inputs, but {len(values)} ids. Give one for each input.")
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]
