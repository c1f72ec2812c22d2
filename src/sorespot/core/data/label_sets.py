"""Several labels for one input. Outside the head they are one number, a bit mask, and so compare as classes do."""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.classes import OTHER, PARTLY_KNOWN, UNLABELLED, Classes
from sorespot.core.data.metadata import Metadata, heading_of
from sorespot.core.data.values import as_mark
from sorespot.core.errors import InputError, count, first_few

NONE = "_none"
SEPARATORS = ";|, "
_MINUS_ONE, _BLANK, _UNKNOWN = -1, -2, -3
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
    in_part = [(marks.any(1) & ~marks.all(1)).any() for marks in (minus, blank)]
    gaps = (blank & ~blank.all(1, keepdims=True)).sum()
    minus_is_no, blank_is_no = in_part[0] and not no.any(), gaps > no.sum() or not (no | minus).any()
    if minus_is_no and in_part[1]:
        raise InputError(
            f"{where}: has both -1 and empty cells, and no 0, so either could mean no. "
            "Write 0 for no, and NaN for unknown."
        )
    if in_part[0] and no.any():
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
    return np.where(blank | (minus & minus_is_no), 0, ticks.clip(-1))


class LabelSets(Classes):
    """`names` are the single labels. Python's integers hold any number of them."""

    dtype = object

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__(names)
        self.singly = Classes(self.names)

    def _parts(self, text: str) -> list[str]:
        """By the first separator that leaves only labels. A label's own name may hold a space or a comma."""
        splits = [listed_names(text, separator) for separator in SEPARATORS]
        if text.startswith("[") and len(splits[0]) == len(self.names) and set(splits[0]) <= {"0", "1"}:
            return [name for name, tick in zip(self.names, splits[0]) if tick == "1"]
        fitting = [parts for parts in splits if all(self._find_one(part) is not None for part in parts)]
        parts = fitting[0] if fitting else max(splits, key=lambda ps: sum(self._find_one(p) is not None for p in ps))
        return [part for part in parts if part.lower() != NONE] if len(parts) == 1 else parts

    def _find_one(self, part: str) -> int | None:
        """A label that ends in "?" is unknown, and has its bit above those of the known ones."""
        if (found := self.singly.find(part)) is None and part.endswith("?"):
            doubted = self.singly.find(part[:-1])
            return None if doubted is None or doubted < 0 else len(self.names) + doubted
        return found

    def find(self, text: str) -> int | None:
        if not text.strip("; "):
            return UNLABELLED
        found = list(map(self._find_one, self._parts(text)))
        positions = {position for position in found if position is not None and position >= 0}
        if len(found) == 1 and not positions:
            return 0 if found[0] == OTHER else found[0]
        if not positions.issuperset(found):
            return None
        mask = sum(1 << position for position in positions)
        return PARTLY_KNOWN - mask if mask >> len(self.names) else mask

    def position(self, text: str, where: str) -> int:
        if re.fullmatch(r"\d+,0", text) and self.singly.find("0") is not None:
            raise InputError(f'{where}: "{text}" could be one label or two. Join several with ";".')
        if (found := self.find(text)) is not None:
            return found
        for part in self._parts(text):
            if part.lower() != NONE and self._find_one(part) is None:
                self.singly.position(part, where)
        raise InputError(f'{where}: "{text}" joins labels with an answer that stands alone. Give one or the other.')

    def name(self, position: int) -> str:
        if PARTLY_KNOWN < position < 0:
            return super().name(position)
        bits = reversed(f"{max(position, PARTLY_KNOWN - position):b}")
        names = chain(self.names, (f"{name}?" for name in self.names))
        return ";".join(name for name, bit in zip(names, bits) if bit == "1") or NONE

    def tensor(self, y: np.ndarray) -> Tensor:
        """A label that is not known is -1."""
        size, masks = -(-len(self.names) // 4), (max(0, code, PARTLY_KNOWN - code) for code in y.tolist())
        packed = np.frombuffer(b"".join(mask.to_bytes(size, "little") for mask in masks), np.uint8)
        ticked, unknown = np.hsplit(np.unpackbits(packed.reshape(len(y), size), 1, 2 * len(self.names), "little"), 2)
        unlabelled = (y < 0) & (y > PARTLY_KNOWN)
        return torch.from_numpy(np.where(unlabelled[:, None] | (unknown > 0), np.int8(-1), ticked.astype(np.int8)))

    def _of_ticks(self, ticks: np.ndarray) -> np.ndarray:
        return np.where((ticks < 0).all(1), UNLABELLED, self.codes(ticks))

    def typed(self, values: Any, count: int, where: str, names: Sequence[str] | None = None) -> np.ndarray:
        """From rows of 0 and 1, or from each row's names or positions. Those may be positions in `names`."""
        if len(values) != count:
            raise InputError(f"{where}: {count} inputs, but {len(values)} rows of labels. Give one for each input.")
        if (
            len({np.shape(row) for row in values}) == 1
            and (y := np.asarray(values)).ndim == 2
            and y.dtype.kind in "fiub"
        ):
            if y.shape[1] == len(self.names) and (np.isin(y, (-1, 0, 1)) | np.isnan(y)).all():
                return self._of_ticks(_settled(np.where(np.isnan(y), _UNKNOWN, y).astype(np.int8), where))
            # A list of positions names none twice.
            if y.dtype.kind in "fb" or (np.diff(np.sort(y), axis=1) == 0).any():
                raise InputError(
                    f"{where}: labels of shape {y.shape}. Give 0 or 1 for each of the {len(self.names)} labels."
                )
        rows = (self._joined(row, names or self.names, f"{where}, row {number}") for number, row in enumerate(values))
        return np.array(list(rows), object)

    def _joined(self, row: Any, names: Sequence[str], where: str) -> int:
        def text(value: Any) -> str:
            if isinstance(value, str | bytes):
                return value.decode() if isinstance(value, bytes) else value
            if value is None or np.isnan(value) or value == UNLABELLED:
                return ""
            if value not in range(len(names)):
                raise InputError(f"{where}: {value} is not the position of a label. Number them from 0, or name them.")
            return names[int(value)]

        parts = np.ravel(np.asarray(row, object)).tolist()
        return self.position(";".join(map(text, parts)) if parts else NONE, where)

    def headings(self, columns: Metadata) -> list[str]:
        """Of the columns that hold these labels: one for each, or else one of tags."""
        own = [heading_of(name) for name in self.names]
        if any(heading in columns for heading in own):
            return own
        return ["tags"] * any(self.find(cell) is not None for cell in columns.get("tags", ()) if cell)

    def from_columns(self, columns: Metadata, name: str, where: Callable[[int], str]) -> np.ndarray | None:
        """The labels of a table that has no label column."""
        if not (headings := self.headings(columns)):
            return None
        if headings == ["tags"] and len(self.names) > 1:
            return np.array([self.position(cell, where(index)) for index, cell in enumerate(columns["tags"])], object)
        if missing := [label for label, heading in zip(self.names, headings) if heading not in columns]:
            raise InputError(
                f"{name}: there are columns for some labels, but not for {first_few(missing, 5)}. Add them."
            )
        for label, heading in zip(self.names, headings):
            if (wrong := next((cell for cell in columns[heading] if as_mark(cell) not in TICKS), None)) is not None:
                at = where(columns[heading].index(wrong))
                raise InputError(f'{at}: "{wrong}" under {label} is neither 0 nor 1. Correct it.')
        ticks = np.array([[TICKS[as_mark(cell)] for cell in columns[heading]] for heading in headings], np.int8).T
        return self._of_ticks(_settled(ticks, name, is_form="digest" in columns))
