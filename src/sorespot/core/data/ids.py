"""Finding the pool row that an answer is about, after its id has been through other programs."""

from collections import defaultdict
from decimal import Decimal
from functools import cached_property
from unicodedata import normalize

from sorespot.core.data.classes import as_number
from sorespot.core.data.entries import Entry
from sorespot.core.data.source import RowNumbers, Source
from sorespot.core.errors import InputError


def loose_id(sample: str) -> str | Decimal:
    """What is left of an id after a spreadsheet or another system has had it."""
    number = as_number(sample)
    return (
        normalize("NFC", sample).replace("\\", "/").removeprefix("./").strip().casefold() if number is None else number
    )


def has_digest(source: Source, row: int, digest: str) -> bool:
    """Whether a stored digest is this row's, in any format."""
    return digest == source.digest(row) or digest == source.format_1_digest(row)


class RowFinder:
    def __init__(self, pool: Source) -> None:
        self._pool = pool

    @cached_property
    def _loosely(self) -> dict[str | Decimal, list[int]]:
        rows = defaultdict(list)
        for row, sample in enumerate(self._pool.ids):
            rows[loose_id(sample)].append(row)
        return rows

    def _candidates(self, sample: str) -> list[int]:
        key = loose_id(sample)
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
                "A spreadsheet may have changed it: import that column as text, or keep the digest column."
            )
        return rows[0]
