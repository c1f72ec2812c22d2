"""Neuron sensitivity, as in NSS (arXiv 2307.11011)."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data import Batch, Source
from sorespot.core.medium.mutations import mutate, require_mutations
from sorespot.core.model import Subject
from sorespot.core.passes import Runner
from sorespot.core.passes.answering import attempted
from sorespot.core.store import Records

SENSITIVE_SHARE = 0.1


def sensitivity(before: Tensor, after: Tensor) -> Tensor:
    """How far each neuron moved under a mutation: (inputs, neurons), higher is more sensitive."""
    return (after - before).abs().flatten(1)


def sensitivities(
    originals: Source | None, seed: int, subject: Subject, pool: Source, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
    """Rows, their logits, and the default layer's sensitivity between each and its original, or else its mutant."""

    def work(batch: Batch) -> dict[str, Tensor]:
        if originals is None:
            partners = mutate(subject.medium, batch.x.to(subject.device), pool.keys(batch.rows, seed), "nss")
        else:
            partners = paired.x[torch.from_numpy(np.isin(paired.rows, batch.rows))]
        own, other = (subject.trace(x, [subject.encoder.default_layer]) for x in (batch.x, partners))
        return {"logits": own.logits, "moved": sensitivity(own.values[0], other.values[0])}

    for batch in pool.batches(rows, subject.encoder.read_size):
        if originals is not None:
            paired = originals.read(batch.rows)
            kept = np.isin(batch.rows, paired.rows)
            for row in batch.rows[~kept].tolist():
                pool.skipped[row] = f"its original, {originals.ids[row]}: {originals.skipped[row]}"
            batch = batch.only(kept)
        batch, seen = attempted(subject, pool, batch, work)
        if seen:
            yield batch.rows, seen["logits"], seen["moved"].nan_to_num_(0, 0, 0)


def _totals(originals: Source | None, seed: int, subject: Subject, pool: Source, rows: np.ndarray) -> Records:
    layer = subject.encoder.default_layer
    total = torch.zeros(layer.channels * layer.positions, dtype=torch.double)
    count = 0
    for read, _, moved in sensitivities(originals, seed, subject, pool, rows):
        total = total + moved.sum(0).cpu()
        count = count + len(read)
    return {"row": rows[:1], "total": total[None].numpy(), "count": np.array([count])}


def mean_sensitivity(runner: Runner, source: Source, rows: np.ndarray, originals: Source | None = None) -> Tensor:
    runner.subject.encoder.require(
        "neurons", "neuron sensitivity", "Use --method auto or gini, or give a PyTorch class."
    )
    if originals is None:
        require_mutations(source.medium)
    records = runner.local.run(source, partial(_totals, originals, runner.seed), "sensitivity", rows)
    return torch.from_numpy(records["total"].sum(0) / max(1, records["count"].sum()))


def most_sensitive(mean_sensitivity: Tensor, share: float = SENSITIVE_SHARE) -> Tensor:
    count = math.ceil(round(share * len(mean_sensitivity), 6))
    return mean_sensitivity.argsort(descending=True, stable=True)[:count]
