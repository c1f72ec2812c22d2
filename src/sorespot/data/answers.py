"""The labels that a user gave to rows of a pool: tables, and Label Studio's exports."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

from sorespot import notices
from sorespot.data.classes import UNLABELLED, UNSURE, Classes, as_number
from sorespot.data.source import RowNumbers, Source
from sorespot.data.tables import read_table, read_text
from sorespot.errors import InputError

_ID_HEADINGS = ("id", "sample_id")
_LABEL_HEADINGS = ("label", "choice", "labels", "class")


@dataclass(frozen=True)
class Entry:
    where: str
    id: str
    label: str
    digest: str = ""
    settles: bool = False
    audit: bool = False


@dataclass(frozen=True)
class Answers:
    """All by row of the pool."""

    labels: dict[int, int] = field(default_factory=dict)
    conflicts: dict[int, list[str]] = field(default_factory=dict)
    """What each side said, and where."""
    settled: frozenset[int] = frozenset()
    audit: frozenset[int] = frozenset()


def read_answers(files: Any, pool: Source, classes: Classes) -> Answers:
    """`files` is a path or a mapping from id to class, or several. A row marked `settles` outranks the others."""
    said: dict[int, list[tuple[int, Entry]]] = defaultdict(list)
    finder = _Finder(pool)
    for file in several(files):
        given = [(classes.position(entry.label, entry.where), entry) for entry in entries(file)]
        given = [(label, entry) for label, entry in given if label != UNLABELLED]
        if not given and not isinstance(file, Mapping):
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
    return Answers(labels, conflicts, settled, audit)


def several(values: Any) -> Sequence[Any]:
    return values if isinstance(values, list | tuple) else [] if values is None else [values]


def entries(file: Any) -> Iterator[Entry]:
    if isinstance(file, Mapping):
        return (Entry("labels", str(key), str(label)) for key, label in file.items())
    if not isinstance(file, str | os.PathLike):
        raise InputError(f"labels: cannot read a {type(file).__name__}. Give a path, or a dict from id to class.")
    path = Path(file).expanduser()
    return _label_studio(path) if path.suffix.lower() == ".json" else _table(path)


def _table(path: Path) -> Iterator[Entry]:
    table = read_table(path, (*_ID_HEADINGS, "path"))
    ids, labels = table.column("sample_id", "id", "path"), table.column(*_LABEL_HEADINGS)
    if ids is None or labels is None:
        raise InputError(f'{path}: no column is headed "label", only {", ".join(table.columns)}. Add or rename one.')
    blank = [""] * len(ids)
    digests, settles, audit = (table.column(name) or blank for name in ("digest", "settles", "audit"))
    for index, (sample, label) in enumerate(zip(ids, labels)):
        in_audit = _ticked(audit[index]) or path.name == "audit.csv"
        yield Entry(table.where(index), sample, label, digests[index], _ticked(settles[index]), in_audit)


def _ticked(cell: object) -> bool:
    return str(cell).lower() not in ("", "0", "no", "false", "none")


def _label_studio(path: Path) -> Iterator[Entry]:
    text = read_text(path)
    try:
        for number, task in enumerate(json.loads(text), 1):
            data = task.get("data", task)
            if "annotations" in task:
                results = [r for note in task["annotations"] if not note.get("was_cancelled") for r in note["result"]]
                labels = [label for result in results for label in result["value"].get("choices", [])]
            else:
                flat: Any = next((task[key] for key in _LABEL_HEADINGS if task.get(key) is not None), [])
                labels = list(several(flat.get("choices") if isinstance(flat, dict) else flat))
            for label in labels:
                sample = data["sample_id" if "sample_id" in data or "annotation_id" in task else "id"]
                digest, audit = data.get("digest", ""), _ticked(data.get("audit"))
                yield Entry(f"{path}, task {number}", str(sample), str(label), digest, audit=audit)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: not a Label Studio export ({type(error).__name__}: {error}). "
            "Export the project as JSON, JSON-MIN or CSV; each task needs its sample_id."
        ) from error


def _loose(sample: str) -> str | Decimal:
    """What is left of an id after a spreadsheet or another system has had it."""
    number = as_number(sample)
    return (
        normalize("NFC", sample).replace("\\", "/").removeprefix("./").strip().casefold() if number is None else number
    )


class _Finder:
    def __init__(self, pool: Source) -> None:
        self._pool = pool

    @cached_property
    def _loosely(self) -> dict[str | Decimal, list[int]]:
        rows = defaultdict(list)
        for row, sample in enumerate(self._pool.ids):
            rows[_loose(sample)].append(row)
        return rows

    def _candidates(self, sample: str) -> list[int]:
        key = _loose(sample)
        if not isinstance(self._pool.ids, RowNumbers):
            return self._loosely.get(key, [])
        return [int(key)] if isinstance(key, Decimal) and 0 <= key < len(self._pool) and key == int(key) else []

    def row(self, entry: Entry) -> int:
        pool, rows = self._pool, self._candidates(entry.id)
        if not rows:
            raise InputError(
                f'{entry.where}: the id "{entry.id}" is not in {pool.name}, whose ids look like "{pool.ids[0]}". '
                "Correct it or delete the row. If a spreadsheet rounded it, import that column as text."
            )
        if entry.digest:
            rows = [row for row in rows if pool.digest(row) == entry.digest.lower()]
            if not rows:
                raise InputError(
                    f'{entry.where}: "{entry.id}" is not the input that was labelled: its digest differs. '
                    "Use the pool that the labels were made for, or delete the row."
                )
        rows = [row for row in rows if pool.ids[row] == entry.id] or rows
        if len(rows) > 1:
            raise InputError(
                f'{entry.where}: the id "{entry.id}" could be "{pool.ids[rows[0]]}" or "{pool.ids[rows[1]]}". '
                "A spreadsheet may have changed it: import that column as text, or keep the digest column."
            )
        return rows[0]
