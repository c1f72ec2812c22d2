"""Reading a list of trials, in the forms of VoxCeleb, Kaldi, NIST and LFW, or as a spreadsheet or pandas saves them."""

import csv
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sorespot.core import notices
from sorespot.core.data.ids import without_suffix
from sorespot.core.data.label_arrays import UNLABELLED
from sorespot.core.data.source import RowNumbers, Source
from sorespot.core.data.tables import is_frame, read_text
from sorespot.core.data.values import as_mark
from sorespot.core.errors import InputError, count, first_few
from sorespot.tasks.verification.trial_names import TrialNames
from sorespot.tasks.verification.trials import Trials

MOST_TRIALS = 10_000_000
_MINUS_ONE = -2  # stands for an answer of "-1" until the whole list is read, since -1 itself means unlabelled
_ANSWERS = dict.fromkeys(["1", "target", "tgt", "same", "true", "yes", "y", "genuine"], 1)
_ANSWERS |= dict.fromkeys(["0", "nontarget", "non-target", "imp", "impostor", "different", "false", "no", "n"], 0)
_ANSWERS |= {"-1": _MINUS_ONE, "nan": UNLABELLED}
_IN_WORDS = re.compile(r"(?i)(^|[\s,;|])(same|different|(non-?)?target)($|[\s,;|])")
_PANDAS_HEADER = re.compile(r"[,;\t]?0[,;\t]1([,;\t]2)?")
_NOT_A_TRIAL = 'not a trial. Write each as "1 a.wav b.wav", as "a b target", or as "a b", all in one way.'
_TITLE_WITHIN = 20  # lines from the top, in which one that is no trial may be a title
_LINES_FOR_WORDING = 20  # enough to tell whether the answers are words
_LONGEST_LINE = 100_000  # characters; the csv module refuses a field that is much longer
_MOST_WORDS = 30  # in a line that is tried as two names with spaces in them


class _Form(NamedTuple):
    answer_first: bool = False
    has_index: bool = False
    """A row number leads each line."""
    has_side: bool = False
    """NIST's third column names a channel."""
    is_lfw: bool = False


_FORMS = (
    _Form(answer_first=True),
    _Form(),
    _Form(has_side=True),
    _Form(is_lfw=True),
    _Form(answer_first=True, has_index=True),
    _Form(has_index=True),
)


def _splittings(line: str) -> Iterator[list[str]]:
    """The ways to split a line into cells, the usual one first."""
    words = line.split()
    yield words
    for separator in "\t,;| ":  # a spreadsheet saves the list with its own
        cells = next(csv.reader([line[:_LONGEST_LINE]], delimiter=separator))
        yield [cell.strip() for cell in cells if cell.strip()]
    if len(words) >= _MOST_WORDS:
        return
    # Names may hold spaces. The answer comes before the two, or after them, or not at all.
    for start, end in ((1, len(words)), (0, len(words) - 1), (0, len(words))):
        for middle in range(start + 1, end):
            yield [*words[:start], " ".join(words[start:middle]), " ".join(words[middle:end]), *words[end:]]


def _lfw_cells(cells: list[str]) -> list[str]:
    """The two names and the answer, from LFW's "person 1 2" or "person 1 other 2". Empty for anything else."""
    if len(cells) == 3:
        photos = [(cells[0], cells[1]), (cells[0], cells[2])]
        answer = "same"
    elif len(cells) == 4:
        photos = [(cells[0], cells[1]), (cells[2], cells[3])]
        answer = "different"
    else:
        return []
    if not all(number.isdecimal() for _, number in photos):
        return []
    return [*(f"{person}_{int(number):04}" for person, number in photos), answer]


def _plain(cells: list[str], form: _Form) -> list[str]:
    """The two names, and then the answer if there is one. Empty where the cells are not of that form."""
    if form.has_index:
        cells = cells[1:] if cells and cells[0].isdecimal() else []
    if form.has_side:
        return [*cells[:2], *cells[3:4]] if len(cells) > 2 and cells[2].lower() in ("a", "b") else []
    if form.is_lfw:
        return _lfw_cells(cells)
    return [*cells[1:3], cells[0]] if form.answer_first and len(cells) > 2 else cells[:3]


