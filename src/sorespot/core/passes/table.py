"""One cached table of outputs for each model and data set, so that an input goes through the model once.

Each column is filled when it is first asked for, and is kept in blocks of rows. Rows that cannot be read or answered
are named on the source, and left out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import randomness, store
from sorespot.core.data import Batch, Source
from sorespot.core.model import Subject
from sorespot.core.model.pooled_neurons import pooled, pooled_neurons
from sorespot.core.passes.answering import attempted
from sorespot.core.passes.precision import computing_in

MOST_BLOCK_ROWS = 2**14
_ALWAYS_KEPT_BYTES = 2**27
_COSTLY_PASS = 40  # a larger column is kept only where a pass computes this many values for each of its own
SMALL_SOURCE = 12_000  # up to this many rows, a profile is worth taking along with other neurons
_SLOW_MODEL = 1000  # and so it is below this many passes a second
_PROFILE_WIDTH = 2350  # about the most that any model gives
_SKETCH_WIDTH = 150

Column = Literal["logits", "embedding", "neurons", "profile"]
"""A profile is pooled neurons from every depth, then a sketch of the input itself, and then its measured properties."""
_ALONG: tuple[Column, ...] = ("embedding", "profile")
_READERS: dict[str, Callable[[Subject, Tensor], tuple[Tensor, Tensor]]] = {
    "logits": lambda subject, x: (logits := subject.logits(x), logits),
    "embedding": Subject.embed,
    "neurons": pooled_neurons,
}


def computed(subject: Subject, batch: Batch, names: list[str], precision: str) -> dict[str, Tensor]:
    """`names` begin with "logits"."""
    x = batch.x.to(subject.device, non_blocking=subject.device.type == "cuda")
    with computing_in(precision, subject):
        found = pooled(subject, x, names) if "profile" in names else dict(zip(names, _READERS[names[-1]](subject, x)))
    if "profile" in names:
        measured = subject.medium.measured(x, batch.lengths, batch.sizes)
        sketch = F.normalize(randomness.projected(subject.medium.sketch(x), _SKETCH_WIDTH), dim=1)
        found["profile"] = torch.cat([found["profile"].float(), sketch, torch.stack([*measured.values()], 1)], 1)
    return {name: values.float() for name, values in found.items()}


def block_rows(subject: Subject) -> int:
    return max(64, min(MOST_BLOCK_ROWS, 2**24 // prod(subject.medium.shape)))


@dataclass(frozen=True)
class Outputs:
    """Some rows of the table. The inputs themselves are read only if they are asked for."""

    subject: Subject
    source: Source
    seed: int
    rows: np.ndarray
    logits: Tensor
    values: Tensor
    """The column that was asked for."""

    @cached_property
    def x(self) -> Tensor:
        return self.source.read(self.rows).x.to(self.subject.device)

    @cached_property
    def keys(self) -> np.ndarray:
        return self.source.keys(self.rows, self.seed)

    def batches(self, size: int) -> Iterator["Outputs"]:
        for part in (slice(start, start + size) for start in range(0, len(self.rows), size)):
            yield Outputs(self.subject, self.source, self.seed, self.rows[part], self.logits[part], self.values[part])


class _Filling:
    """One column's values for some rows, as they are recalled or computed."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        self.known = np.zeros(len(rows), bool)
        self.values = np.empty((len(rows), 0), np.float32)

    def fill(self, rows: np.ndarray, values: np.ndarray) -> None:
        if not self.values.size:
            self.values = np.empty((len(self.rows), values.shape[1]), np.float32)
        at = np.searchsorted(self.rows, rows)
        self.values[at] = values
        self.known[at] = True


@dataclass(frozen=True)
class OutputTable:
    key: str | None
    """None where nothing may be kept."""
    seed: int
    precision: str = "fp32"

    def read(self, subject: Subject, source: Source, rows: np.ndarray, column: Column = "logits") -> Outputs:
        """`rows` are distinct and in order."""
        columns: dict[str, _Filling] = {name: _Filling(rows) for name in ("logits", column)}
        block = rows // block_rows(subject)
        for name, number in product(columns, np.unique(block).tolist() if self.key else ()):
            if kept := store.recall(f"{self.key} {name} {number}"):
                wanted = np.isin(kept["row"], rows)
                columns[name].fill(kept["row"][wanted], kept["values"][wanted])
                source.cut.update(kept["row"][wanted & kept["cut"]].tolist())

        columns |= {name: _Filling(rows) for name in self._taken_along(subject, source, column)}

        def work(batch: Batch) -> dict[str, Tensor]:
            return computed(subject, batch, list(columns), self.precision)

        missing = ~(columns["logits"].known & columns[column].known)
        sizes = subject.encoder.read_size, subject.encoder.batch_size
        for batch in source.batches(rows[missing], *sizes, pinned=subject.device.type == "cuda"):
            batch, fresh = attempted(subject, source, batch, work)
            for name, values in fresh.items():
                columns[name].fill(batch.rows, values.cpu().numpy())
        answered = columns["logits"].known & columns[column].known
        for name, number in product(columns, np.unique(block[missing & answered]).tolist()):
            if self._keeps(subject, len(source), columns[name].values.shape[1]):
                at = columns[name].known & answered & (block == number)
                _add(f"{self.key} {name} {number}", source, rows[at], columns[name].values[at])
        kept_rows = slice(None) if answered.all() else answered
        found = (torch.from_numpy(columns[name].values[kept_rows]).to(subject.device) for name in ("logits", column))
        return Outputs(subject, source, self.seed, rows[answered], *found)

    def _taken_along(self, subject: Subject, source: Source, column: Column) -> list[Column]:
        """Columns that cost little in the same pass, and would cost a pass of their own later."""
        if column == "logits" or not self.keeps_profiles(subject, source):
            return []
        return [other for other in _ALONG if other != column]

    def keeps_profiles(self, subject: Subject, source: Source) -> bool:
        """Whether a pass that reads neurons leaves every row's profile in the cache."""
        is_slow = subject.budget.passes(1) < _SLOW_MODEL
        return (is_slow or len(source) <= SMALL_SOURCE) and self._keeps(subject, len(source), _PROFILE_WIDTH)

    def _keeps(self, subject: Subject, rows: int, width: int) -> bool:
        size = 4 * rows * width
        is_costly = subject.budget.pass_values > _COSTLY_PASS * width
        return bool(self.key) and size <= store.cache_limit() / 2 and (is_costly or size <= _ALWAYS_KEPT_BYTES)


def _add(entry: str, source: Source, rows: np.ndarray, values: np.ndarray) -> None:
    records = {"row": rows, "values": values, "cut": np.isin(rows, np.fromiter(source.cut, int))}
    if earlier := store.recall(entry):
        others = ~np.isin(earlier["row"], rows)
        records = {name: np.concatenate([earlier[name][others], records[name]]) for name in records}
    store.remember(entry, records)
