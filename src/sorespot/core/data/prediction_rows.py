"""Which row of a file of predictions belongs to each input."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

import numpy as np

from sorespot.core.data.entries import Entry
from sorespot.core.data.ids import Names, RowFinder, loose_id, without_suffix
from sorespot.core.data.predictions import Predictions
from sorespot.core.data.source import Source
from sorespot.core.errors import InputError

Pairs = list[tuple[int, int]]
"""Of an input's row and a prediction's place."""


def _by_id(ids: dict[int, str], source: Source, where: str) -> Pairs:
    finder = RowFinder(source)
    return [(finder.row(Entry(where, name, "")), at) for at, name in ids.items() if name and finder.candidates(name)]


def _by_path(ids: dict[int, str], source: Source) -> Pairs:
    """Where the file's paths start in a folder above the data's."""
    if not ids or source.file(0) is None:
        return []
    paths = Names([(source.file(row) or PurePosixPath()).as_posix() for row in range(len(source))])
    return [
        (rows[0], at)
        for at, name in ids.items()
        if "/" in name.replace("\\", "/") and len(rows := paths.rows(name)) == 1
    ]


def _splits(name: str) -> Iterator[tuple[str, str]]:
    parts = name.replace("\\", "/").split("/")
    return (("/".join(parts[:cut]), "/".join(parts[cut:])) for cut in range(len(parts)))


def _under_one_folder(ids: dict[int, str], source: Source, where: str) -> Pairs:
    """Where they were written on another machine: each is one folder there, followed by an input's whole id."""
    rows, under = {loose_id(without_suffix(sample)): row for row, sample in enumerate(source.ids)}, defaultdict(list)
    for at, name in ids.items():
        for folder, rest in _splits(without_suffix(name)):
            if (row := rows.get(loose_id(rest))) is not None:
                under[folder].append((row, at))
    own = {source.path.stem, source.path.parent.name} if source.path else set()
    folders = [folder for folder in under if PurePosixPath(folder).name in own] or list(under)
    if len({row for folder in folders for row, _ in under[folder]}) < sum(len(under[folder]) for folder in folders):
        raise InputError(
            f'{where}: its paths under "{folders[0]}" and under "{folders[-1]}" could both be those of {source.name}. '
            "Keep one folder's rows, or write the paths as they are here."
        )
    return [pair for folder in folders for pair in under[folder]]


def places_in(predictions: Predictions, source: Source, taken: Collection[int] = ()) -> np.ndarray:
    """For each input, its place in the file, or -1. Places that are `taken` belong to other data."""
    ids, where = {at: name for at, name in enumerate(predictions.ids) if at not in taken}, predictions.name
    pairs = _by_id(ids, source, where)
    if len(pairs) < len(source):
        found = {at for _, at in pairs}
        pairs += _by_path({at: name for at, name in ids.items() if at not in found}, source)
    places = np.full(len(source), -1)
    for row, at in pairs or _under_one_folder(ids, source, where):
        if places[row] >= 0 and not np.array_equal(predictions.scores[places[row]], predictions.scores[at], True):
            raise InputError(f'{where}: "{source.ids[row]}" has two predictions that differ. Keep one.')
        places[row] = at
    return places
