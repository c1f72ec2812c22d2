"""Accuracy against one condition at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.tables import csv_bytes
from sorespot.core.medium.conditions import Condition
from sorespot.core.model import Subject
from sorespot.core.passes import Runner
from sorespot.core.passes.runner import joined
from sorespot.core.runs.report import Section, Table
from sorespot.core.runs.report.charts import Curves, Line
from sorespot.core.store import Records
from sorespot.features.evaluate.scorecard import Scorecard, percent

_SECONDS = 60  # at an effort of 1
_FEWEST = 100  # inputs
_MOST = 2000  # inputs
_CHUNK = 64  # inputs in one cached piece of work


@dataclass(frozen=True)
class Curve:
    condition: Condition
    size: int
    accuracy: np.ndarray
    """On the sample as it is, and then at each strength."""
    low: np.ndarray
    high: np.ndarray


def _decisions(seed: int, subject: Subject, source: Source, rows: np.ndarray) -> Records:
    parts: list[Records] = [{"row": rows[:0]}]
    for batch in source.batches(rows, subject.encoder.read_size):
        x, keys = batch.x.to(subject.device), source.keys(batch.rows, seed)
        logits = [
            subject.logits(condition.applied(subject.medium, x, keys, strength))
            for condition in subject.medium.conditions()
            for strength in condition.strengths
        ]
        decided = torch.stack([subject.head.decide(values) for values in logits], 1)
        answered = torch.stack([values.isfinite().all(1) for values in logits], 1)
        parts.append({"row": batch.rows, "decided": decided.cpu().numpy(), "answered": answered.cpu().numpy()})
    return joined(parts)


def measured_conditions(runner: Runner, scorecard: Scorecard, effort: float) -> list[Curve]:
    subject, conditions = runner.subject, runner.subject.medium.conditions()
    fitting = subject.budget.passes(_SECONDS) // sum(len(condition.strengths) for condition in conditions)
    rows = scorecard.sample(runner, max(1, round(effort * min(_MOST, max(_FEWEST, fitting)))))
    if len(rows) < len(scorecard):
        notices.skip(
            "conditions",
            f"they were measured on {len(rows):,} of {len(scorecard):,} {scorecard.NOUN}s; --effort raises that",
        )
    key, job = runner.cache_key([scorecard.source], conditions), partial(_decisions, runner.seed)
    records = joined(list(runner.chunks(scorecard.source, job, "conditions", rows, _CHUNK, key)))
    sample = scorecard.matches[np.searchsorted(scorecard.rows, records["row"])]
    right = np.stack([replace(sample, answer=answer).right for answer in records["decided"].swapaxes(0, 1)], 1)
    rates = [sample.rate(correct) for correct in (right & records["answered"]).T]
    curves = np.insert(np.reshape(rates, (len(conditions), -1, 3)), 0, sample.accuracy, 1)
    return [Curve(condition, len(sample), *curve.T) for condition, curve in zip(conditions, curves)]


def conditions_csv(curves: Sequence[Curve]) -> bytes:
    rows = (
        [c.condition.name, strength, c.accuracy[at], c.low[at], c.high[at], c.condition.unit, c.size, c.accuracy[0]]
        for c in curves
        for at, strength in enumerate(c.condition.strengths, 1)
    )
    return csv_bytes(["condition", "strength", "accuracy", "low", "high", "unit", "size", "unchanged"], rows)


def _first_to_cost(curve: Curve, points: float) -> str:
    costly = np.flatnonzero(curve.accuracy[1:] <= curve.accuracy[0] - points / 100 + 1e-9)
    return f"{curve.condition.strengths[costly[0]]:g}" if len(costly) else "none tried"


def conditions_section(curves: Sequence[Curve], scorecard: Scorecard) -> Section:
    charts = [
        Curves(
            c.condition.name.replace("jpeg", "JPEG"),
            c.condition.unit,
            "accuracy",
            [Line(range(len(c.accuracy)), c.accuracy, band=(c.low, c.high))],
            x_scale="linear",
            x_names=["none", *(f"{strength:g}" for strength in c.condition.strengths)],
            y_range=(0, 1.02),
        )
        for c in curves
    ]
    rows = [[c.condition.name, c.condition.unit, _first_to_cost(c, 5), _first_to_cost(c, 20)] for c in curves]
    text = (
        f"One at a time, on {curves[0].size:,} {scorecard.NOUN}s, of which {percent(curves[0].accuracy[0])} are "
        "right as they are. Each is applied at the model's own input size. A harsh one may defeat people too."
    )
    table = Table(["Condition", "Unit", "First to cost 5 points", "First to cost 20"], rows)
    return Section("Conditions", text + scorecard.ON_CONDITIONS, table=table, charts=charts)