def _trial(cells: list[str], names: TrialNames) -> tuple[int, int, int] | None:
    """The rows of the two clips, and the answer. None unless all are understood."""
    if len(cells) < 2:
        return None
    answer = _ANSWERS.get(as_mark(cells[2])) if len(cells) > 2 else UNLABELLED
    if answer is None:
        return None
    second = names.clip(cells[1])
    if second is None:
        return None
    first = names.enrolled(cells[0])
    return None if first is None else (first, second, answer)


def _seems_a_trial(line: str, names: TrialNames, form: _Form) -> bool:
    """Whether a line that cannot be read was meant as a trial, and not as a title or a header."""
    words = [word.strip('"') for word in re.split(r"[\s,;|]+", line.strip())]
    if form.is_lfw and all(word.isdecimal() for word in words):
        return False  # its counts
    has_answer = len(words) <= 3 and any(as_mark(word) in _ANSWERS for word in words)
    shapes = {re.sub(r"\d", "0", without_suffix(name)) for name in (names.clips.ids[0], names.clips.ids[-1])} - {"0"}
    has_pair = sum(without_suffix(word) != word or re.sub(r"\d", "0", word) in shapes for word in words) > 1
    return has_answer or has_pair or any(names.clip(word) is not None for word in words)


def _parsed(lines: list[str], names: TrialNames, form: _Form) -> tuple[list[int], list[int], int | None]:
    """The trials' numbers in a row, the places of the lines above them, and the place of a line that is no trial."""
    found: list[int] = []
    titles: list[int] = []
    indexes = set()
    for place, line in enumerate(lines):
        if line.lstrip().startswith(("# ", "```")) or not line.strip(" \t,;|"):
            continue
        if not place and _PANDAS_HEADER.fullmatch(line) and not ("1" in names.clips.ids and line[0] == "0"):
            continue
        trial = next(filter(None, (_trial(_plain(cells, form), names) for cells in _splittings(line))), None)
        if trial and form.has_index:  # a mistyped answer is no row number
            indexes.add(re.split(r"\D", line.strip(' "'))[0])
            trial = trial if len(indexes) > len(found) // 3 else None
        if trial:
            found += trial
        elif found or place >= _TITLE_WITHIN or _seems_a_trial(line, names, form):
            return found, titles, place
        else:
            titles.append(place)
    return found, titles, None


def _complaint(line: str, names: TrialNames, form: _Form) -> str:
    """Why the line is no trial of that form, and what to do about it."""
    splittings = [_plain(cells, form) for cells in _splittings(line)]
    cells = next((cells for cells in splittings if len(cells) > 1), [])
    if cells[2:] and as_mark(cells[2]) not in _ANSWERS:
        is_pair = None not in map(names.clip, cells[:2])
        return f'"{cells[2]}" is not an answer. Write 1 or 0, or target or nontarget.' if is_pair else _NOT_A_TRIAL
    source = names.clips.name
    ids = names.clips.ids
    for name, find in zip(cells, (names.enrolled, names.clip)):
        if find(name) is None and as_mark(name) not in _ANSWERS:
            if rows := names.matches(name):
                return f'"{name}" could be {ids[rows[0]]} or {ids[rows[1]]}. Write it in full.'
            return f'"{name}" is not in {source}, whose ids look like "{ids[0]}". Correct it.'
    return _NOT_A_TRIAL


def _lines(trials: Any) -> tuple[list[str], str, Path]:
    """The list's lines, its name, and the folder that its paths may start from."""
    if isinstance(trials, str | os.PathLike):
        path = Path(trials).expanduser()
        return read_text(path).splitlines(), str(trials), path.resolve().parent
    if not isinstance(trials, Iterable):
        raise InputError(f"trials: cannot read a {type(trials).__name__}. Give a path, or a list of (answer, a, b).")

    def cell(value: object) -> str:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    rows = trials.itertuples(index=False) if is_frame(trials) else trials  # type: ignore[attr-defined]
    return [cells if isinstance(cells, str) else "\t".join(map(cell, cells)) for cells in rows], "trials", Path.cwd()


