"""Trials that a run saved with both their halves: a suite, its tests.npz, or a labelled.csv."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch

from sorespot.core import store
from sorespot.core.data.arrays import ArraySource
from sorespot.core.data.classes import Classes
from sorespot.core.data.files import FileSource
from sorespot.core.data.label_arrays import UNLABELLED
from sorespot.core.data.source import Batch, RowNumbers, Source
from sorespot.core.data.values import as_number
from sorespot.tasks.verification.trials import AGAINST_PATH, AGAINST_X, DECISIONS, Trials


class _Halves(Source):
    """The tested inputs, and then those that they are held against."""

    def __init__(self, tested: Source, against: Source) -> None:
        ids = [*tested.ids, *(f"{name} (its other half)" for name in tested.ids)]
        super().__init__(tested.name, tested.medium, ids, tested.path)
        self._parts = (tested, against)
        self.fitted = tested.fitted

    def _load(self, rows: np.ndarray) -> Batch:
        size = len(self) // 2
        batches = []
        for start, part in zip((0, size), self._parts):
            part.medium = self.medium
            batch = part.read(rows[(start <= rows) & (rows < start + size)] - start)
            self.skipped |= {row + start: reason for row, reason in part.skipped.items()}
            batches.append((batch.rows + start, batch.x, batch.lengths))
        found, x, lengths = zip(*batches)
        return Batch(np.concatenate(found), torch.cat(x), np.concatenate(lengths))

    def _raw(self, row: int) -> object:
        part, row = divmod(row, len(self) // 2)
        return self._parts[part]._raw(row)

    def labels(self, classes: Classes) -> np.ndarray:
        return np.full(len(self), UNLABELLED)

    @cached_property
    def fingerprint(self) -> str:
        return store.fingerprint([part.fingerprint for part in self._parts], "halves")


def _against(data: Any, tested: Source) -> Source | None:
    path = tested.path
    medium = tested.medium
    if isinstance(tested, FileSource) and path and (files := tested.metadata().get(AGAINST_PATH)):
        return FileSource(path, medium, RowNumbers(len(files)), files, tested.labels, tested.fitted)
    if path and path.suffix.lower() == ".npz":
        with np.load(path) as arrays:
            data = {AGAINST_X: arrays[AGAINST_X]} if AGAINST_X in arrays else None
    if isinstance(data, Mapping) and AGAINST_X in data:
        return ArraySource(tested.name, medium, np.asarray(data[AGAINST_X]), fitted=tested.fitted)
    return None


def saved_trials(data: Any, tested: Source) -> Trials | None:
    """`tested` is `data`, opened as single inputs."""
    if (against := _against(data, tested)) is None:
        return None
    rows = np.arange(len(tested))
    return Trials(_Halves(tested, against), np.stack([rows + len(rows), rows], 1), tested.labels(DECISIONS), tested.ids)


def saved_threshold(trials: Trials) -> float | None:
    """The one under which they were saved. Tests that are made to fail say nothing of where it should be."""
    tested = trials.clips._parts[0] if isinstance(trials.clips, _Halves) else None
    texts = tested.metadata().get("threshold") if tested else None
    number = as_number(texts[0]) if texts else None
    return None if number is None else float(number)
