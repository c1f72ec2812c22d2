"""`compare`: how well each selection method does on a pool whose labels are known."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

import numpy as np

from sorespot import notices
from sorespot.api.options import Common, at_least, budget_of, listed
from sorespot.api.session import session_for
from sorespot.data import Source
from sorespot.data.answers import read_answers
from sorespot.data.classes import UNLABELLED, UNSURE, Classes
from sorespot.errors import InputError
from sorespot.outputs.comparison import comparison_files, comparison_report, leaderboard
from sorespot.runs.result import Result
from sorespot.runs.saved_answers import answer_files
from sorespot.selection.methods import METHODS, NEED_REFERENCE, method_named
from sorespot.selection.metrics import Score, scored
from sorespot.selection.task import Task


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Result):
    rows: tuple[Score, ...]
    pool_error: float


def _all_labels(pool: Source, labels: Any, classes: Classes) -> np.ndarray:
    y = pool.labels(classes).copy()
    for row, label in read_answers(answer_files(labels), pool, classes).labels.items():
        y[row] = label
    if len(missing := np.flatnonzero(np.isin(y, (UNLABELLED, UNSURE)))):
        raise InputError(
            f'{pool.name}: {len(missing)} inputs have no label, the first being "{pool.ids[missing[0]]}". '
            "compare needs them all: in the data itself, or in a table given with --labels."
        )
    return y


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
        for name in () if methods else unusable:
            notices.skip(name, "it needs --reference" if name in NEED_REFERENCE else subject.lacks["neurons"])
        rankers = {name: method_named(name) for name in names}
        counts = {str(budget): budget_of(budget, len(source), "--budgets") for budget in listed(budgets) or [""]}
        y = _all_labels(source, labels, subject.classes)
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
            seconds = time.perf_counter() - started
            rows += [scored(name, ranking, seconds, y, budget, size, rounds) for budget, size in counts.items()]

        pool_error, best = float((y[ranking.rows] != ranking.predicted).mean()), leaderboard(rows)[0]
        step = session.next(
            "select with it", "select", pool, budget=best.budget, method=best.method, reference=reference
        )
        return session.finish(
            Comparison,
            comparison_report(rows, pool_error, len(ranking.rows), step),
            {"pool_error": pool_error, "pool_size": len(source), "comparison": [asdict(row) for row in rows]},
            {"methods": names, "budgets": list(counts), "rounds": rounds},
            lambda: comparison_files(rows),
            rows=tuple(rows),
            pool_error=pool_error,
        )