def _in_first_form_that_fits(lines: list[str], names: TrialNames, where: str) -> tuple[_Form, np.ndarray, list[int]]:
    """The form, a table of (first clip, second clip, answer), and the places of the lines above the trials.

    Where no form fits, the error is about the line at which the best one stopped.
    """
    progress = {}
    for form in _FORMS:
        found, titles, stop = _parsed(lines, names, form)
        if stop is None and found:
            return form, np.array(found).reshape(-1, 3), titles
        progress[form] = len(found), stop or 0
    best = max(progress, key=lambda form: progress[form][0])
    _, place = progress[best]
    cause = "holds no trials."
    if lines:
        complaints = [_complaint(lines[place], names, form) for form in (best, *_FORMS[:3])]
        cause = next((complaint for complaint in complaints if complaint != _NOT_A_TRIAL), _NOT_A_TRIAL)
    raise InputError(f"{where}, line {place + 1}: {cause}")


def _has_answers_in_words(lines: list[str], titles: list[int], form: _Form) -> bool:
    start = max(titles, default=-1) + 1
    return form.is_lfw or any(_IN_WORDS.search(line) for line in lines[start : start + _LINES_FOR_WORDING])


def read_trials(trials: Any, clips: Source) -> tuple[Trials, bool]:
    """The trials of a list, and whether its answers are 0 and 1, which could be reversed.

    `trials` is a path, or the lines' cells.
    """
    lines, where, folder = _lines(trials)
    if len(lines) > MOST_TRIALS:
        raise InputError(f"{where}: over the limit of {MOST_TRIALS:,} trials. Split it, or take a sample.")
    names = TrialNames(clips, folder)
    form, table, titles = _in_first_form_that_fits(lines, names, where)
    if len(titles) > 1:
        shown = first_few([f'"{lines[place].strip()[:40]}"' for place in titles], 3)
        notices.warn(f"{where}: {len(titles)} lines above the trials are taken for a title or a header: {shown}")
    if form.has_side and any(line.split()[2:3] == ["b"] for line in lines):
        notices.skip("sides", f"{where} names side b of some clips, but a clip's channels are mixed into one")

    lists_test_first = titles and re.search(r"(?i)(test|probe).*enrol", lines[titles[-1]])
    if lists_test_first and table[:, 0].max() < len(clips):
        table = table[:, [1, 0, 2]]
    answers = table[:, 2]
    if {0, _MINUS_ONE} <= set(answers.tolist()):
        raise InputError(f'{where}: has the answers 0 and -1, and either could mean "different". Keep one of them.')
    answers[answers == _MINUS_ONE] = 0

    may_be_reversed = bool((answers >= 0).any()) and not _has_answers_in_words(lines, titles, form)
    return _checked(table, names.source_for(table[:, :2], where), where), may_be_reversed


def _refuse_contradictions(answered: np.ndarray, clips: Source, where: str) -> None:
    """A pair of clips, in either order, may have only one answer."""
    pair_numbers = np.sort(answered[:, :2]) @ [len(clips), 1]
    _, first, pair = np.unique(pair_numbers, return_index=True, return_inverse=True)
    contradicting = answered[answered[:, 2] != answered[first[pair], 2]]
    if len(contradicting):
        a, b, _ = contradicting[0].tolist()
        raise InputError(f'{where}: "{clips.ids[a]} {clips.ids[b]}" is listed with two answers. Keep one.')


def _checked(table: np.ndarray, clips: Source, where: str) -> Trials:
    """The table's trials, each once. That of a clip against itself loses its answer."""
    answered = table[table[:, 2] >= 0]
    _refuse_contradictions(answered, clips, where)
    first = np.unique(table[:, :2] @ [len(clips), 1], return_index=True)[1]
    if repeats := len(table) - len(first):
        notices.warn(f"{where}: {repeats:,} trials are listed again, and count once.")
    table = table[np.sort(first)]
    answers = table[:, 2] if len(answered) else _told_by_speakers(clips, table)
    if (is_own := table[:, 0] == table[:, 1]).any():
        example = clips.ids[table[is_own.argmax(), 0]]
        notices.warn(f'{where}: left out {count(is_own.sum(), "trial")} of a clip against itself ("{example}").')
    return Trials(clips, table[:, :2], np.where(is_own, UNLABELLED, answers))


def _told_by_speakers(clips: Source, table: np.ndarray) -> np.ndarray:
    """A list without answers gets them from the speakers, unless those seem to be folders such as "test"."""
    answers = Trials(clips, table[:, :2], ids=RowNumbers(len(table))).labels()
    return answers if {0, 1} <= set(np.unique(answers).tolist()) else table[:, 2]
