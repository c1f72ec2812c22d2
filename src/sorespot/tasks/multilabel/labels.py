"""Several labels for one input, in the forms that people write them."""

import ast
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data import arrays_in
from sorespot.core.data.classes import Classes
from sorespot.core.data.files import read_manifest
from sorespot.core.data.guessing import class_names
from sorespot.core.data.label_arrays import OTHER, UNLABELLED, Label
from sorespot.core.data.metadata import Metadata, heading_of
from sorespot.core.data.numpy_files import read_arrays
from sorespot.core.data.tables import LABEL_HEADINGS, Table
from sorespot.core.data.values import as_mark
from sorespot.core.errors import InputError, count, first_few

NONE = "_none"
SEPARATORS = ";|, "
_MINUS_ONE = -1
_BLANK = -2
_UNKNOWN = -3
TICKS = dict.fromkeys(("1", "true", "yes", "y", "x"), 1) | dict.fromkeys(("0", "false", "no", "n"), 0)
TICKS |= {"-1": _MINUS_ONE, "": _BLANK, "nan": _UNKNOWN}


def listed_names(text: str, separator: str) -> list[str]:
    """The parts of a cell, which may also hold a Python or JSON list."""
    if text.startswith("[") and len(text) < 100_000:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return [str(name) for name in ast.literal_eval(text.replace("' '", "', '"))] or [NONE]
    return [part.strip() for part in text.split(separator) if part.strip()]


def _settled(ticks: np.ndarray, where: str, is_form: bool = False) -> np.ndarray:
    """1, 0, or -1 for unknown. What -1 and an empty cell mean shows in how the rest of the table says no.

    In a form that sorespot handed out, an empty row was not answered yet.
    """
    no, minus, blank = (ticks == kind for kind in (0, _MINUS_ONE, _BLANK))
    # A mark that fills whole rows says that those are unlabelled. Only one beside other marks can mean no.
    has_minus_in_part = (minus.any(1) & ~minus.all(1)).any()
    gaps = (blank & ~blank.all(1, keepdims=True)).sum()
    minus_is_no = has_minus_in_part and not no.any()
    blank_is_no = gaps > no.sum() or not (no | minus).any()
    if minus_is_no and gaps:
        raise InputError(
            f"{where}: has both -1 and empty cells, and no 0, so either could mean no. "
            "Write 0 for no, and NaN for unknown."
        )
    if has_minus_in_part and no.any():
        notices.warn(f"{where}: -1 is read as unknown, in {count(minus.sum(), 'cell')}. To count them, write 0 or 1.")
    if blank_is_no and no.any():
        notices.warn(f"{where}: read 0 in {count(blank.sum(), 'empty cell')}. Where a label is unknown, write ?.")
    elif gaps and no.any():
        notices.warn(f"{where}: a label is unknown in {count(gaps, 'empty cell')}. Where it does not apply, write 0.")
    blank &= blank_is_no and not blank.all() and (ticks == 1).any()
    if is_form:
        blank &= ~blank.all(1, keepdims=True)
    if unticked := blank.all(1).sum():
        notices.warn(f"{where}: a row with no tick has none of the labels. It has {count(unticked, 'such row')}.")
    return np.where(blank | (minus & minus_is_no), 0, ticks.clip(UNLABELLED)).astype(np.int8)


