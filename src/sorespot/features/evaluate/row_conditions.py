"""The accuracy of a model with a head, under one condition at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import torch

from sorespot.core.data import Source
from sorespot.core.matches import Matches
from sorespot.core.model import Subject
from sorespot.core.passes import Runner, joined
from sorespot.core.store import Records
from sorespot.features.evaluate.scorecard import Curve

_SECONDS = 60  # at an effort of 1
_FEWEST = 100  # inputs
_MOST = 2000  # inputs
_CHUNK = 64  # inputs in one cached piece of work


def _decisions(seed: int, subject: Subject, source: Source, rows: np.ndarray) -> Records:
    parts: list[Records] = [{"row": rows[:0]}]
    for batch in source.batches(rows, subject.encoder.read_size):
        x = batch.x.to(subject.device)
        keys = source.keys(batch.rows, seed)
        logits = [
            subject.logits(condition.applied(subject.medium, x, keys, strength))
            for condition in subject.medium.conditions()
            for strength in condition.strengths
        ]
        decided = torch.stack([subject.head.decide(values) for values in logits], 1)
        answered = torch.stack([values.isfinite().all(1) for values in logits], 1)
        parts.append({"row": batch.rows, "decided": decided.cpu().numpy(), "answered": answered.cpu().numpy()})
    return joined(parts)


def measured_conditions(
    runner: Runner, source: Source, matches: Matches, sample: Callable[[int], np.ndarray], effort: float
) -> list[Curve]:
    """`sample` draws so many of the answered rows."""
    subject = runner.subject
    conditions = subject.medium.conditions()
    fitting = subject.budget.passes(_SECONDS) // sum(len(condition.strengths) for condition in conditions)
    rows = sample(max(1, round(effort * min(_MOST, max(_FEWEST, fitting)))))
    key = runner.cache_key([source], conditions)
    records = joined(list(runner.chunks(source, partial(_decisions, runner.seed), "conditions", rows, _CHUNK, key)))
    seen = matches[np.searchsorted(matches.rows, records["row"])]
    right = np.stack([replace(seen, answer=answer).right for answer in records["decided"].swapaxes(0, 1)], 1)
    rates = (seen.rate(correct) for correct in (right & records["answered"]).T)
    return [Curve(one, len(seen), [seen.accuracy, *islice(rates, len(one.strengths))]) for one in conditions]
