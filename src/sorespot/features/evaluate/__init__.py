"""`evaluate`: how good a model is on labelled data, where it is weak, and whether that is good enough."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from sorespot.core import notices
from sorespot.core.costs import CostOption, read_costs
from sorespot.core.data import Source
from sorespot.core.data.answers import read_answers, with_answers
from sorespot.core.data.classes import Classes
from sorespot.core.data.entries import several
from sorespot.core.data.label_arrays import is_partly_known
from sorespot.core.data.labelled import no_labels
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.matching import cluster_notes
from sorespot.core.passes import Runner
from sorespot.core.passes.cluster import on_cluster
from sorespot.core.runs.dispatch import command
from sorespot.core.runs.junit import withdraw
from sorespot.core.runs.options import (
    Common,
    Data,
    Labels,
    Model,
    PathLike,
    TrialList,
    cluster_column,
    number,
    path_of,
    paths_among,
    positive,
)
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import session_for
from sorespot.core.slices import Slice, find_slices
from sorespot.core.stats.thresholds import TARGET_PRIOR
from sorespot.features.evaluate.classes import class_results
from sorespot.features.evaluate.conditions import measured_conditions
from sorespot.features.evaluate.costs import CostFindings
from sorespot.features.evaluate.groups import groups_of
from sorespot.features.evaluate.leaks import LeakFindings
from sorespot.features.evaluate.report import Findings, Part
from sorespot.features.evaluate.rules import read_rule
from sorespot.features.evaluate.scorecard import Scorecard
from sorespot.features.evaluate.suspects import Suspects


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Evaluation(Result):
    accuracy: float
    low: float
    high: float
    recall: dict[str, float]
    """Of each class that the data has."""
    slices: dict[str, tuple[str, ...]]
    """The ids of each confirmed slice by its name, most important first."""
    broken: tuple[str, ...]
    """The rules that do not hold."""


def _labels(kind: type[Scorecard], source: Source, classes: Classes, files: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Every row's label, and the rows that have one."""
    y = with_answers(source.labels(classes), read_answers(files, source, classes, in_part=True).labels)
    rows = np.flatnonzero(kind.judges(y))
    if not len(rows):
        raise no_labels(source, classes)
    if len(rows) < len(y):
        notices.skip(
            "unlabelled rows",
            f"{len(y) - len(rows):,} of {len(y):,} have no label. The figures hold for all only if the labelled "
            "ones are a random sample; `select`'s picks are not",
        )
    if partial := int(is_partly_known(y).sum()):
        notices.skip("unknown labels", f"{partial:,} rows have some, and are judged on their other labels")
    return y, rows


def _slices(runner: Runner, scorecard: Scorecard) -> list[Slice]:
    seen = scorecard.matches[scorecard.matches.answered]
    return find_slices(
        runner,
        scorecard.source,
        seen.rows,
        ~seen.right,
        scorecard.strata(seen.truth),
        seen.clusters,
        scorecard.strata(seen.answer),
    )


