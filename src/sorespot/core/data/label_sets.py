"""Several labels for one input. Outside the head they are one number, a bit mask, and so compare as classes do."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.classes import OTHER, UNLABELLED, Classes
from sorespot.core.data.metadata import Metadata, heading_of
from sorespot.core.errors import InputError, first_few

NONE = "_none"
TICKS = dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "x"), 1)
TICKS |= dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", ""), 0)


class LabelSets(Classes):
    """`names` are the single labels. Python's integers hold any number of them."""

    dtype = object

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__(names)
        self.singly = Classes(self.names)

    def _parts(self, text: str) -> list[str]:
        parts = [part.strip() for part in text.split(";") if part.strip()]
        return [part for part in parts if part.lower() != NONE] if len(parts) == 1 else parts

    def find(self, text: str) -> int | None:
        if not text.strip("; "):
            return UNLABELLED
        found = [self.singly.find(part) for part in self._parts(text)]
        positions = {position for position in found if position is not None and position >= 0}
        if len(found) == 1 and not positions:
            return 0 if found[0] == OTHER else found[0]
        return sum(1 << position for position in positions) if positions.issuperset(found) else None

    def position(self, text: str, where: str) -> int:
        if (found := self.find(text)) is not None:
            return found
        for part in self._parts(text):
            if self.singly.find(part) is None and not any(self.singly.find(p) is None for p in re.split("[,|]", part)):
                raise InputError(f'{where}: "{part}" is not one label. Join several with ";".')
            if part.lower() != NONE:
                self.singly.position(part, where)
        raise InputError(f'{where}: "{text}" joins labels with an answer that stands alone. Give one or the other.')

    def name(self, position: int) -> str:
        if position < 0:
            return super().name(position)
        bits = reversed(f"{position:b}")
        return ";".join(name for name, bit in zip(self.names, bits) if bit == "1") or NONE

    def tensor(self, y: np.ndarray) -> Tensor:
        """A row without labels is -1 throughout."""
        size = -(-len(self.names) // 8)
        packed = np.frombuffer(b"".join(max(0, code).to_bytes(size, "little") for code in y.tolist()), np.uint8)
        bits = np.unpackbits(packed.reshape(len(y), size), 1, len(self.names), "little").astype(np.int8)
        return torch.from_numpy(np.where((y < 0)[:, None], np.int8(-1), bits))

    def typed(self, values: Any, count: int, where: str, names: Sequence[str] | None = None) -> np.ndarray:
        """From rows of 0 and 1, or from each row's names or positions. Those may be positions in `names`."""
        if len(values) != count:
            raise InputError(f"{where}: {count} inputs, but {len(values)} rows of labels. Give one for each input.")
        if (
            len({np.shape(row) for row in values}) == 1
            and (y := np.asarray(values)).ndim == 2
            and y.dtype.kind in "fiub"
        ):
            ticked, unknown = (y == 0) | (y == 1), (np.isnan(y) | (y == UNLABELLED)).all(1)
            if y.shape[1] == len(self.names) and (ticked.all(1) | unknown).all():
                return np.where(unknown, UNLABELLED, self.codes(y))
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

    def headings(self) -> list[str]:
        return [heading_of(name) for name in self.names]

    def from_columns(self, columns: Metadata, where: Callable[[int], str]) -> np.ndarray | None:
        """Where a table has a column for each label. An empty cell is 0, unless its whole row is empty."""
        missing = [name for name, heading in zip(self.names, self.headings()) if heading not in columns]
        if len(missing) == len(self.names):
            return None
        if missing:
            raise InputError(
                f"{where(0)}: there are columns for some labels, but not for {first_few(missing, 5)}. Add them."
            )
        found = []
        for index, cells in enumerate(zip(*(columns[heading] for heading in self.headings()))):
            for name, cell in zip(self.names, cells):
                if cell.lower() not in TICKS:
                    raise InputError(f'{where(index)}: "{cell}" under {name} is neither 0 nor 1. Correct it.')
            found.append(sum(TICKS[c.lower()] << bit for bit, c in enumerate(cells)) if any(cells) else UNLABELLED)
        return np.array(found, object)
