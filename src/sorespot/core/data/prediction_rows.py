"""Which row of a file of predictions belongs to each input."""

import filecmp
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np

from sorespot.core.data.entries import Entry
from sorespot.core.data.files import is_split
from sorespot.core.data.ids import Names, RowFinder, loose_id, without_suffix
from sorespot.core.data.predictions import Predictions
from sorespot.core.data.source import Source
from sorespot.core.data.values import as_number
from sorespot.core.errors import InputError

Pairs = list[tuple[int, int]]
"""Of an input's row and a prediction's place."""

_PART_WITHIN = 2
"""The last folders of a path, of which one may say which part of a data set it is."""
_FILES_COMPARED = 5
_LARGEST_ID = 10**15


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


def _parts_named(folders: Sequence[str]) -> set[str]:
    """Which parts of a data set these names stand for. Their first letters make one of val and validation."""
    return {name[:3].lower() for name in folders if is_split(name)}


def _holds_other_files(folder: str, names: Mapping[int, str], source: Source) -> bool:
    """Whether that folder is here too, as written or beside the data, and its files of these rows are others."""
    for row, name in islice(names.items(), _FILES_COMPARED):
        if not source.path or not (own := source.file(row)):
            return False
        below = name.replace("\\", "/").removeprefix(f"{folder}/")
        for theirs in (Path(folder, below), source.path.parent / Path(folder).name / below):
            with suppress(OSError, ValueError):
                if not filecmp.cmp(own, theirs, shallow=False):
                    return True
                break
    return False


def is_of_other_data(folder: str, names: Mapping[int, str], source: Source) -> bool:
    """A data set's parts often use the same names for their files. `names` are the file's paths, by row of the data."""
    file = source.file(next(iter(names)))
    own = [source.path.stem, source.path.parent.name] if source.path else []
    ours = _parts_named([*own, *(file.parent.parts[-_PART_WITHIN:] if file else ())])
    theirs = _parts_named(PurePosixPath(folder).parts[-_PART_WITHIN:])
    if theirs and not theirs & ours and (ours or _parts_named(["train"]) & theirs):
        return True
    return _holds_other_files(folder, names, source)


def _under_one_folder(ids: dict[int, str], source: Source, where: str, is_first: bool) -> Pairs:
    """The pairs for ids that were written on another machine: a folder there, followed by an input's whole id."""
    rows = {loose_id(without_suffix(sample)): row for row, sample in enumerate(source.ids)}
    under: dict[str, Pairs] = defaultdict(list)
    for at, name in ids.items():
        for folder, rest in _splits(without_suffix(name)):
            if (row := rows.get(loose_id(rest))) is not None:
                under[folder].append((row, at))
    own = {source.path.stem, source.path.parent.name} if source.path else set()
    folders = [
        folder for folder in under if not is_of_other_data(folder, {row: ids[at] for row, at in under[folder]}, source)
    ]
    folders = [folder for folder in folders if PurePosixPath(folder).name in own] or folders
    if under and not folders and is_first:
        raise InputError(
            f'{where}: its paths are under "{next(iter(under))}", which is other data than {source.name}, though the '
            "files have the same names. Give the predictions for this data. If these are, take the folder off them."
        )
    pairs = [pair for folder in folders for pair in under[folder]]
    if len({row for row, _ in pairs}) < len(pairs):
        raise InputError(
            f'{where}: its paths under "{folders[0]}" and under "{folders[-1]}" could both be those of {source.name}. '
            "Keep one folder's rows, or write the paths as they are here."
        )
    return pairs


def _numbers_among(ids: Sequence[str]) -> set[int]:
    """Of those ids whose last part is a whole number."""
    numbers = (as_number(without_suffix(name.replace("\\", "/").rpartition("/")[2])) for name in ids)
    return {int(number) for number in numbers if number is not None and abs(number) < _LARGEST_ID and number % 1 == 0}


def _refuse_off_by_one(predictions: Predictions, source: Source) -> None:
    """Rows that are numbered from 0 on one side and from 1 on the other all but match, each with its neighbour."""
    ours = _numbers_among(source.ids)
    if len(ours) < len(source) or not (theirs := _numbers_among(predictions.ids)):
        return
    first = min(ours)
    last = max(ours)
    starts_later = min(theirs) == first + 1 and last + 1 in theirs
    ends_earlier = max(theirs) == last - 1 and first - 1 in theirs
    if last - first + 1 == len(ours) and (starts_later or ends_earlier):
        raise InputError(
            f"{predictions.name}: its ids run from {min(theirs)} to {max(theirs)}, and those of {source.name} from "
            f"{first} to {last}, so they seem to be off by one. Number the rows alike in both."
        )


def places_in(predictions: Predictions, source: Source, taken: Collection[int] = ()) -> np.ndarray:
    """For each input, its place in the file, or -1. Places that are `taken` belong to other data."""
    ids = {at: name for at, name in enumerate(predictions.ids) if at not in taken}
    where = predictions.name
    pairs = _by_id(ids, source, where)
    if len(pairs) < len(source):
        found = {at for _, at in pairs}
        pairs += _by_path({at: name for at, name in ids.items() if at not in found}, source)
    places = np.full(len(source), -1)
    for row, at in pairs or _under_one_folder(ids, source, where, is_first=not taken):
        if places[row] >= 0 and not np.array_equal(predictions.scores[places[row]], predictions.scores[at], True):
            raise InputError(f'{where}: "{source.ids[row]}" has two predictions that differ. Keep one.')
        places[row] = at
    if not taken and (places < 0).any():
        _refuse_off_by_one(predictions, source)
    return places
