"""The table of outputs of a model that is known only by its predictions."""

from dataclasses import dataclass

import numpy as np
import torch

from sorespot.core.data import Source
from sorespot.core.model import Subject
from sorespot.core.model.recorded import Recorded
from sorespot.core.passes.table import Column, Outputs, OutputTable


@dataclass(frozen=True)
class RecordedTable(OutputTable):
    """Logits come from the file, and the other columns from the viewer, whose table this is kept as."""

    def read(self, subject: Subject, source: Source, rows: np.ndarray, column: Column = "logits") -> Outputs:
        assert isinstance(subject, Recorded)
        is_answered = subject.answers(source)[rows]
        source.skipped |= dict.fromkeys(rows[~is_answered].tolist(), f"{subject.name} has no prediction for it.")
        rows = rows[is_answered]
        seen = None
        if column == "profile" or (column != "logits" and subject.has_embedding):
            rows = (seen := super().read(subject.viewer, source, rows, column)).rows
        logits = subject.recorded_logits(source, rows)
        values = logits if column == "logits" else logits - logits.mean(1, keepdim=True)
        if seen and column == "neurons":
            values = torch.cat([seen.values[:, : -seen.logits.shape[1]], values], 1)
        elif seen:
            values = seen.values
        return Outputs(subject, source, self.seed, rows, logits, values)