@command
def evaluate(
    model: Model,
    data: Data,
    *,
    labels: Labels | None = None,
    trials: TrialList | None = None,
    far: float | str | Sequence[float | str] | None = None,
    target_prior: float | str | None = None,
    by: str | Sequence[str] | None = None,
    cluster: str | None = None,
    train: Data | None = None,
    cost: CostOption | None = None,
    conditions: bool = False,
    effort: float = 1,
    require: str | Sequence[str] | None = None,
    encoder: Model | None = None,
    junit: PathLike | None = None,
    ray: str | None = None,
    **common: Unpack[Common],
) -> Evaluation:
    """Measure a model on labelled data, find where it is weak, and gate on it.

    Parameters
    ----------
    data : path, array, (x, y), dict or dataset
        Labelled inputs that the model was not trained on.
    labels : path, saved Selection, dict or list of them, optional
        Labels for the inputs, or their speakers. They win over the data's own.
    far : float, str or list of them, optional
        For a verification model: also give the threshold for this rate of false accepts, such as "0.5%".
    target_prior : float or str, optional
        For a verification model: the share of true trials that minDCF assumes. By default 0.01; VoxSRC's is 0.05.
    by : str or list of str, optional
        Columns of the data's table. Each value gets its own accuracy.
    train : path, array, (x, y), dict or dataset, optional
        The inputs that the model was trained on. Copies of them are listed, and left out of every measure.
    conditions : bool, default False
        Also measure accuracy under blur, darkness, noise and the like, at five strengths.
    effort : float, default 1
        Scales the sample that `conditions` uses.
    require : str or list of str, optional
        Rules, such as "accuracy>=0.9", "recall[*]>=50%", "low(recall[defect,type=mono])>=0.8" or "cost<=0.3".
    junit : str or path, optional
        Also write the rules' outcomes to this file, as JUnit XML.
    ray : str, optional
        Run on Ray: "local", or the address of a cluster.

    Returns
    -------
    Evaluation
        The `accuracy` with its 95% interval from `low` to `high`, each class's `recall`, the weak `slices`, and the
        rules that are `broken`. It `passed` if none is.

    Examples
    --------
    >>> result = sorespot.evaluate("model.toml", "reference.npz", require=["accuracy>=50%", "recall[*]>0"])
    >>> result.passed, result.broken
    (True, ())
    """
    withdraw(junit)
    positive(effort=effort)
    rates = [float(number(rate, "--far")) for rate in several(far)]
    if not all(0 < rate < 1 for rate in rates):
        raise InputError("--far is a rate. Write it like 0.005 or 0.5%.")
    prior = TARGET_PRIOR if target_prior is None else float(number(target_prior, "--target-prior"))
    if not 0 < prior <= 0.5:
        raise InputError("--target-prior is a share of at most a half. Write it like 0.05 or 5%.")
    if junit is not None and not require:
        raise InputError('--junit reports on rules, and there is none. Add one, such as --require "accuracy>=0.9".')
    with session_for("evaluate", model, data, common, encoder) as session:
        session.refuse_second_opinion()
        subject, (source, files) = session.subject, session.data_and_answers(data, trials, labels)
        kind = subject.task.scorecard
        if rates or target_prior:
            subject.task.require("--far" if rates else "--target-prior")
        if conditions:
            subject.encoder.require("new inputs", "--conditions", "Give the model itself, or leave it out.")
        if cost:
            subject.task.require("--cost")
        costs = read_costs(cost, subject.classes)
        y, rows = _labels(kind, source, subject.classes, files)
        columns = dict.fromkeys(source.column_named(name, "--by") for name in several(by))
        cluster = cluster_column(source, cluster)
        rules = [read_rule(text, kind, subject.classes, source, costs) for text in several(require)]
        rows = session.new_rows(source, rows)
        trained_on = None if train is None else session.single_inputs(train, "train")
        with on_cluster(session.runner, session.recipe, ray) as runner:
            subject.task.settle(runner, source, y)
            scorecard, looks = kind.measured(runner, source, y, rows, cluster)
            leaks = LeakFindings.of(scorecard, trained_on) if trained_on else None
            if leaks:
                looks = looks if looks is None else looks[leaks.is_kept[scorecard.matches.answered]]
                scorecard = scorecard[leaks.is_kept]
            scorecard = replace(scorecard.wanting(rates, prior), costs=costs)
            slices = _slices(runner, scorecard)
            curves = measured_conditions(runner, scorecard, effort) if conditions else []
        if absent := [name for name, size in zip(subject.classes.names, scorecard.class_counts()[1]) if not size]:
            notices.skip(
                "classes", f"no input here is of {count(len(absent), 'class', 'classes')} ({first_few(absent, 3)})"
            )
        groups = {column: groups_of(scorecard, column) for column in columns}
        suspects = (
            Suspects.of(scorecard, looks)
            if looks is not None and "suspected labels" not in subject.task.cannot
            else None
        )
        outcomes, on_clusters = (
            [rule.judged(scorecard) for rule in rules],
            cluster_notes(scorecard.matches.clusters, cluster),
        )
        parts: list[Part] = [part for part in (leaks, costs and CostFindings.of(scorecard, costs)) if part]
        findings = Findings(
            scorecard,
            class_results(scorecard),
            slices,
            suspects,
            on_clusters,
            groups,
            curves,
            outcomes,
            parts,
            leaks,
            session.runner,
        )
        options: dict[str, Any] = {"labels": paths_among(labels), "by": list(columns), "conditions": conditions}
        options |= {"effort": effort, "require": [rule.text for rule in rules], "junit": junit, "ray": ray}
        options |= {"trials": path_of(trials), "far": rates, "target_prior": prior, "cluster": cluster}
        options |= {"cost": costs and costs.words, "encoder": path_of(encoder)}
        summary = findings.summary()
        return session.finish(
            Evaluation,
            findings.report(),
            summary,
            options,
            findings.files,
            tables=findings.tables(),
            cases=lambda: [outcome.case for outcome in outcomes],
            **{name: summary[name] for name in ("accuracy", "low", "high", "recall")},
            slices={found.name: tuple(source.ids[row] for row in found.rows.tolist()) for found in slices},
            broken=tuple(outcome.rule for outcome in findings.broken),
        )
