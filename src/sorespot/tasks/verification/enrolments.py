"""Speakers who are enrolled from several clips."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from sorespot.core import store
from sorespot.core.data.classes import Classes
from sorespot.core.data.metadata import Metadata
from sorespot.core.data.source import Batch, Source
from sorespot.core.medium import Medium


class Enrolments(Source):
    """The clips, and then a row for each group of them. Where one input must stand for a group, its first does."""

    def __init__(self, clips: Source, groups: Mapping[str, Sequence[int]]) -> None:
        super().__init__(clips.name, clips.medium, [*clips.ids, *groups], clips.path)
        self.clips = clips
        self.groups = [np.array(rows) for rows in groups.values()]
        self.fitted = clips.fitted
        self.skipped = clips.skipped
        self.cut = clips.cut
        self._first = np.array([*range(len(clips)), *(rows[0] for rows in self.groups)])
        self.names_given = {row: name for row, at in enumerate(self._first) if (name := clips.names_given.get(at))}

    def members(self, rows: np.ndarray) -> np.ndarray:
        """The clips that these rows are made of."""
        rows = np.unique(rows)
        size = len(self.clips)
        return np.concatenate([rows[rows < size], *(self.groups[row - size] for row in rows[rows >= size])])

    def for_medium(self, medium: Medium) -> Self:
        twin = copy.copy(self)
        twin.clips = clips = self.clips.for_medium(medium)
        twin.medium = clips.medium
        twin.skipped = clips.skipped
        twin.cut = clips.cut
        return twin

    def _load(self, rows: np.ndarray) -> Batch:
        batch = self.clips.read(np.unique(self._first[rows]))
        rows = rows[np.isin(self._first[rows], batch.rows)]
        return replace(batch.only(np.searchsorted(batch.rows, self._first[rows])), rows=rows)

    def _raw(self, row: int) -> object:
        if row < len(self.clips):
            return self.clips._raw(row)
        return [self.clips.digest(clip) for clip in self.members(np.array([row])).tolist()]

    def file(self, row: int) -> Path | None:
        return self.clips.file(int(self._first[row]))

    def labels(self, classes: Classes) -> np.ndarray:
        return np.asarray(self.clips.labels(classes)[self._first])

    @cached_property
    def _metadata(self) -> Metadata:
        return {heading: [cells[row] for row in self._first] for heading, cells in self.clips.metadata().items()}

    @cached_property
    def fingerprint(self) -> str | None:
        return self.clips.fingerprint and store.fingerprint(self.clips.fingerprint, *self.groups)
