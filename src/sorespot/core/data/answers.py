"""The labels that a user gave to rows of a pool, with their conflicts settled or set aside."""

import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.classes import Classes
from sorespot.core.data.entries import Entry, entries, several
from sorespot.core.data.ids import RowFinder
from sorespot.core.data.label_arrays import UNLABELLED, UNSURE, Label, is_partly_known
from sorespot.core.data.metadata import Metadata
from sorespot.core.data.source import RowNumbers, Source
from sorespot.core.errors import InputError


@dataclass(frozen=True)
class Answers:
    """All by row of the pool."""

    labels: dict[int, Label] = field(default_factory=dict)
    conflicts: dict[int, list[str]] = field(default_factory=dict)
    """What each side said, and where."""
    settled: frozenset[int] = frozenset()
    audit: frozenset[int] = frozenset()


def read_answers(files: Any, pool: Source, classes: Classes, in_part: bool = False) -> Answers:
    """`files` is a path or a mapping from id to class, or several. A row marked `settles` outranks the others.

    The further columns of the tables join the pool's metadata. Without `in_part`, a set of labels of which some
    are unknown counts as unsure.
    """
    said: dict[int, list[tuple[Label, Entry]]] = defaultdict(list)
    described: list[tuple[int, Entry]] = []
    finder = RowFinder(pool)
    for file in several(files):
        _refuse_shuffled(file, pool)
        given = [(classes.read(entry.label, entry.where), entry) for entry in entries(file, classes)]
        for entry in (entry for _, entry in given if entry.metadata):
            with suppress(InputError):  # only a row with an answer must be in the pool
                described.append((finder.row(entry), entry))
        given = [(label, entry) for label, entry in given if label != UNLABELLED]
        if not in_part and (partial := is_partly_known(classes.array([label for label, _ in given]))).any():
            notices.warn(f"{partial.sum():,} answers leave some labels unknown, and count as _unsure here.")
            given = [(UNSURE if lacks else label, entry) for lacks, (label, entry) in zip(partial, given)]
        if not given and isinstance(file, str | os.PathLike):
            notices.warn(f"{file}: holds no answers yet. Fill in its label column, and save it.")
        for label, entry in given:
            said[finder.row(entry)].append((label, entry))
    labels, conflicts = {}, {}
    for row, votes in sorted(said.items()):
        counted = [vote for vote in votes if vote[1].settles] or votes
        counted = [vote for vote in counted if vote[0] != UNSURE] or counted
        if len({label for label, _ in counted}) == 1:
            labels[row] = counted[0][0]
        else:
            conflicts[row] = [f"{entry.label} ({entry.where})" for _, entry in counted]
    if conflicts:
        row, sides = next(iter(conflicts.items()))
        notices.warn(f'{len(conflicts)} answers conflict and are left out. "{pool.ids[row]}" is {" and ".join(sides)}.')
    settled = frozenset(row for row, votes in said.items() if any(entry.settles for _, entry in votes))
    audit = frozenset(row for row, votes in said.items() if any(entry.audit for _, entry in votes))
    pool.annotations = _annotations(described, pool)
    return Answers(labels, conflicts, settled, audit)


def _refuse_shuffled(labels: Any, pool: Source) -> None:
    """The index of a shuffled Series numbers the rows as they were, and an array no longer knows that order."""
    if not (hasattr(labels, "iloc") and labels.ndim == 1 and isinstance(pool.ids, RowNumbers)):
        return
    if len(labels) == len(pool) and labels.index.dtype.kind in "iu" and labels.index.tolist() != [*range(len(pool))]:
        raise InputError(
            f"labels: their index is not in the order of {pool.name}, so they could go by index or by position. "
            "Give labels.sort_index() for the first, or labels.reset_index(drop=True) for the second."
        )


def _annotations(described: list[tuple[int, Entry]], pool: Source) -> Metadata:
    """The further columns of the answers' tables, laid over the pool's own."""
    columns: dict[str, list[str]] = {}
    for row, entry in described:
        for heading, text in (fact for fact in entry.metadata.items() if fact[1]):
            if heading not in columns:
                columns[heading] = list(pool.metadata().get(heading) or [""] * len(pool))
            columns[heading][row] = text
    return columns


def with_answers(y: np.ndarray, answers: Mapping[int, Label]) -> np.ndarray:
    """A copy of the labels, in which the answers win."""
    y = y.copy()
    for row, label in answers.items():
        y[row] = label
    return y