class LabelSets(Classes):
    """`names` are the single labels. An input's label is a row of 0 and 1, with one value for each."""

    dtype = np.int8
    allows_several = True
    none = NONE
    whole: "LabelSets"

    def __init__(self, names: Iterable[str], own_names: Iterable[str] | None = None) -> None:
        super().__init__(names, own_names)
        self.shape = (len(self.names),)

    def _parts(self, text: str) -> list[str]:
        """By the first separator that leaves only labels. A label's own name may hold a space or a comma."""
        splits = [listed_names(text, separator) for separator in SEPARATORS]
        if text.startswith("[") and len(splits[0]) == len(self.names) and set(splits[0]) <= {"0", "1"}:
            return [name for name, tick in zip(self.names, splits[0]) if tick == "1"]
        fitting = [parts for parts in splits if all(self._find_one(part) is not None for part in parts)]
        parts = fitting[0] if fitting else max(splits, key=lambda ps: sum(self._find_one(p) is not None for p in ps))
        return [part for part in parts if part.lower() != NONE] if len(parts) == 1 else parts

    def _find_one(self, part: str) -> int | None:
        """A label that ends in "?" is unknown."""
        if (found := self.find(part)) is None and part.endswith("?"):
            return found if (found := self.find(part[:-1])) is not None and found >= 0 else None
        return found

    def _of_kept(self, label: Label) -> Label:
        """From one of all the model's labels. Each is judged alone, so the others do not matter."""
        if not isinstance(label, tuple):
            return label
        row = tuple(label[output] for output in self.outputs)
        return row if max(row) >= 0 else UNLABELLED

    def of_whole(self, y: np.ndarray) -> np.ndarray:
        if not self.are_some:
            return y
        whole = np.full((len(y), len(self.whole.names)), np.nan, np.float32)
        whole[:, self.outputs] = np.where(y < 0, np.nan, y)
        return whole

    def parse(self, text: str) -> Label | None:
        if self.are_some:
            return None if (label := self.whole.parse(text)) is None else self._of_kept(label)
        if not text.strip("; "):
            return UNLABELLED
        row = [0] * len(self.names)
        parts = self._parts(text)
        for part in parts:
            if (position := self._find_one(part)) is None or position < 0:
                return None if len(parts) > 1 else tuple(row) if position == OTHER else position
            row[position] = UNLABELLED if self.find(part) is None or row[position] < 0 else 1
        return tuple(row) if max(row) >= 0 else UNLABELLED

    def read(self, text: str, where: str) -> Label:
        if self.are_some:
            return self._of_kept(self.whole.read(text, where))
        if re.fullmatch(r"\d+,0", text) and self.find("0") is not None:
            raise InputError(f'{where}: "{text}" could be one label or two. Join several with ";".')
        if (found := self.parse(text)) is not None:
            return found
        for part in self._parts(text):
            if part.lower() != NONE and self._find_one(part) is None:
                self.position(part, where)
        raise InputError(f'{where}: "{text}" joins labels with an answer that stands alone. Give one or the other.')

    def name(self, label: Any) -> str:
        if (row := np.atleast_1d(label)).max() < 0:
            return super().name(int(row[0]))
        unknown = [f"{name}?" for name in compress(self.names, row < 0)]
        return ";".join([*compress(self.names, row > 0), *unknown]) or NONE

    def text_of(self, value: Any) -> str:
        return joined_labels(value)

    def as_numbers(self, y: np.ndarray) -> list[int]:
        """Stored files have a binary digit for each label."""
        return [int.from_bytes(row.tobytes(), "little") for row in np.packbits(y > 0, axis=1, bitorder="little")]

    def by_name(self, positions: Any, names: Sequence[str], source: str) -> Any:
        return list(map(self.name, self.typed(positions, len(positions), source, names)))

    def typed(self, values: Any, count: int, where: str, names: Sequence[str] | None = None) -> np.ndarray:
        """From rows of 0 and 1, or from each row's names or positions. Those may be positions in `names`."""
        if len(values) != count:
            raise InputError(f"{where}: {count} inputs, but {len(values)} rows of labels. Give one for each input.")
        shapes = {np.shape(row) for row in values}
        if self.are_some and shapes != {self.shape}:
            return self.whole.typed(values, count, where, names)[:, self.outputs]
        if len(shapes) == 1 and (y := np.asarray(values)).ndim == 2 and y.dtype.kind in "fiub":
            if y.shape[1] == len(self.names) and (np.isin(y, (-1, 0, 1)) | np.isnan(y)).all():
                return _settled(np.where(np.isnan(y), _UNKNOWN, y).astype(np.int8), where)
            # A list of positions names none twice.
            if y.dtype.kind in "fb" or (np.diff(np.sort(y), axis=1) == 0).any():
                raise InputError(
                    f"{where}: labels of shape {y.shape}. Give 0 or 1 for each of the {len(self.names)} labels."
                )
        rows = (
            self._joined(row, names or self.whole.names, f"{where}, row {number}") for number, row in enumerate(values)
        )
        return self.array(list(rows))

    def _joined(self, row: Any, names: Sequence[str], where: str) -> Label:
        def text(value: Any) -> str:
            if isinstance(value, str | bytes):
                return value.decode() if isinstance(value, bytes) else value
            if value is None or np.isnan(value) or value == UNLABELLED:
                return ""
            if value not in range(len(names)):
                raise InputError(f"{where}: {value} is not the position of a label. Number them from 0, or name them.")
            return names[int(value)]

        parts = np.ravel(np.asarray(row, object)).tolist()
        return self.read(";".join(map(text, parts)) if parts else NONE, where)

    def _label_headings(self, columns: Metadata) -> list[str]:
        """Of the columns that hold these labels: one for each, or else one of tags."""
        both = zip(map(heading_of, self.names), map(heading_of, self.own_names))
        own = [readable if readable in columns else stored for readable, stored in both]
        if any(heading in columns for heading in own):
            return own
        has_tags = any(self.parse(cell) is not None for cell in columns.get("tags", ()) if cell)
        return ["tags"] if has_tags else []

    def in_table(self, cells: list[str] | None, table: Table) -> tuple[list[str] | None, Sequence[str]]:
        if cells and any(cells):
            return list(map(_choices, cells)), ()
        found = self.in_columns(table.columns, str(table.path), table.where)
        return (list(map(self.name, found[0])), found[1]) if found else (cells, ())

    def in_columns(
        self, columns: Metadata, name: str, where: Callable[[int], str]
    ) -> tuple[np.ndarray, list[str]] | None:
        if not (headings := self._label_headings(columns)):
            return None
        if headings == ["tags"] and len(self.names) > 1:
            return self.named(columns["tags"], where), headings
        if missing := [label for label, heading in zip(self.names, headings) if heading not in columns]:
            raise InputError(
                f"{name}: there are columns for some labels, but not for {first_few(missing, 5)}. Add them."
            )
        for label, heading in zip(self.names, headings):
            if (wrong := next((cell for cell in columns[heading] if as_mark(cell) not in TICKS), None)) is not None:
                at = where(columns[heading].index(wrong))
                raise InputError(f'{at}: "{wrong}" under {label} is neither 0 nor 1. Correct it.')
        ticks = np.array([[TICKS[as_mark(cell)] for cell in columns[heading]] for heading in headings], np.int8).T
        return _settled(ticks, name, is_form="digest" in columns), headings


