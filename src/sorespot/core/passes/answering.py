"""Rows that the model cannot answer are named and left out, and the rest go on."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data import Batch, Source
from sorespot.core.errors import first_line
from sorespot.core.model import Subject
from sorespot.core.model.devices import is_out_of_memory


def _failures(subject: Subject, x: Tensor, start: int = 0) -> dict[int, str]:
    """By halving, since one bad row can spoil its whole batch."""
    try:
        if subject.logits(x).isfinite().all():
            return {}
        reason = "the model's outputs on it are NaN or infinite."
    except Exception as error:
        if is_out_of_memory(error):
            raise
        reason = f"the model fails on it with {type(error).__name__}: {first_line(error)}"
    if len(x) == 1:
        return {start: reason}
    half = len(x) // 2
    return _failures(subject, x[:half], start) | _failures(subject, x[half:], start + half)


def attempted(
    subject: Subject, source: Source, batch: Batch, work: Callable[[Batch], dict[str, Tensor]]
) -> tuple[Batch, dict[str, Tensor]]:
    """The answerable rows, and `work` on them. They are looked for only if the work fails or is not finite."""
    try:
        results = work(batch)
        if all(values.sum().isfinite() for values in results.values() if values.dtype == torch.float32):
            return batch, results
    except Exception as error:
        if is_out_of_memory(error):
            raise
    failures = _failures(subject, batch.x)
    source.skipped |= {int(batch.rows[place]): reason for place, reason in failures.items()}
    batch = batch.only(~np.isin(np.arange(len(batch.rows)), list(failures)))
    return batch, work(batch) if len(batch.rows) else {}
