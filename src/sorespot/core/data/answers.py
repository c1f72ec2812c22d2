"""The labels that a user gave to rows of a pool, with their conflicts settled or set aside."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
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
from sorespot.core.errors import InputError, count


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
    read = [(file, list(entries(file, classes))) for file in several(files)]
    corrected = _corrected([entry for _, own in read for entry in own], finder)

    def is_corrected(entry: Entry) -> bool:
        return bool(corrected) and not entry.settles and (finder.row(entry), entry.stamp, entry.label) in corrected

    for file, own in read:
        for entry in (entry for entry in own if entry.metadata):
            with suppress(InputError):  # only a row with an answer must be in the pool
                described.append((finder.row(entry), entry))
        if not any(entry.label or entry.replaces for entry in own) and isinstance(file, str | os.PathLike):
            notices.warn(f"{file}: holds no answers yet. Fill in its label column, and save it.")
        standing = [entry for entry in own if entry.label and not is_corrected(entry)]
        for label, entry in _labels_of(standing, classes, in_part):
            said[finder.row(entry)].append((label, entry))
    labels = {}
    conflicts = {}
    for row, votes in sorted(said.items()):
        counted = [vote for vote in votes if vote[1].settles] or votes
        counted = [vote for vote in counted if vote[0] != UNSURE] or counted
        if len({label for label, _ in counted}) == 1:
            labels[row] = counted[0][0]
        else:
            once = {(entry.stamp or entry.where, entry.label): entry for _, entry in counted}  # saves repeat answers
            conflicts[row] = [f"{entry.label} ({entry.where})" for entry in once.values()]
    if conflicts:
        row, sides = next(iter(conflicts.items()))
        disputed = count(len(conflicts), "input")
        notices.warn(f'answers conflict on {disputed}, and are left out. "{pool.ids[row]}" is {" and ".join(sides)}.')
    settled = frozenset(row for row, votes in said.items() if any(entry.settles for _, entry in votes))
    audit = frozenset(row for row, votes in said.items() if any(entry.audit for _, entry in votes))
    pool.annotations = _annotations(described, pool)
    return Answers(labels, conflicts, settled, audit)


def _corrected(given: Sequence[Entry], finder: RowFinder) -> set[tuple[int, str, str]]:
    """The row, stamp and label of each answer that someone saw on a page, and then changed."""
    return {(finder.row(entry), stamp, label) for entry in given for stamp, label in entry.replaces}


def _labels_of(given: Sequence[Entry], classes: Classes, in_part: bool) -> list[tuple[Label, Entry]]:
    read = [(classes.read(entry.label, entry.where), entry) for entry in given]
    read = [(label, entry) for label, entry in read if label != UNLABELLED]
    if not in_part and (partial := is_partly_known(classes.array([label for label, _ in read]))).any():
        notices.warn(f"{partial.sum():,} answers leave some labels unknown, and count as _unsure here.")
        return [(UNSURE if lacks else label, entry) for lacks, (label, entry) in zip(partial, read)]
    return read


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
