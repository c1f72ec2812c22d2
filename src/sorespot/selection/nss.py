"""NSS: rank inputs by how far the sensitive neurons move between an input and its partner.

The partner is the input's unmutated original where those are given, and otherwise a fresh mutant of it.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.data import Batch, Source
from sorespot.errors import InputError
from sorespot.media.mutations import mutate, require_mutations
from sorespot.model import Subject
from sorespot.neural.sensitivity import most_sensitive, paired_sensitivity
from sorespot.passes import Runner, joined
from sorespot.passes.answering import attempted
from sorespot.selection.task import Ranking, Task, outcome
from sorespot.store import Records

SAMPLE_SHARE = 0.1
# The mean has settled long before this; a tenth of a huge pool would add a fifth to the cost.
MAX_SAMPLE = 10_000


def _sensitivities(
    originals: Source | None, seed: int, subject: Subject, pool: Source, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
    def work(batch: Batch) -> dict[str, Tensor]:
        if originals is None:
            partners = mutate(subject.medium, batch.x.to(subject.device), pool.keys(batch.rows, seed), "nss")
        else:
            partners = paired.x[torch.from_numpy(np.isin(paired.rows, batch.rows))]
        logits, moved = paired_sensitivity(subject, batch.x, partners)
        return {"logits": logits, "moved": moved}

    for batch in pool.batches(rows, subject.read_size):
        if originals is not None:
            paired = originals.read(batch.rows)
            kept = np.isin(batch.rows, paired.rows)
            for row in batch.rows[~kept].tolist():
                pool.skipped[row] = f"its original, {originals.ids[row]}: {originals.skipped[row]}"
            batch = Batch(paired.rows, batch.x[torch.from_numpy(kept)], batch.lengths[kept])
        batch, seen = attempted(subject, pool, batch, work)
        if seen:
            yield batch.rows, seen["logits"], seen["moved"].nan_to_num_(0, 0, 0)


def _totals(originals: Source | None, seed: int, subject: Subject, pool: Source, rows: np.ndarray) -> Records:
    layer = subject.default_layer
    total, count = torch.zeros(layer.channels * layer.positions, dtype=torch.double), 0
    for read, _, moved in _sensitivities(originals, seed, subject, pool, rows):
        total, count = total + moved.sum(0).cpu(), count + len(read)
    return {"row": rows[:1], "total": total[None].numpy(), "count": np.array([count])}


def mean_sensitivity(runner: Runner, source: Source, rows: np.ndarray, originals: Source | None = None) -> Tensor:
    runner.subject.require("neurons", "neuron sensitivity", "Use --method auto or gini, or give a PyTorch class.")
    if originals is None:
        require_mutations(source.medium)
    records = runner.local.run(source, partial(_totals, originals, runner.seed), "sensitivity", rows)
    return torch.from_numpy(records["total"].sum(0) / max(1, records["count"].sum()))


def _scores(
    sensitive: Tensor, originals: Source | None, seed: int, subject: Subject, pool: Source, rows: np.ndarray
) -> Records:
    parts: list[Records] = [{"row": rows[:0]}]
    for read, logits, moved in _sensitivities(originals, seed, subject, pool, rows):
        measured = outcome(logits) | {"score": moved[:, sensitive].sum(1)}
        parts.append({"row": read} | {name: values.cpu().numpy() for name, values in measured.items()})
    return joined(parts)


def nss(task: Task) -> Ranking:
    runner, pool, originals = task.runner, task.pool, task.originals
    if originals is not None and len(originals) != len(pool):
        raise InputError(
            f"{originals.name}: has {len(originals)} inputs, but the pool has {len(pool)}. "
            "Give one original for each row of the pool, in the same order."
        )
    sample = runner.sample(pool, min(max(round(SAMPLE_SHARE * len(pool)), 20), MAX_SAMPLE), "nss sample")
    sensitive = most_sensitive(mean_sensitivity(runner, pool, sample, originals))
    records = runner.run(pool, partial(_scores, sensitive, originals, runner.seed), "nss", key=task.key())
    return Ranking.of(records, records["score"])
