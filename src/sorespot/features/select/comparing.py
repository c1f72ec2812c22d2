"""`compare`: how well each selection method does on a pool whose labels are known."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.answers import read_answers, with_answers
from sorespot.core.data.classes import Classes
from sorespot.core.data.label_arrays import UNLABELLED, UNSURE, equal
from sorespot.core.errors import InputError
from sorespot.core.runs.options import (
    Common,
    Data,
    Encoders,
    Labels,
    Model,
    TrialList,
    at_least,
    budget_of,
    listed,
    path_of,
)
from sorespot.core.runs.result import Result
from sorespot.core.runs.saved_answers import answer_files
from sorespot.core.runs.session import Session, session_for
from sorespot.features.select.comparison_report import comparison_files, comparison_report, leaderboard
from sorespot.features.select.methods import METHODS, NEED_REFERENCE, Method, method_named
from sorespot.features.select.metrics import Score, scored
from sorespot.features.select.ranking import RankingRequest


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Result):
    rows: tuple[Score, ...]
    pool_error: float


def _all_labels(pool: Source, labels: Any, classes: Classes) -> np.ndarray:
    """A label for every row of the pool, from the data itself or from `labels`."""
    y = with_answers(pool.labels(classes), read_answers(answer_files(labels), pool, classes).labels)
    if len(missing := np.flatnonzero(equal(y, UNLABELLED) | equal(y, UNSURE))):
        raise InputError(
            f'{pool.name}: {len(missing)} inputs have no label, the first being "{pool.ids[missing[0]]}". '
            "compare needs them all: in the data itself, or in a table given with --labels."
        )
    return y


def _unusable_methods(session: Session, reference: Data | None) -> dict[str, str]:
    """The methods that cannot run on this model with this reference, each with the reason."""
    subject = session.subject
    unusable: dict[str, str] = {}
    if reference is None:
        unusable |= dict.fromkeys(NEED_REFERENCE, "it needs --reference")
    for name, refusal in subject.task.cannot.items():
        if name in METHODS:
            first_sentence = refusal.partition(". ")[0]
            unusable[name] = f"it {first_sentence}"
    lacks = subject.encoder.lacks
    if lack := lacks.get("neurons") or lacks.get("new inputs"):
        unusable["nss"] = lack
    if reference is not None and not subject.answers(session.data(reference, "reference")).any():
        unusable |= dict.fromkeys(NEED_REFERENCE, "it needs predictions for the reference")
    return unusable


def compare(
    model: Model,
    pool: Data,
    *,
    methods: str | Sequence[Method] | None = None,
    budgets: int | str | Sequence[int | str] = "5%,10%,15%,20%",
    reference: Data | None = None,
    rounds: int = 1,
    originals: Data | None = None,
    labels: Labels | None = None,
    encoder: Encoders | None = None,
    trials: TrialList | None = None,
    **common: Unpack[Common],
) -> Comparison:
    """Score selection methods on a pool whose labels are known.

    Parameters
    ----------
    model : str, path, torch.nn.Module or DataFrame
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module. For a model that cannot be run,
        "predictions:FILE" or a DataFrame of its predictions.
    pool : path, array, (x, y), dict or dataset
        Inputs with labels of their own, or from `labels`. No method sees those.
    methods : str or list of str, optional
        By default, all that can run.
    budgets : int, str or a list of these, default "5%,10%,15%,20%"
        Counts, or percentages of the pool.
    reference : path, array, (x, y), dict or dataset, optional
        Labelled inputs that the model was not trained on. "datis", "dsa" and "mdsa" need them.
    rounds : int, default 1
        Spend each budget in this many rounds, each of which learns from those before.
    originals : path, array, (x, y), dict or dataset, optional
        For "nss": the unmutated original of each row of the pool, in order.
    labels : path, saved Selection, dict, or a list of these, optional
        The pool's labels, where it has none of its own: tables, Label Studio exports, labelled runs, or dicts from id
        to class.
    encoder : str, path, torch.nn.Module or a list of these, optional
        Pretrained encoders, such as "hf:facebook/dinov2-small", or "auto", which downloads the recommended ones. They
        give the method "auto" a second opinion.
    trials : path or list of (a, b), optional
        For a verification model: a VoxCeleb or Kaldi list of the pool's trials.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Comparison
        `rows`, one for each method and budget, with the columns of comparison.csv; and `pool_error`.

    Examples
    --------
    >>> result = sorespot.compare("model.toml", "pool.npz", methods="gini,random", budgets=10)
    >>> [(row.method, row.selected) for row in result.rows]
    [('gini', 10), ('random', 10)]
    """
    at_least(1, rounds=rounds)
    with session_for("compare", model, pool, common, encoder) as session:
        subject = session.subject
        source = session.data(pool, "pool", trials)
        unusable = _unusable_methods(session, reference)
        if methods:
            names = listed(methods)
        else:
            names = [name for name in METHODS if name not in unusable]
            for name, reason in unusable.items():
                notices.skip(name, reason)
        rankers = {name: method_named(name) for name in names}
        counts = {str(budget): budget_of(budget, len(source), "--budgets") for budget in listed(budgets) or [""]}
        y = _all_labels(source, labels, subject.classes)

        request = RankingRequest(
            replace(session.runner, cached=False),  # a cached pass would make the times meaningless
            source,
            reference=None if reference is None else session.unseen(reference, "reference"),
            originals=None if originals is None else session.data(originals, "originals"),
            needed=max(counts.values()),
            encoders=session.encoders,
        )
        subject.task.settle(session.runner, source, y)
        for name in rankers.keys() & NEED_REFERENCE:
            request.require_reference(name)

        rows = []
        for name, rank in notices.track(rankers.items(), "methods"):
            started = time.perf_counter()
            ranking = rank(request)
            seconds = time.perf_counter() - started
            rows += [scored(name, ranking, seconds, y, budget, size, rounds) for budget, size in counts.items()]

        pool_error = float((~equal(y[ranking.rows], ranking.predicted)).mean())
        best = leaderboard(rows)[0]
        step = session.next(
            "select with it", "select", pool, budget=best.budget, method=best.method, reference=reference, trials=trials
        )
        return session.finish(
            Comparison,
            comparison_report(rows, pool_error, len(ranking.rows), step),
            {"pool_error": pool_error, "pool_size": len(source), "comparison": [asdict(row) for row in rows]},
            {"methods": names, "budgets": list(counts), "rounds": rounds, "trials": path_of(trials)},
            lambda: comparison_files(rows),
            rows=tuple(rows),
            pool_error=pool_error,
        )
