"""Inputs that are the rows of an array, in memory or in a file."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core import store
from sorespot.core.data.classes import Classes
from sorespot.core.data.labels import typed_labels
from sorespot.core.data.metadata import Metadata, as_texts, further, heading_of
from sorespot.core.data.numpy_files import DiskArray, further_arrays, holds_tests, read_arrays
from sorespot.core.data.source import NOT_FINITE, Batch, RowNumbers
from sorespot.core.data.stored import FittedArray, StoredSource
from sorespot.core.errors import InputError
from sorespot.core.medium import Medium

__all__ = ["ArraySource", "FittedArray", "metadata_in", "open_arrays"]


class ArraySource(StoredSource):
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
        self.fitted = fitted or isinstance(x, FittedArray)
        self._x = np.asarray(x) if isinstance(x, FittedArray) else x
        self._y = y

    def _load(self, rows: np.ndarray) -> Batch:
        fitted = self.medium.from_array(self._x[rows], self.fitted)
        broken = np.flatnonzero(~np.isfinite(fitted.x.flatten(1).numpy()).all(1))
        return self._without(Batch(rows, fitted.x, fitted.lengths), dict.fromkeys(broken.tolist(), NOT_FINITE))

    def _stored(self, row: int) -> np.ndarray:
        return self._x[row]

    def _read_labels(self, classes: Classes) -> np.ndarray:
        return typed_labels(self._y, len(self), classes, self.name)

    @cached_property
    def fingerprint(self) -> str:
        if self.path:
            return store.file_fingerprint(self.path)
        if self.fitted:
            return store.fingerprint(self._x, self.ids, "fitted")
        return store.fingerprint(self._x, self.ids)


def open_arrays(path: Path, medium: Medium) -> ArraySource:
    x, y, ids = read_arrays(path)
    source = ArraySource(str(path), medium, x, y, ids, path.resolve(), fitted=holds_tests(path))
    source.read_metadata = partial(_metadata_in_file, path.resolve(), len(source))
    return source


def _metadata_in_file(path: Path, count: int) -> Metadata:
    return metadata_in(further_arrays(path, count), count)


def metadata_in(arrays: Mapping[str, Any], count: int) -> Metadata:
    columns = {name: np.asarray(arrays[name], object) for name in further(list(map(str, arrays)), ("x", "y"))}
    return {heading_of(name): as_texts(column.tolist()) for name, column in columns.items() if column.shape == (count,)}


def _ids(ids: object, count: int, name: str) -> RowNumbers | list[str]:
    if ids is None:
        return RowNumbers(count)
    values = np.asarray(ids).reshape(-1).tolist()
    if len(values) != count:
        raise InputError(f"{name}: {count} inputs, but {len(values)} ids. Give one for each input.")
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]
