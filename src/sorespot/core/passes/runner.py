"""Passes of a model with a head, which read its table of outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.model import Subject
from sorespot.core.model.recorded import Recorded
from sorespot.core.passes import precision
from sorespot.core.passes.chunks import ChunkRunner, joined
from sorespot.core.passes.recorded import RecordedTable
from sorespot.core.passes.table import MOST_BLOCK_ROWS, Column, Outputs, OutputTable, block_rows
from sorespot.core.store import Records

_BLOCKS_ON_A_GPU = 32
"""Of the table, in one chunk. Reading ahead starts afresh in each chunk, and a GPU would wait for it."""

Measure = Callable[[Outputs], Mapping[str, Tensor]]
"""From a batch of the table's rows to a few numbers for each."""


def measure_rows(
    table: OutputTable, column: Column, measure: Measure, subject: Subject, source: Source, rows: np.ndarray
) -> Records:
    parts: list[Records] = [{"row": rows[:0]}]
    for batch in table.read(subject, source, rows, column).batches(subject.encoder.read_size):
        parts.append({"row": batch.rows} | {name: values.cpu().numpy() for name, values in measure(batch).items()})
    return joined(parts)


@dataclass(frozen=True)
class Runner(ChunkRunner[Subject]):
    _agreements: dict[tuple[Subject, Source], precision.Agreement] = field(
        default_factory=dict, compare=False, repr=False
    )

    @property
    def viewing(self) -> "Runner":
        """For what an input looks like, whether or not the model has an answer for it."""
        return replace(self, subject=self.subject.viewer)

    def table(self, source: Source) -> OutputTable:
        if isinstance(self.subject, Recorded):
            viewers = self.viewing.table(source)
            return RecordedTable(viewers.key, viewers.seed, viewers.precision)
        unseeded = replace(self, seed=0)
        used = unseeded._precision_for(source)
        return OutputTable(unseeded._key([source], "outputs", source.fitted, used), self.seed, used)

    def _precision_for(self, source: Source) -> str:
        if self.subject.precision == "fp32":
            return "fp32"
        if (pair := (self.subject, source)) not in self._agreements:
            rows = self.sample(source, precision.sample_size(self.subject), "precision")
            self._agreements[pair] = precision.tried(*pair, rows)
        notices.skip(f"bf16 on {Path(source.name).name}", self._agreements[pair].finding)
        return self.subject.precision if self._agreements[pair].agrees else "fp32"

    def read(self, source: Source, rows: np.ndarray, column: Column = "logits") -> Outputs:
        """Those of the rows that can be read, and that the model can answer."""
        outputs = self._outputs(source, rows, column)
        if len(rows) and not len(outputs.rows):
            raise source.nothing_readable()
        return outputs

    def _outputs(self, source: Source, rows: np.ndarray, column: Column) -> Outputs:
        return self.table(source).read(self.subject, source, rows, column)

    def measure(
        self,
        source: Source,
        measure: Measure,
        task: str,
        rows: np.ndarray | None = None,
        key: str | None = None,
        column: Column = "logits",
    ) -> Records:
        """Records for all the rows that can be read and answered."""
        job = partial(measure_rows, self.table(source), column, measure)
        is_fast = self.subject.device.type != "cpu" and not self.workers
        size = min(MOST_BLOCK_ROWS, _BLOCKS_ON_A_GPU * block_rows(self.subject)) if is_fast else None
        return self.run(source, job, task, rows, key, size)

    def block_rows(self) -> int:
        return block_rows(self.subject)