def joined_labels(labels: object) -> str:
    return (";".join(map(str, labels)) or NONE) if isinstance(labels, list | tuple | set) else str(labels)


def _choices(cell: str) -> str:
    """Label Studio's CSV holds several choices as JSON."""
    with suppress(ValueError, KeyError, TypeError):
        return joined_labels(json.loads(cell)["choices"])
    return cell


def _names_in_lists(texts: Sequence[str], count: int) -> list[str] | None:
    """The names in cells such as "cat;dog", where some separator makes lists of them."""
    for separator in SEPARATORS:
        sets = [listed_names(text, separator) for text in texts]
        names = sorted({name for listed in sets for name in listed} - {NONE})
        fits_split = len(names) == count
        fits_whole = len(texts) == count
        # A class's own name may hold a comma or a space, but seldom a semicolon.
        is_likely = (fits_split or not fits_whole) if separator == ";" else (fits_split and not fits_whole)
        if is_likely and any(len(listed) > 1 for listed in sets):
            return names
    return None


def _is_multi_hot(y: np.ndarray, count: int) -> bool:
    """Whether the labels are rows of 0 and 1, and not merely one-hot."""
    return y.shape[1:] == (count,) and count > 1 and bool(np.isin(y, (0, 1)).all() and (y.sum(1) != 1).any())


def label_names(data: Any, count: int) -> list[str] | None:
    """The names of a model's `count` labels, if an input of the data has several. Empty where it does not name them."""
    path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else Path()
    texts = class_names(data)
    if path.suffix.lower() in (".csv", ".tsv"):
        table = read_manifest(path)
        if table.column(*LABEL_HEADINGS) is None:
            ticked = [h for h, cells in table.columns.items() if any(cells) and set(map(as_mark, cells)) <= set(TICKS)]
            if len(ticked) == count > 1:
                return ticked
            texts = sorted(set(table.column("tags") or ()))
    if (names := _names_in_lists(texts, count)) is not None:
        return names
    arrays = read_arrays(path) if path.suffix.lower() == ".npz" else arrays_in(data)
    return [] if arrays and _is_multi_hot(np.asarray(arrays[1]), count) else None
