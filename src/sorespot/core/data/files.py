"""Inputs that are files: a folder of them, or a table that lists them."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from sorespot.core import notices, store
from sorespot.core.data import label_studio
from sorespot.core.data.classes import Classes
from sorespot.core.data.ids import Names
from sorespot.core.data.listed import Spellings, stamps
from sorespot.core.data.source import Batch
from sorespot.core.data.stored import StoredSource
from sorespot.core.data.tables import LABEL_HEADINGS, PATH_HEADINGS, Table, read_table
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.medium import Medium, all_suffixes

_FILE_HEADINGS = (*PATH_HEADINGS, "id")
_SPLIT = re.compile(r"(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval|enroll?(ment)?)([-_ ]?(set|images|\d+))?")
_COMPANIONS = {"", ".csv", ".tsv", ".txt", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".toml", ".md", ".db", ".ini"}
"""Files that describe inputs, and that nobody takes for one."""


class FileSource(StoredSource):
    def __init__(
        self,
        path: Path,
        medium: Medium,
        ids: Sequence[str],
        files: Sequence[str],
        labels: Callable[[Classes], np.ndarray],
        fitted: bool = False,
    ) -> None:
        super().__init__(str(path), medium, ids, path.resolve())
        self._root = path.resolve() if path.is_dir() else path.resolve().parent
        self._files = files
        self._labels = labels
        self.fitted = fitted

    def file(self, row: int) -> Path:
        return self._root / self._files[row]

    def _load(self, rows: np.ndarray) -> Batch:
        return self._one_by_one(rows, self.file, lambda file: self.medium.decode(file, self.fitted))

    def _stored(self, row: int) -> Path:
        return self.file(row)

    def _read_labels(self, classes: Classes) -> np.ndarray:
        return self._labels(classes)

    @cached_property
    def _stamps(self) -> np.ndarray:
        return stamps(map(self.file, range(len(self))))

    @cached_property
    def fingerprint(self) -> str:
        return store.fingerprint(self.ids, self._files, self._stamps)

    @cached_property
    def edition(self) -> str:
        table = store.file_fingerprint(self.path) if self.path and self.path.is_file() else None
        return store.fingerprint(self.ids, self._stamps[:, 0], table)


def _visible_files(folder: Path) -> Iterator[str]:
    """The path of each file below the folder, from there. Hidden files and our own run folders are left out."""
    visited: set[str] = set()

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}. Make it readable, or move it away.")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        real = os.path.realpath(parent)
        is_repeat = real in visited  # as in a loop of links
        visited.add(real)
        is_run_folder = here != folder and {"summary.json", "checksums.json"} <= set(names)
        if is_repeat or is_run_folder:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in ("__MACOSX", "@eaDir"))
        prefix = "" if here == folder else here.relative_to(folder).as_posix() + "/"
        yield from (prefix + name for name in names if name[0] != ".")


def list_files(folder: Path, suffixes: Collection[str], tell: bool = False) -> list[str]:
    """The files with those suffixes below the folder, sorted. With `tell`, others are counted beside the verdict."""
    kinds = {name: Path(name).suffix.lower() for name in sorted(_visible_files(folder))}
    if tell and (others := [name for name, kind in kinds.items() if kind not in suffixes and kind not in _COMPANIONS]):
        counts = first_few([f"{size:,} {kind}" for kind, size in Counter(map(kinds.get, others)).most_common()], 4)
        notices.skip(
            f"other files in {folder.resolve().name}",
            f"{count(len(others), 'file')} of a kind that this model does not read ({counts}): {first_few(others, 3)}",
        )
    return [name for name, kind in kinds.items() if kind in suffixes]


def is_split(name: str) -> bool:
    """Whether a folder is called as the parts of a data set are, such as train and val."""
    return bool(_SPLIT.fullmatch(name.lower()))


def refuse_several_splits(folder: Path, files: Sequence[str]) -> None:
    """Training inputs must not pass for held-out ones, however deep in the folder the parts lie."""
    parents = {file.rpartition("/")[0] for file in files}
    splits = {next(filter(is_split, parent.split("/")), "") for parent in parents}
    has_training = any(split.lower().startswith("train") for split in splits)
    if len(splits if has_training else splits - {""}) > 1:
        shown = first_few([split or "others" for split in sorted(splits, reverse=True)], 3)
        raise InputError(f"{folder}: holds several parts ({shown}). Give the folder of one of them.")


def splits_among(files: Sequence[str]) -> list[str]:
    """The first subfolders, if they are all parts of a data set, such as train and val."""
    subfolders = sorted({file.partition("/")[0] for file in files if "/" in file})
    return subfolders if all(map(is_split, subfolders)) else []


def unmatched_folders(subfolders: Sequence[str], classes: Classes) -> str:
    return (
        f"none of its subfolders ({first_few(subfolders, 4)}) is named for one of the model's classes "
        f"({first_few(classes.names, 4)})"
    )


def open_folder(folder: Path, medium: Medium, files: Sequence[str], fitted: bool = False) -> FileSource:
    def labels(classes: Classes) -> np.ndarray:
        if (splits := splits_among(files)) and None in map(Classes(classes.names).find, splits):
            return classes.blank(len(files))
        subfolders = [file.partition("/")[0] if "/" in file else "" for file in files]
        found = {name: classes.parse(name) if name else None for name in dict.fromkeys(subfolders)}
        if all(position is None for position in found.values()):
            if len(found) > 1 and "" not in found:
                notices.warn(f"{folder}: {unmatched_folders(list(found), classes)}, so they are no labels.")
            return classes.blank(len(files))
        if "" in found:
            stray = files[subfolders.index("")]
            raise InputError(f"{folder}: {stray} is not in a class's subfolder, as the others are. Move it.")
        return classes.named(subfolders, lambda row: f"{folder}, subfolder")

    return FileSource(folder, medium, files, files, labels, fitted)


def read_manifest(path: Path) -> Table:
    table = read_table(path, _FILE_HEADINGS)
    return label_studio.as_manifest(table) if label_studio.is_export(table.columns) else table


def listed_files(table: Table) -> list[str]:
    """As the disk spells them. Where none is a path from the table, they are names of files below its folder."""
    root = table.path.parent
    files = list(map(Spellings(root).on_disk, _as_listed(table)))
    if not files or any(os.path.isfile(root / file) for file in files):  # noqa: PTH113
        return files
    below = list_files(root, all_suffixes())
    found = list(map(Names(below).rows, files))
    if not any(found):
        raise InputError(
            f'{table.where(0)}: "{files[0]}" does not exist, nor does any other file listed. '
            f"Give paths from {root.resolve()}, or full paths on this machine."
        )
    for index, rows in enumerate(found):
        if len(rows) > 1:
            raise InputError(
                f'{table.where(index)}: "{files[index]}" could be {below[rows[0]]} or {below[rows[1]]}. '
                "Give paths, or give the folder as the data and this table with --labels."
            )
    return [below[rows[0]] if rows else file for file, rows in zip(files, found)]


def _as_listed(table: Table) -> list[str]:
    files = table.column(*_FILE_HEADINGS) or []
    if "" in files:
        raise InputError(f"{table.where(files.index(''))}: the path is empty. Fill it in, or delete the row.")
    return [file.replace("\\", "/") for file in files]


def open_manifest(table: Table, medium: Medium) -> FileSource:
    files = listed_files(table)
    ids = [given or file for given, file in zip(table.column("id") or [""] * len(files), _as_listed(table))]
    texts = table.column(*LABEL_HEADINGS) or [""] * len(files)
    fitted = {cell.lower() for cell in table.column("fitted") or []} == {"true"}
    source = FileSource(table.path, medium, ids, files, partial(Classes.named, texts=texts, where=table.where), fitted)
    source.read_metadata = partial(table.metadata, PATH_HEADINGS, LABEL_HEADINGS)
    return source
