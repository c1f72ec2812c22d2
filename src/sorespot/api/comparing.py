"""`compare`: how well each selection method does on a pool whose labels are known."""

import time
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields, replace
from typing import Any, Unpack

import numpy as np

from sorespot import notices
from sorespot.api.options import Common, at_least, budget_of, listed
from sorespot.api.session import session_for
from sorespot.data.answers import read_answers
from sorespot.data.classes import UNLABELLED, UNSURE
from sorespot.data.tables import csv_bytes
from sorespot.errors import InputError
from sorespot.runs.report import Bar, Report, Section, Table
from sorespot.runs.result import Result
from sorespot.selection.methods import METHODS, NEED_REFERENCE, method_named
from sorespot.selection.metrics import apfd, fault_types, simulated_order
from sorespot.selection.task import Task


@dataclass(frozen=True)
class Score:
    method: str
    budget: str
    selected: int
    faults: int
    fdr: float
    fault_types: int
    apfd: float | None
    seconds: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Result):
    rows: tuple[Score, ...]
    pool_error: float


def compare(
    model: Any,
    pool: Any,
    *,
    methods: str | Sequence[str] | None = None,
    budgets: int | str | Sequence[int | str] = "5%,10%,15%,20%",
    reference: Any = None,
    rounds: int = 1,
    originals: Any = None,
    labels: Any = None,
    **common: Unpack[Common],
) -> Comparison:
    """Score selection methods on a labelled pool. `labels` may hold the pool's labels, by id."""
    at_least(1, rounds=rounds)
    with session_for("compare", model, pool, common) as session:
        subject, source = session.subject, session.data(pool, "pool")
        unusable = NEED_REFERENCE * (reference is None) + ("nss",) * (not subject.can("neurons"))
        names = listed(methods) if methods else [name for name in METHODS if name not in unusable]
        rankers = {name: method_named(name) for name in names}
        counts = {str(budget): budget_of(budget, len(source), "--budgets") for budget in listed(budgets) or [""]}
        y = source.labels(subject.classes).copy()
        for row, label in read_answers(labels, source, subject.classes).labels.items():
            y[row] = label
        if len(missing := np.flatnonzero(np.isin(y, (UNLABELLED, UNSURE)))):
            raise InputError(
                f'{source.name}: {len(missing)} inputs have no label, the first being "{source.ids[missing[0]]}". '
                "compare needs them all: in the data itself, or in a table given with --labels."
            )
        task = Task(
            replace(session.runner, cached=False),  # a cached pass would make the times meaningless
            source,
            None if reference is None else session.unseen(reference, "reference"),
            None if originals is None else session.data(originals, "originals"),
            needed=max(counts.values()),
        )
        for name in rankers.keys() & NEED_REFERENCE:
            task.require_reference(name)
        rows = []
        for name, rank in notices.track(rankers.items(), "methods"):
            started = time.perf_counter()
            ranking = rank(task)
            ranking_seconds, truth = time.perf_counter() - started, y[ranking.rows]
            for budget, size in counts.items():
                started = time.perf_counter()
                order = simulated_order(ranking, y, size, rounds)
                seconds = round(ranking_seconds + time.perf_counter() - started, 3)
                wrong, top = (truth != ranking.predicted)[order], order[:size]
                faults, kinds = int(wrong[:size].sum()), fault_types(truth[top], ranking.predicted[top])
                rows.append(Score(name, budget, len(top), faults, faults / len(top), kinds, apfd(wrong), seconds))

        pool_error, budget = float(wrong.mean()), rows[0].budget
        first = sorted((row for row in rows if row.budget == budget), key=lambda row: -row.fdr)
        table = [
            [row.method, *(Bar(r.fdr) for r in rows if r.method == row.method), row.fault_types, row.seconds]
            for row in first
        ]
        report = Report(
            f"At a budget of {budget}, {first[0].method} finds the most faults: {first[0].fdr:.1%} of what it selects.",
            notes=[f"  {row.method:8} {row.fdr:6.1%}  {row.fault_types} fault types" for row in first],
            figures=[(f"{pool_error:.1%}", f"of the pool's {len(truth):,} inputs are misclassified")],
            sections=[
                Section(
                    "Fault detection rate",
                    "The share of the selected inputs that the model gets wrong, at each budget.",
                    table=Table(["Method", *counts, f"Fault types at {budget}", "Seconds"], table),
                )
            ],
            next=session.next(
                "select with it", "select", pool, budget=budget, method=first[0].method, reference=reference
            ),
        )
        return session.finish(
            Comparison,
            report,
            {"pool_error": pool_error, "pool_size": len(source), "comparison": [asdict(row) for row in rows]},
            {"methods": names, "budgets": list(counts), "rounds": rounds},
            lambda: [("comparison.csv", csv_bytes([field.name for field in fields(Score)], map(astuple, rows)))],
            rows=tuple(rows),
            pool_error=pool_error,
        )
