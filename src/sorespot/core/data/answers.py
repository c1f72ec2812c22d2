"""The labels that a user gave to rows of a pool, with their conflicts settled or set aside."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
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
    """What the answers come to. Every key and member is a row of the pool."""

    labels: dict[int, Label] = field(default_factory=dict)
    conflicts: dict[int, list[str]] = field(default_factory=dict)
    """What each side said, and where."""
    settled: frozenset[int] = frozenset()
    audit: frozenset[int] = frozenset()


_Vote = tuple[Label, Entry]


def read_answers(files: Any, pool: Source, classes: Classes, in_part: bool = False) -> Answers:
    """The answers in `files`: a path or a mapping from id to class, or several.

    A row marked `settles` outranks the others. The further columns of the tables join the pool's metadata. Without
    `in_part`, a set of labels of which some are unknown counts as unsure.
    """
    finder = RowFinder(pool)
    for file in several(files):
        _refuse_shuffled(file, pool)
    by_file = [(file, list(entries(file, classes))) for file in several(files)]
    votes = _votes(by_file, finder, classes, in_part)
    labels, conflicts = _decided(votes)
    _warn_of_conflicts(conflicts, pool)
    pool.annotations = _annotations([entry for _, own in by_file for entry in own], finder, pool)
    return Answers(
        labels,
        conflicts,
        settled=frozenset(row for row, own in votes.items() if any(entry.settles for _, entry in own)),
        audit=frozenset(row for row, own in votes.items() if any(entry.audit for _, entry in own)),
    )


def _votes(
    by_file: Sequence[tuple[Any, list[Entry]]], finder: RowFinder, classes: Classes, in_part: bool
) -> dict[int, list[_Vote]]:
    """The answers for each row of the pool, without those that were corrected later."""
    corrected = _corrected([entry for _, own in by_file for entry in own], finder)

    def is_corrected(entry: Entry) -> bool:
        return bool(corrected) and not entry.settles and (finder.row(entry), entry.stamp, entry.label) in corrected

    votes = defaultdict(list)
    for file, own in by_file:
        if not any(entry.label or entry.replaces for entry in own) and isinstance(file, str | os.PathLike):
            notices.warn(f"{file}: holds no answers yet. Fill in its label column, and save it.")
        standing = [entry for entry in own if entry.label and not is_corrected(entry)]
        for label, entry in _labels_of(standing, classes, in_part):
            votes[finder.row(entry)].append((label, entry))
    return votes


def _decided(votes: Mapping[int, list[_Vote]]) -> tuple[dict[int, Label], dict[int, list[str]]]:
    """The label of each row whose votes agree, and the sides of each whose votes conflict."""
    labels = {}
    conflicts = {}
    for row, own in sorted(votes.items()):
        # A vote that settles outranks the others, and any answer outranks "unsure".
        counted = [(label, entry) for label, entry in own if entry.settles] or own
        counted = [(label, entry) for label, entry in counted if label != UNSURE] or counted
        if len({label for label, _ in counted}) == 1:
            labels[row] = counted[0][0]
        else:
            # Each save of a page repeats its earlier answers.
            once = {(entry.stamp or entry.where, entry.label): entry for _, entry in counted}
            conflicts[row] = [f"{entry.label} ({entry.where})" for entry in once.values()]
    return labels, conflicts


def _warn_of_conflicts(conflicts: Mapping[int, list[str]], pool: Source) -> None:
    if conflicts:
        row, sides = next(iter(conflicts.items()))
        disputed = count(len(conflicts), "input")
        notices.warn(f'answers conflict on {disputed}, and are left out. "{pool.ids[row]}" is {" and ".join(sides)}.')


def _corrected(given: Sequence[Entry], finder: RowFinder) -> set[tuple[int, str, str]]:
    """The row, stamp and label of each answer that someone saw on a page, and then changed."""
    return {(finder.row(entry), stamp, label) for entry in given for stamp, label in entry.replaces}


def _labels_of(given: Sequence[Entry], classes: Classes, in_part: bool) -> list[_Vote]:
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


def _annotations(given: Sequence[Entry], finder: RowFinder, pool: Source) -> Metadata:
    """The further columns of the answers' tables, laid over the pool's own."""
    columns: dict[str, list[str]] = {}
    for entry in given:
        if not entry.metadata:
            continue
        try:
            row = finder.row(entry)
        except InputError:  # only a row with an answer must be in the pool
            continue
        for heading, text in entry.metadata.items():
            if not text:
                continue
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
