"""`diff`: whether a new model may replace an old one."""

import os
from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

import numpy as np

from sorespot.core import notices
from sorespot.core.costs import CostOption, read_costs
from sorespot.core.data.answers import read_answers, with_answers
from sorespot.core.data.entries import several
from sorespot.core.errors import InputError
from sorespot.core.gate import Gate
from sorespot.core.matching import cluster_notes
from sorespot.core.passes.cluster import on_cluster
from sorespot.core.runs.dispatch import command
from sorespot.core.runs.folder import read_run
from sorespot.core.runs.junit import withdraw
from sorespot.core.runs.options import (
    Common,
    Data,
    Labels,
    Model,
    PathLike,
    Saved,
    TrialList,
    amount,
    cluster_column,
    number,
    path_of,
    paths_among,
    positive,
)
from sorespot.core.runs.report import InRun
from sorespot.core.runs.result import Result, saved_folder
from sorespot.core.runs.session import Session, session_for
from sorespot.core.stats.paired import Change
from sorespot.features.diff.blame import blame_layers
from sorespot.features.diff.changes import Changes
from sorespot.features.diff.costs import costs_of
from sorespot.features.diff.report import Findings
from sorespot.features.diff.slices import by_slice
from sorespot.features.diff.versions import Version, class_order, new_model

_MOST_ASKED = 10_000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Diff(Result):
    """`change` is the new accuracy minus the old, and None until a disagreement has a label."""

    verdict: str
    change: float | None
    low: float
    high: float
    fixed: tuple[str, ...]
    regressed: tuple[str, ...]
    to_label: tuple[str, ...]
    layers: dict[str, float]
    """Each layer's share of the blame, highest first. Empty where the weights cannot be mixed."""


def tolerance_of(tolerance: float | str | None) -> float:
    points = 1 if tolerance is None else number(str(tolerance).strip().removesuffix("%"), "--tolerance")
    if not 0 <= points <= 100:
        raise InputError(f"--tolerance is {tolerance}. Give points of accuracy, from 0 to 100.")
    return float(points / 100)


def _name(model: Model, session: Session) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else session.subject.name


def _asked(changes: Changes, gate: Gate, budget: int | str | None) -> np.ndarray:
    """In their random order. Where only a class is in doubt, its rows come first."""
    rows = changes.open
    if gate.in_doubt and not gate.rates_that_are("undecided"):
        is_telling = np.isin(rows, np.concatenate([one.in_doubt for one in gate.in_doubt]))
        rows = rows[np.argsort(~is_telling, kind="stable")]
    if budget is None and len(rows) > _MOST_ASKED:
        notices.skip("labelling pages", f"they hold {_MOST_ASKED:,} of {len(rows):,}; --budget sets the number")
    return rows[: _MOST_ASKED if budget is None else amount(budget, len(changes.disagreements), "--budget")]


def _summary(findings: Findings) -> dict[str, Any]:
    changes, gate, tally = findings.changes, findings.gate, findings.changes.accuracy
    sides = zip((findings.old, findings.new), (changes.old, changes.new), findings.costs or (None, None))

    def change_in(rate: Change) -> dict[str, Any]:
        return {"change": rate.change, "low": rate.interval[0], "high": rate.interval[1]}

    return {
        "verdict": gate.verdict,
        "passed": gate.passed,
        **change_in(tally),
        **(dict(zip(("cost_change", "cost_low", "cost_high"), gate.saving.rise_in_cost)) if gate.saving else {}),
        "p_value": tally.p_value,
        "rates": {
            name: change_in(rate) | {"verdict": rate.verdict(gate.tolerance)} for name, rate in gate.rates.items()
        },
        "labels_needed": gate.needs and sum(gate.needs) if gate.verdict == "undecided" else 0,
        "inputs": changes.size,
        "clusters": changes.clusters.count,
        "disagreements": len(changes.disagreements),
        "fixed": changes.fixed.sum(),
        "regressed": changes.regressed.sum(),
        "unlabelled": changes.unlabelled.sum(),
        "selected": len(findings.asked),
        "by_class": {one.name: {"fixed": one.fixed, "regressed": one.regressed} for one in gate.by_class},
        "worse_classes": [one.name for one in findings.harmed],
        "lost_classes": [one.name for one in gate.lost],
        "slices": len(findings.weak_slices),
        **{
            version.role: {
                "name": version.name,
                "fingerprint": version.subject.fingerprint,
                "accuracy": changes.accuracy_of(matches),
                **({"cost": changes.cost_of(matches, gate.costs)} if gate.costs else {}),
                "threshold": version.subject.card.threshold,
                **(asdict(cost) if cost else {}),
            }
            for version, matches, cost in sides
        },
    }


