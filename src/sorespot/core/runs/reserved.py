"""The rows of a pool that any audit has drawn. No later round picks them, and no repair trains on them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sorespot.core.data import Source
from sorespot.core.data.answers import Answers
from sorespot.core.data.entries import entries
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import InputError
from sorespot.core.runs.folder import read_run

DESIGN = "audit-design.json"
FILE = "earlier-audits.csv"


def _runs_answered(places: Iterable[Path], digests: set[str]) -> Iterator[Path]:
    """Answers get copied and renamed, so the rounds that they belong to are known by what those asked."""
    for place in {place.resolve() for place in places}:
        for table in [place / "selection.csv", *place.glob("*/selection.csv")]:
            with suppress(InputError):
                if any((table.parent / name).exists() for name in (DESIGN, FILE)):
                    asked = [table, table.with_name("audit.csv")]
                    if any(entry.digest in digests for file in asked if file.exists() for entry in entries(file)):
                        yield table.parent


def _drawn(folder: Path, pool: Source) -> Iterator[tuple[str, str]]:
    """Ids and digests, from every trace of an audit, since its table may have been edited."""
    for table in (folder / "audit.csv", folder / FILE):
        with suppress(InputError):  # absent, or someone else's table of that name
            yield from ((entry.id, entry.digest) for entry in entries(table))
    if (folder / DESIGN).exists():
        design = read_run(folder, "select").json(DESIGN)
        for row, digest in zip(design["drawn"]["row"], design["digests"]):
            yield pool.ids[min(row, len(pool) - 1)], digest


def reserved_rows(
    pool: Source, answers: Answers, files: Sequence[Any], runs: Sequence[Path], beside: Sequence[Path]
) -> set[int]:
    """Earlier rounds are `runs`, and those that the answers belong to, near their `files` or `beside` other runs."""
    folders = [Path(file).expanduser().parent for file in files if isinstance(file, str | os.PathLike)]
    answered = {row: pool.digest(row) for row in answers.labels}
    rounds = {*runs, *folders, *_runs_answered([*folders, *(run.parent for run in beside)], set(answered.values()))}
    drawn = {pair for folder in rounds for pair in _drawn(folder, pool)}
    if not drawn:
        return set(answers.audit)
    ids, digests = ({pair[side] for pair in drawn} for side in (0, 1))
    named = {row: pool.digest(row) for row, sample in enumerate(pool.ids) if sample in ids}
    rows = {row for row, digest in (named | answered).items() if digest in digests or (pool.ids[row], "") in drawn}
    if moved := digests - {""} - {pool.digest(row) for row in rows}:
        rows |= {row for row in range(len(pool)) if pool.digest(row) in moved}
    return rows | answers.audit


def reserved_bytes(pool: Source, rows: Iterable[int]) -> bytes:
    return csv_bytes(["id", "digest", "label"], ([pool.ids[row], pool.digest(row), ""] for row in sorted(rows)))
