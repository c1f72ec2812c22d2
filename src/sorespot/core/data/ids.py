"""Finding the input that a table or a list means, after its name has been through other programs."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal

from sorespot.core.data.entries import Entry
from sorespot.core.data.source import RowNumbers, Source
from sorespot.core.data.values import as_number, folded
from sorespot.core.errors import InputError
from sorespot.core.medium import all_suffixes


def loose_id(sample: str) -> str | Decimal:
    """What is left of an id after a spreadsheet or another system has had it."""
    number = as_number(sample)
    return folded(sample).replace("\\", "/").removeprefix("./") if number is None else number


def without_suffix(name: str) -> str:
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    return stem if suffix.lower() in all_suffixes() else name


def _endings(name: str) -> list[str]:
    parts = name.replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(1, len(parts))]


def _as_in_kaldi(name: str) -> list[str]:
    return [ending.replace("/", "-") for ending in (name, *_endings(name))]


_SHORTENINGS: Sequence[Callable[[str], list[str]]] = (
    lambda name: [name],
    lambda name: [without_suffix(name)],
    _endings,
    lambda name: _endings(without_suffix(name)),
    lambda name: _as_in_kaldi(without_suffix(name)),
)
"""The ways in which other files name an input, the fullest first."""


class Names:
    """Ids, also without their suffix or their first folders."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = ids
        self._indexes: list[dict[str | Decimal, list[int]]] = []

    def rows(self, name: str) -> list[int]:
        key = loose_id(name)
        for place, shortened in enumerate(_SHORTENINGS):
            if place == len(self._indexes):
                self._indexes.append(defaultdict(list))
                for row, sample in enumerate(self._ids):
                    for short in shortened(sample):
                        self._indexes[place][loose_id(short)].append(row)
            if rows := self._indexes[place].get(key):
                return rows
        return []


def has_digest(source: Source, row: int, digest: str) -> bool:
    """Whether a stored digest is this row's, in any format."""
    return digest == source.digest(row) or digest == source.format_1_digest(row)


class RowFinder:
    def __init__(self, pool: Source) -> None:
        self._pool = pool
        self._names = Names(pool.ids)

    def candidates(self, sample: str) -> list[int]:
        if not isinstance(self._pool.ids, RowNumbers):
            return self._names.rows(sample)
        key = loose_id(sample)
        return [int(key)] if isinstance(key, Decimal) and 0 <= key < len(self._pool) and key == int(key) else []

    def row(self, entry: Entry) -> int:
        pool = self._pool
        rows = self.candidates(entry.id)
        if not rows:
            raise InputError(
                f'{entry.where}: the id "{entry.id}" is not in {pool.name}, whose ids look like "{pool.ids[0]}". '
                "Correct it or delete the row. If a spreadsheet rounded it, import that column as text."
            )
        if entry.digest:
            rows = [row for row in rows if has_digest(pool, row, entry.digest.lower())]
            if not rows:
                raise InputError(
                    f'{entry.where}: "{entry.id}" is not the input that was labelled: its digest differs. '
                    "Use the pool that the labels were made for, or delete the row."
                )
        rows = [row for row in rows if pool.ids[row] == entry.id] or rows
        if len(rows) > 1:
            raise InputError(
                f'{entry.where}: the id "{entry.id}" could be "{pool.ids[rows[0]]}" or "{pool.ids[rows[1]]}". '
                "Write it in full. If a spreadsheet changed it, import that column as text, or keep the digest column."
            )
        return rows[0]
