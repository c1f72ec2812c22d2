"""Inputs with ids and perhaps labels, read a batch at a time."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices, randomness, store
from sorespot.core.data.classes import Classes
from sorespot.core.data.metadata import Metadata, MetadataReader, heading_of
from sorespot.core.data.values import Column
from sorespot.core.data.workers import ahead, decoders_for
from sorespot.core.errors import InputError, UnreadableError, first_few, suggestion
from sorespot.core.medium import NO_SIGNAL, Fitted, Medium
from sorespot.core.stats.clusters import Clusters

T = TypeVar("T")
NOT_FINITE = "holds NaN or infinite values."
_ROWS_ALONE = ("none", "id")
"""What `--cluster` takes, besides a column. Either says that the rows are independent, as each has its own id."""


@dataclass(frozen=True)
class Batch:
    rows: np.ndarray
    """Positions in the source. Unreadable ones are missing."""
    x: Tensor
    lengths: np.ndarray
    sizes: np.ndarray | None = None
    """As in `Fitted`."""

    def only(self, kept: np.ndarray) -> "Batch":
        sizes = None if self.sizes is None else self.sizes[kept]
        return Batch(self.rows[kept], self.x[torch.from_numpy(kept)], self.lengths[kept], sizes)


def says_independent(column: str | None) -> bool:
    """Whether this value of `--cluster` makes each row a cluster of its own."""
    return column in _ROWS_ALONE


class Source(ABC):
    """Subclasses load rows; this class keeps account of what was skipped or cut."""

    fitted = False
    """Its inputs were written in the model's own shape, and are not resized or cropped again."""

    def __init__(self, name: str, medium: Medium, ids: Sequence[str], path: Path | None = None) -> None:
        if not len(ids):
            raise InputError(f"{name}: no {medium.name} inputs found. Check the path, and the card's medium.")
        if not isinstance(ids, RowNumbers) and len(set(ids)) < len(ids):
            repeated = Counter(ids).most_common(1)[0][0]
            raise InputError(f'{name}: the id "{repeated}" appears more than once. Give each row its own.')
        self.name = name
        self.medium = medium
        self.ids = ids
        self.path = path
        self.skipped: dict[int, str] = {}
        self.cut: set[int] = set()
        self.read_metadata: MetadataReader = dict
        self.annotations: Metadata = {}
        self.label_headings: Sequence[str] = ()
        """Further columns that turned out to hold labels."""
        self.names_given: dict[int, str] = {}
        """By row, from files of labels that were read before the rows were put together."""
        self._columns: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def _load(self, rows: np.ndarray) -> Batch:
        """Without the rows that cannot be read or are not finite, which it notes as skipped."""

    @abstractmethod
    def _raw(self, row: int) -> object:
        """The input as it is stored, whatever model reads it."""

    @abstractmethod
    def labels(self, classes: Classes) -> np.ndarray:
        """Each row's class position, negative where it has none."""

    @property
    def inputs(self) -> "Source":
        """The images or clips that its rows are made of."""
        return self

    def inputs_of(self, rows: np.ndarray) -> np.ndarray:
        """(rows, parts): which of its `inputs` each is made of."""
        return rows[:, None]

    @property
    def is_sorted_by_class(self) -> bool:
        return bool(self.path and self.path.is_dir())

    def how_to_label(self, classes: Classes) -> str:
        return (
            f"Put the files in subfolders named for the model's classes ({first_few(classes.names, 3)}), "
            "or add a label column or a y array."
        )

    def given_clusters(self, rows: np.ndarray, column: str | None, y: np.ndarray) -> Clusters | None:
        """Those that need no pass through the model. `y` is for the whole source."""
        return Clusters(self.grouped(column, np.arange(len(self)))[rows]) if column else None

    def cluster_column(self, name: str) -> str:
        """The heading that `--cluster` names, or one of the words for independent rows."""
        heading = heading_of(name)
        if heading == "none" and heading in self.metadata():
            raise InputError(
                f'--cluster {name} says that the rows are independent, but {self.name} also has a column "{name}". '
                "To group by that column, rename it. For independent rows, say --cluster id."
            )
        return heading if says_independent(heading) else self.column_named(name, "--cluster")

    def can_group_by(self, column: str | None) -> bool:
        return says_independent(column) or column in self.metadata()

    def grouped(self, column: str, otherwise: np.ndarray) -> np.ndarray:
        """A number for each value of a column. Rows without one are grouped by `otherwise`."""
        if says_independent(column):
            return np.arange(len(self))
        numbers: dict[object, int] = {}
        values = list(self.column(column))
        if empty := sum(not value for value in values):
            notices.skip("--cluster", f"{empty:,} of {len(values):,} rows have no {column}, and are not grouped by it")
        return np.array([numbers.setdefault(value or otherwise[row], row) for row, value in enumerate(values)])

    def companions(self, rows: Sequence[int]) -> tuple[dict[str, dict[int, str]], Iterable[tuple[str, bytes]]]:
        """The further columns and files that these rows need, where they are saved as labelled data."""
        return {}, ()

    def metadata(self) -> Metadata:
        """The further columns of its table, and of the tables that gave its labels."""
        columns = {**self._metadata, **self.annotations}
        return {heading: values for heading, values in columns.items() if heading not in self.label_headings}

    def column(self, heading: str) -> Column:
        """One of the further columns, read for grouping by."""
        cells = self.metadata()[heading]
        if heading not in self._columns or self._columns[heading].cells is not cells:
            self._columns[heading] = Column(heading, cells)
        return self._columns[heading]

    def column_named(self, name: str, where: str) -> str:
        """The heading of one of the further columns, as a user typed it."""
        if (heading := heading_of(name)) in (columns := self.metadata()):
            return heading
        raise InputError(
            f'{where}: {self.name} has no further column "{name}". '
            + (
                suggestion(heading, columns)
                if columns
                else "Give the data as a table with that column, or give the table with --labels."
            )
        )

    @cached_property
    def _metadata(self) -> Metadata:
        return self.read_metadata()

    @cached_property
    def fingerprint(self) -> str | None:
        """Changes when the inputs do. None where that cannot be known, which rules out caching."""
        return None

    @property
    def edition(self) -> str | None:
        """The same, but it outlasts a copy or a fresh checkout. So it may miss a change, and no cache trusts it."""
        if self.inputs is self:
            return self.fingerprint
        return self.inputs.edition and store.fingerprint(self.inputs.edition, len(self))

    def for_medium(self, medium: Medium) -> Self:
        """The same rows, as another model takes them."""
        twin = copy.copy(self)
        twin.medium = medium
        twin.skipped = {}
        twin.cut = set()
        twin.suit_medium()
        return twin

    def suit_medium(self) -> None:  # noqa: B027
        """Adapt the medium to the way in which these inputs are stored."""

    def file(self, row: int) -> Path | None:
        return None

    def digest(self, row: int) -> str:
        """The leading letter stops a spreadsheet from taking it for a number."""
        return "h" + store.fingerprint(self._raw(row))[:11]

    def format_1_digest(self, row: int) -> str:
        return self.digest(row)

    def keys(self, rows: np.ndarray, seed: int) -> np.ndarray:
        """Each row's own randomness."""
        return randomness.keys_of((self.ids[row] for row in rows.tolist()), seed)

    def read(self, rows: np.ndarray) -> Batch:
        if not len(rows):
            return Batch(rows, torch.zeros(0, *self.medium.shape), rows)
        try:
            batch = self._load(rows)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error
        self.cut.update(batch.rows[batch.lengths > self.medium.shape[-1]].tolist())
        return batch if self.fitted else self._without(batch, self.medium.without_signal(batch.x))

    def _without(self, batch: Batch, faults: Mapping[int, str]) -> Batch:
        """`faults` are reasons, by place in the batch."""
        if not faults:
            return batch
        self.skipped |= {int(batch.rows[place]): reason for place, reason in faults.items()}
        return batch.only(~np.isin(np.arange(len(batch.rows)), list(faults)))

    def with_signal(self, rows: np.ndarray) -> np.ndarray:
        """Which of these rows, once read, hold anything to judge. The others are in no measure."""
        return ~np.isin(rows, [row for row, reason in self.skipped.items() if NO_SIGNAL in reason])

    def batches(self, rows: np.ndarray, size: int, first: int | None = None, pinned: bool = False) -> Iterator[Batch]:
        """The next batch is decoded while the caller works on this one. `pinned` memory goes faster to a GPU.

        Nothing runs beside the first, so it may be smaller: sizes then double from `first` up to `size`.
        """
        parts = []
        step = first or size
        while len(rows):
            parts.append(rows[:step])
            rows = rows[step:]
            step = min(2 * step, size)
        read = (batch for batch in ahead(self.read, parts) if len(batch.rows))
        return ahead(lambda batch: replace(batch, x=batch.x.pin_memory()), read) if pinned else read

    def nothing_readable(self) -> InputError:
        row, reason = next(iter(self.skipped.items()))
        return InputError(f"{self.name}: none of its inputs can be used. {self.ids[row]}: {reason}")

    def _one_by_one(self, rows: np.ndarray, fetch: Callable[[int], T], fit: Callable[[T], Fitted]) -> Batch:
        """A batch of the rows that can be read.

        Inputs are fetched in turn, since a user's data set need not be safe for threads, and fitted side by side.
        """
        x = np.empty((len(rows), *self.medium.shape), np.float32)
        lengths = np.zeros(len(rows), np.int64)
        sizes = np.zeros((len(rows), 2), np.int64)
        is_read = np.zeros(len(rows), bool)

        def fetched() -> Iterator[tuple[int, T]]:
            for place, row in enumerate(rows.tolist()):
                try:
                    yield place, fetch(row)
                except UnreadableError as error:
                    self.skipped[row] = str(error)

        def fill(item: tuple[int, T]) -> None:
            place, value = item
            try:
                fitted = fit(value)
                # Checked here, since over a whole batch it would keep every decoder waiting.
                if not np.isfinite(values := fitted.x.numpy()).all():
                    raise UnreadableError(NOT_FINITE)
            except UnreadableError as error:
                self.skipped[int(rows[place])] = str(error)
                return
            x[place] = values[0]
            lengths[place] = fitted.lengths[0]
            is_read[place] = True
            sizes[place] = 0 if fitted.sizes is None else fitted.sizes[0]

        rest = fetched()
        if first := next(rest, None):  # it shows whether threads would pay
            threads = decoders_for(first[1], self.medium.shape)
            items = chain([first], rest)
            list(ahead(fill, items, threads) if threads > 1 else map(fill, items))
        batch = Batch(rows, torch.from_numpy(x), lengths, sizes)
        return batch if is_read.all() else batch.only(is_read)


class RowNumbers(Sequence[str]):
    """The ids "0", "1", ..., without a million strings in memory."""

    def __init__(self, count: int) -> None:
        self._rows = range(count)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> str:  # type: ignore[override]
        return str(self._rows[index])

    def __iter__(self) -> Iterator[str]:
        return map(str, self._rows)

    def __repr__(self) -> str:
        return repr(self._rows)
