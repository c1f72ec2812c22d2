"""Finding the files that hold a selection's answers, wherever the browser saved them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from sorespot.core import notices
from sorespot.core.data.entries import Entry, entries, several
from sorespot.core.errors import InputError, first_few
from sorespot.core.runs.folder import read_run
from sorespot.core.runs.labelling import Page, read_pages
from sorespot.core.runs.result import Result, saved_folder

_MOST_NAMED = 12
_QUESTIONS = ("selection.csv", "audit.csv")
_TABLES = (*_QUESTIONS, "conflicts.csv", "labelled.csv")
# As labelling-files.js names a download: the page, its key, four letters for the browser, and the save's number.
_SAVE = re.compile(r"(?P<page>(?:selection|audit)-\d{3,})(?:-[0-9a-f]{6}(?:-(?P<browser>[a-z]{4})(?P<number>\d+))?)?")


def answer_files(labels: Any) -> list[Any]:
    """What `--labels` was given, with each folder replaced by the files that hold its answers."""
    files: list[Any] = []
    runs = []
    for given in (saved_folder(one) if isinstance(one, Result) else one for one in several(labels)):
        path = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
        if path and (path / "summary.json").is_file():
            runs.append(run := _selection_in(path))
            files += [table for table in _tables(run, _TABLES) if _answers(table)]
            files += [file for table in _tables(run, _QUESTIONS) for file in _saved_for(table)]
        elif path and path.is_dir():
            files += _label_files_in(path)
        elif path and path.name in _QUESTIONS and (path.parent / "summary.json").is_file() and not _answers(path):
            saved = {table.name: _saved_for(table) for table in _tables(path.parent, _QUESTIONS)}
            files += [given] * (not saved[path.name]) + [file for found in saved.values() for file in found]
        else:
            files.append(given)
    for run in runs:
        _require_answers(run, files)
    once = {Path(f).resolve() if isinstance(f, str | os.PathLike) else place: f for place, f in enumerate(files)}
    return list(once.values())


def _selection_in(folder: Path) -> Path:
    if read_run(folder, "select", "scan", "diff", "repair").command != "scan":
        return folder
    if not (folder / "select").is_dir():
        raise InputError(f"{folder}: this scan selected nothing to label. Scan with --pool, or give a run of select.")
    return folder / "select"


def _tables(run: Path, names: Iterable[str]) -> list[Path]:
    return [run / name for name in names if (run / name).is_file()]


def _answers(file: Any) -> list[Entry]:
    return [entry for entry in entries(file) if entry.label]


def _says_anything(file: Path) -> bool:
    return any(entry.label or entry.replaces for entry in entries(file))


def _files_in(folder: Path, *suffixes: str) -> list[Path]:
    return sorted(f for f in folder.glob("[!.]*") if f.suffix.lower() in suffixes and f.is_file())


def _label_files_in(folder: Path) -> list[Path]:
    if not (files := _files_in(folder, ".csv", ".json")):
        raise InputError(f"{folder}: holds no .csv or .json file of labels. Give such a file, or a run of select.")
    return _without_earlier_saves(files)


def _places(run: Path) -> list[Path]:
    places = (run, run / "label", Path.cwd(), platformdirs.user_downloads_path())
    return list(dict.fromkeys(place.resolve() for place in places))


def _saved_for(table: Path) -> list[Path]:
    """The files with answers that were saved from the pages of `table`."""
    run = table.parent.resolve()
    pages = read_pages(run, table.stem)
    asked = {entry.digest for entry in entries(table)}

    def is_ours(file: Path) -> bool:
        if file.is_relative_to(run):
            return file.name not in _TABLES and (_named_for(file, pages) or set() < _digests(file) <= asked)
        # Without a key, every run's page saves under one name, and only the content tells them apart.
        keyless = (page for page in pages if re.fullmatch(rf"{page.name}( ?\(\d+\)|-\d\d?)?", file.stem))
        return _named_for(file, pages) or any(_digests(file) == page.digests for page in keyless)

    found = [file for place in _places(run) for file in _files_in(place, ".csv") if is_ours(file)]
    saved = [file for file in _without_earlier_saves(found) if _says_anything(file)]
    if outside := [str(file) for file in saved if not file.is_relative_to(run)]:
        notices.warn(
            f"answers to {table.parent} were found outside it, and are used: {first_few(outside, _MOST_NAMED)}."
        )
    return saved


def _named_for(file: Path, pages: Sequence[Page]) -> bool:
    return any(page.saves_as != page.name and page.saves_as in file.name for page in pages)


def _digests(file: Path) -> set[str]:
    with suppress(InputError):  # some other table
        return {entry.digest for entry in entries(file)}
    return set()


def _without_earlier_saves(files: Sequence[Path]) -> list[Path]:
    """For saves whose answers have no stamps. Where they have, every file is read, and a correction says so itself."""
    saves = {file: name for file in files if (name := _SAVE.search(file.stem)) and not _is_stamped(file)}

    def age(file: Path) -> tuple[int, int, int, str]:
        return int(saves[file]["number"] or 0), file.stat().st_mtime_ns, len(file.name), file.name

    def replaces(later: Path, earlier: Path) -> bool:
        new = saves[later]
        old = saves[earlier]
        if old["browser"]:
            return new[0].rstrip("0123456789") == old[0].rstrip("0123456789") and _continues(later, earlier)
        return new[0] == old[0] and later.parent == earlier.parent and _continues(later, earlier)

    ordered = sorted(saves, key=age)
    stale = {old for place, old in enumerate(ordered) if any(replaces(new, old) for new in ordered[:place:-1])}
    return [file for file in files if file not in stale]


def _is_stamped(file: Path) -> bool:
    return any(entry.stamp for entry in entries(file))


def _continues(later: Path, earlier: Path) -> bool:
    """A file gives way only to one that answers all of its rows."""
    new, old = ({(entry.id, entry.digest): entry.label for entry in _answers(file)} for file in (later, earlier))
    if not old.keys() <= new.keys():
        return False
    if changed := sum(new[row] != label for row, label in old.items()):
        notices.warn(
            f"{later} is taken for a later save of {earlier.name}, and corrects {changed} of its answers. "
            "If two people saved them, give each file with --labels."
        )
    return True


def _require_answers(run: Path, files: Sequence[Any]) -> None:
    asked = [entry for table in _tables(run, _QUESTIONS) for entry in entries(table)]
    ids = {entry.id for entry in asked}
    digests = {entry.digest for entry in asked}
    given: Iterator[Entry] = (entry for file in files for entry in _answers(file))
    if not asked or any(entry.digest in digests if entry.digest else entry.id in ids for entry in given):
        return
    tables = _tables(run, _QUESTIONS)
    names = [f"{page.saves_as}*.csv" for table in tables for page in read_pages(run, table.stem)]
    earlier = f" For the earlier answers alone, give {run / 'labelled.csv'}." * (run / "labelled.csv").exists()
    raise InputError(
        f"{run}: none of its inputs is answered yet. Looked in its {' and '.join(table.name for table in tables)}, "
        f"and for {', '.join(names) or 'saved pages'} in {', '.join(map(str, _places(run)))}. "
        f"Label them and press Save CSV, or give the saved file with --labels.{earlier}"
    )
