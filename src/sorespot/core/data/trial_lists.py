"""Reading a list of trials: VoxCeleb's `1 a.wav b.wav`, Kaldi's `a b target`, or either without its answers."""

import csv
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.classes import UNLABELLED
from sorespot.core.data.ids import loose_id
from sorespot.core.data.source import RowNumbers, Source
from sorespot.core.data.tables import read_text
from sorespot.core.data.trials import Trials
from sorespot.core.errors import InputError

MOST_TRIALS = 10_000_000
_ANSWERS = dict.fromkeys(["1", "1.0", "target", "tgt", "same", "true"], 1)
_ANSWERS |= dict.fromkeys(["0", "0.0", "nontarget", "non-target", "imp", "different", "false"], 0)
_TITLE_WITHIN = 20
_AMBIGUOUS = -1


class _Clips:
    """By id; by path, from the list's folder or from the data's; or by id without its suffix, as in Kaldi."""

    def __init__(self, clips: Source, folder: Path) -> None:
        self._clips, self._folder = clips, folder
        self._known: dict[str, int | None] = {name: row for row, name in enumerate(clips.ids)}

    @cached_property
    def _loosely(self) -> dict[object, int]:
        rows: dict[object, int] = {}
        for row, name in enumerate(self._clips.ids):
            keys = {loose_id(name), loose_id(re.sub(r"\.\w+$", "", name))}
            if file := self._clips.file(row):
                keys.add(loose_id(os.path.normpath(file)))
            rows |= {key: _AMBIGUOUS if key in rows else row for key in keys}
        return rows

    def row(self, name: str) -> int | None:
        if name not in self._known:
            path = self._clips.path or self._folder
            folders = path if path.is_dir() else path.parent, self._folder
            spellings = [name, *(os.path.normpath(folder / name.replace("\\", "/")) for folder in folders)]
            rows = (self._loosely.get(loose_id(spelling), _AMBIGUOUS) for spelling in spellings)
            self._known[name] = next((row for row in rows if row != _AMBIGUOUS), None)
        return self._known[name]


def _splittings(line: str) -> Iterator[list[str]]:
    """The usual one first. Names may hold spaces, and a spreadsheet saves the list with its own separator."""
    yield (words := line.split())
    for separator in "\t,;| ":
        yield [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator)) if cell.strip()]
    for start, end in ((1, len(words)), (0, len(words) - 1), (0, len(words))) if len(words) < 30 else ():
        for middle in range(start + 1, end):
            yield [*words[:start], " ".join(words[start:middle]), " ".join(words[middle:end]), *words[end:]]


def _trial(cells: list[str], clips: _Clips, answer_at: int) -> tuple[int, int, int] | None:
    answer: int | None = UNLABELLED
    if len(cells) == 3:
        answer, cells = _ANSWERS.get(cells[answer_at].lower()), cells[:2] if answer_at else cells[1:]
    if len(cells) != 2 or answer is None:
        return None
    first, second = clips.row(cells[0]), clips.row(cells[1])
    return None if first is None or second is None else (first, second, answer)


def _complaint(line: str, clips: _Clips, source: Source) -> str:
    cells = next((cells for cells in _splittings(line) if len(cells) in (2, 3)), [])
    names = [cell for cell in cells if cell.lower() not in _ANSWERS]
    if len(names) == 2 and (unknown := [name for name in names if clips.row(name) is None]):
        return f'"{unknown[0]}" is not in {source.name}, whose ids look like "{source.ids[0]}". Correct it.'
    return (
        'not a trial. Write each as "1 a.wav b.wav", as "a b target", or as "a b", with the answer always on one side.'
    )


def _parsed(lines: list[str], clips: _Clips, answer_at: int) -> tuple[list[int], int | None]:
    """The trials' numbers in a row, and the place of the first line that is none."""
    found: list[int] = []
    for place, line in enumerate(lines):
        trial = _trial(line.split(), clips, answer_at)
        if not trial and not line.lstrip().startswith(("# ", "```")) and line.strip(" \t,;|"):
            trial = next(filter(None, (_trial(cells[:3], clips, answer_at) for cells in _splittings(line))), None)
            words = re.split(r"[\s,;|]+", line.strip())
            has_answer = len(words) <= 3 and any(word.lower() in _ANSWERS for word in words)
            seems_one = has_answer or any(clips.row(word.strip('"')) is not None for word in words)
            if not trial and (found or place >= _TITLE_WITHIN or seems_one):
                return found, place
        found += trial or ()
    return found, None


def read_trials(trials: Any, clips: Source) -> Trials:
    """`trials` is a path, or the lines' cells."""
    if isinstance(trials, str | os.PathLike):
        where, folder = str(trials), Path(trials).expanduser().resolve().parent
        lines = read_text(Path(trials).expanduser()).splitlines()
    elif isinstance(trials, Iterable):
        where, folder = "trials", Path.cwd()
        lines = [cells if isinstance(cells, str) else "\t".join(map(str, cells)) for cells in trials]
    else:
        raise InputError(f"trials: cannot read a {type(trials).__name__}. Give a path, or a list of (answer, a, b).")
    if len(lines) > MOST_TRIALS:
        raise InputError(f"{where}: over the limit of {MOST_TRIALS:,} trials. Split it, or take a sample.")
    finder = _Clips(clips, folder)
    found, stop = _parsed(lines, finder, 0)
    if stop is not None or not found:
        other, other_stop = _parsed(lines, finder, 2)
        if other_stop is not None or not other:
            place = max(stop or 0, other_stop or 0)
            cause = _complaint(lines[place], finder, clips) if lines else "holds no trials."
            raise InputError(f"{where}, line {place + 1}: {cause}")
        found = other
    return _without_repeats(np.array(found).reshape(-1, 3), clips, where)


def _without_repeats(table: np.ndarray, clips: Source, where: str) -> Trials:
    _, first, kind = np.unique(table[:, :2] @ [len(clips), 1], return_index=True, return_inverse=True)
    for a, b, _ in table[table[:, 2] != table[first[kind], 2]][:1].tolist():
        raise InputError(f'{where}: "{clips.ids[a]} {clips.ids[b]}" is listed with two answers. Keep one.')
    if repeats := len(table) - len(first):
        notices.warn(f"{where}: {repeats:,} trials are listed again, and count once.")
    table = table[np.sort(first)]
    return Trials(clips, table[:, :2], table[:, 2] if (table[:, 2] >= 0).any() else _told_by_speakers(clips, table))


def _told_by_speakers(clips: Source, table: np.ndarray) -> np.ndarray:
    """A list without answers gets them from the speakers, unless those seem to be folders such as "test"."""
    answers = Trials(clips, table[:, :2], ids=RowNumbers(len(table))).labels()
    return answers if {0, 1} <= set(np.unique(answers).tolist()) else table[:, 2]