@command
def diff(
    old: Model,
    new: Model,
    data: Data,
    *,
    labels: Labels | None = None,
    from_: Saved | None = None,
    budget: int | str | None = None,
    tolerance: float | str | None = None,
    cost: CostOption | None = None,
    cluster: str | None = None,
    effort: float = 1,
    encoder: Model | None = None,
    junit: PathLike | None = None,
    ray: str | None = None,
    trials: TrialList | None = None,
    **common: Unpack[Common],
) -> Diff:
    """Say whether a new model may replace an old one, and what it fixes and breaks.

    Parameters
    ----------
    old, new : str, path or torch.nn.Module
        Cards, specs or modules with the same class names. `new` may also be a .safetensors file for the old card.
    data : path, array, (x, y), dict or dataset
        Inputs that neither was trained on. Only those on which they disagree need labels.
    labels : path, saved Diff, dict, or a list of these, optional
        Answers: tables, Label Studio exports, labelled runs, or dicts from id to class.
    from_ : path or saved Diff, optional
        An earlier diff, whose answers and sample are continued.
    budget : int or str, optional
        Ask for at most this many labels: a count, or a percentage of the disagreements.
    tolerance : float, optional
        The change that does not matter, in points of accuracy; by default 1. With `cost`, a point is the cheapest
        mistake on one input in a hundred.
    effort : float, default 1
        Spend this many times as long on finding the layer to blame.
    trials : path or list of (answer, a, b), optional
        For verification models: a VoxCeleb or Kaldi list of trials. By default they are drawn.
    **common
        The options that every function takes, under Other Parameters. `weights` and `layer` are the old model's.

    Returns
    -------
    Diff
        The `verdict`; the `change` in accuracy, from `low` to `high`; the ids that were `fixed`, that `regressed`, and
        those still `to_label`; and the `layers` to blame. It `passed` only if the data shows that the new model is
        not worse by more than the tolerance, and has lost no class.

    Examples
    --------
    >>> result = sorespot.diff("model.toml", "repaired/model.safetensors", "pool.npz", tolerance=40)
    >>> result.passed, result.low <= result.change <= result.high
    (True, True)
    """
    withdraw(junit)
    share = tolerance_of(tolerance)
    amount(budget or 0, 0, "--budget")
    positive(effort=effort)
    earlier = None if from_ is None else read_run(saved_folder(from_), "diff")
    data = saved_folder(data) if isinstance(data, Result) else data
    with session_for("diff", old, data, common, encoder) as session:
        session.refuse_second_opinion()
        model, options = new_model(old, new, common)
        try:
            other = Session("diff", model, data, options, session.noticed)
        except InputError as error:
            raise InputError(f"NEW: {error}") from error
        order = class_order(session.subject, other.subject)
        source, files = session.data_and_answers(data, trials, [*several(labels), *several(earlier and earlier.folder)])
        twin, classes = source.for_medium(other.subject.medium), session.subject.classes
        if cost:
            session.task.require("--cost")
        costs = read_costs(cost, classes)
        for one, rows_of_it in ((session.runner, source), (other.runner, twin)):
            session.task.settle(one, rows_of_it, None)
        if session.subject.behaviour == other.subject.behaviour:
            notices.warn("OLD and NEW have the same weights and settings. Unless only code changed, check their paths.")
            # The cache cannot tell them apart.
            session.runner, other.runner = (replace(s.runner, cached=False) for s in (session, other))
        rows = other.new_rows(twin, session.new_rows(source, np.arange(len(source))))
        own, answers = source.labels(classes), read_answers(files, source, classes, in_part=True)
        y = with_answers(own, answers.labels)
        cluster = cluster_column(source, cluster)
        seed = earlier.summary["sample_seed"] if earlier else session.seed

        with on_cluster(session.runner, session.recipe, ray) as one, on_cluster(other.runner, other.recipe, ray) as two:
            before = Version("old", _name(old, session), one, source, np.arange(len(order)))
            after = Version("new", _name(new, other), two, twin, order)
            changes = Changes.of(before, after, y, rows, cluster, seed)
            slices = by_slice(one, changes)
        if unlabelled := int(changes.unlabelled.sum()):
            notices.skip(
                "labels",
                f"{unlabelled:,} of {len(changes.disagreements):,} disagreements have none. The interval "
                "allows for that; the counts of fixed and regressed inputs leave them out",
            )
        gate = session.subject.task.gate(changes, classes, share, costs)
        findings = Findings(
            before,
            after,
            changes,
            gate,
            cluster_notes(changes.clusters, cluster),
            answers,
            _asked(changes, gate, budget),
            slices,
            blame_layers(before, after, changes, effort),
            costs_of([before, after], [np.flatnonzero(side.answered) for side in (changes.old, changes.new)]),
        )
        step = None
        if len(findings.asked):
            aim = "to reach a verdict" if gate.verdict == "undecided" else "to narrow the interval"
            purpose = f"{aim}, label selection.csv (or use the pages in the report), then go on"
            named = new if isinstance(new, str | os.PathLike) else "NEW"
            step = session.next(
                purpose,
                "diff",
                named,
                data,
                from_=InRun(),
                labels=paths_among(labels) if cluster in source.annotations or source.inputs.names_given else None,
                budget=budget,
                tolerance=tolerance,
                cost=costs and list(costs.words),
                cluster=cluster,
                encoder=encoder,
                trials=trials,
            )
        chosen = {
            "budget": budget,
            "tolerance": tolerance,
            "cost": costs and costs.words,
            "cluster": cluster,
            "encoder": path_of(encoder),
            "effort": effort,
            "junit": junit,
            "ray": ray,
            "trials": path_of(trials),
        }
        return session.finish(
            Diff,
            findings.report(step),
            _summary(findings) | {"sample_seed": seed},
            {"labels": paths_among(labels), "from": earlier and earlier.folder, **chosen},
            findings.files,
            cases=findings.cases,
            verdict=gate.verdict,
            change=changes.accuracy.change,
            low=changes.accuracy.interval[0],
            high=changes.accuracy.interval[1],
            fixed=tuple(source.ids[row] for row in np.flatnonzero(changes.fixed).tolist()),
            regressed=tuple(source.ids[row] for row in np.flatnonzero(changes.regressed).tolist()),
            to_label=tuple(source.ids[row] for row in findings.asked.tolist()),
            layers=findings.blame.shares if findings.blame else {},
        )
