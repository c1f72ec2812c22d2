"""`evaluate`: how good a model is on labelled data, where it is weak, and whether that is good enough."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from sorespot.core import notices
from sorespot.core.costs import CostOption, MistakeCosts, read_costs
from sorespot.core.data import Source
from sorespot.core.data.entries import several
from sorespot.core.errors import InputError, capitalised, count, first_few
from sorespot.core.matching import cluster_notes
from sorespot.core.model.recorded import Recorded
from sorespot.core.passes.cluster import on_cluster
from sorespot.core.runs.junit import withdraw
from sorespot.core.runs.options import (
    Common,
    Data,
    Encoders,
    Labels,
    Model,
    PathLike,
    TrialList,
    cluster_column,
    encoder_option,
    number,
    path_of,
    paths_among,
    positive,
)
from sorespot.core.runs.phrase_options import attributes_of, phrases_for
from sorespot.core.runs.report import Next
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, session_for
from sorespot.core.runs.suites import is_chosen_to_fail
from sorespot.core.stats.thresholds import TARGET_PRIOR
from sorespot.features.evaluate.attributes import Attributes
from sorespot.features.evaluate.conditions import Conditions
from sorespot.features.evaluate.costs import CostFindings
from sorespot.features.evaluate.findings import Errors, EvaluationFindings
from sorespot.features.evaluate.groups import Groups
from sorespot.features.evaluate.leaks import LeakFindings
from sorespot.features.evaluate.measures import Measure, read_measure
from sorespot.features.evaluate.misfits import misfit_among
from sorespot.features.evaluate.rules import Outcome, Rule, read_rule
from sorespot.features.evaluate.scorecard import Scorecard, Truth

__all__ = ["Evaluation", "Measure", "Scorecard", "Truth", "evaluate", "misfit_among", "read_measure"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Evaluation(Result):
    measure: str
    """The name of the headline measure: "accuracy", or "map50" for a detector."""
    value: float
    low: float
    high: float
    recall: dict[str, float]
    """Of each class that the data has."""
    slices: dict[str, tuple[str, ...]]
    """The ids of each confirmed slice by its name, most important first."""
    broken: tuple[str, ...]
    """The rules that do not hold."""
    accuracy: float | None
    """This field and those below are None where the model's task has no such thing."""
    map: float | None
    map50: float | None
    threshold: float | None
    lost_to: dict[str, float] | None


def _false_accept_rates(far: Any) -> list[float]:
    rates = [float(number(rate, "--far")) for rate in several(far)]
    if not all(0 < rate < 1 for rate in rates):
        raise InputError("--far is a rate. Write it like 0.005 or 0.5%.")
    return rates


def _target_prior(given: float | str | None) -> float:
    prior = TARGET_PRIOR if given is None else float(number(given, "--target-prior"))
    if not 0 < prior <= 0.5:
        raise InputError("--target-prior is a share of at most a half. Write it like 0.05 or 5%.")
    return prior


def _truth(session: Session, source: Source, files: list[Any]) -> Truth:
    """The labelled rows, without those that a repair trained on."""
    truth = session.task.part(Scorecard).truth_of(session.model, source, files)
    if unlabelled := len(source) - len(truth.rows):
        notices.skip(
            "unlabelled rows",
            f"{unlabelled:,} of {len(source):,} have no label. The figures hold for all only if the labelled "
            "ones are a random sample; `select`'s picks are not",
        )
    return replace(truth, rows=session.new_rows(source, truth.rows))


def _absent_notes(scorecard: Scorecard) -> list[str]:
    """A note where the data lacks most classes, and so is about the others. Lacking a few is a gap in the test."""
    absent = scorecard.absent_classes
    words = f"no {scorecard.NOUN} here is of {count(len(absent), 'class', 'classes')} ({first_few(absent, 3)})"
    if 2 * len(absent) > len(scorecard.class_names):
        return [f"{capitalised(words)}, so nothing is known of those."]
    if absent:
        notices.skip("classes", words)
    return []


def _next_step(session: Session, errors: Errors, data: Any, trials: Any, labels: Any) -> Next:
    if errors.doubts:
        return session.next("try other cards", "check", data)
    if labels is not None:
        return session.next("label more of its errors", "select", data, trials=trials, labels=paths_among(labels))
    if "explain" in session.task.cannot or isinstance(session.model, Recorded):
        return session.next("record a baseline, to catch regressions in later models", "replay", data, trials=trials)
    return session.next("see what it decides by", "explain", data)


def _rules(session: Session, source: Source, require: Any, costs: MistakeCosts | None) -> list[Rule]:
    """Read `--require`. A rule that depends on the threshold fixes that, before the data could move it."""
    kind = session.task.part(Scorecard)
    classes = kind.classes_of(session.model, source)
    rules = [read_rule(text, kind, classes, source, costs) for text in several(require)]
    for rule in rules:
        if rule.measure.name not in kind.WITHOUT_THRESHOLD:
            session.hold_threshold(source, f'--require "{rule.text}"')
    return rules


def _misfit(session: Session, scorecard: Scorecard, outcomes: Sequence[Outcome], may_judge: bool) -> str | None:
    """Why the model may be at chance. Such a model is refused, unless `may_judge` or the gate fails anyway."""
    misfit = None if is_chosen_to_fail(scorecard.source) else scorecard.misfit()
    if not misfit:
        return None
    gate_fails = not all(outcome.passed for outcome in outcomes)
    if not (may_judge or gate_fails or misfit.may_be_meant):
        raise misfit.refusal(session.model.name)
    return misfit.words(session.model.name)


def _result(session: Session, findings: EvaluationFindings, step: Next, options: Mapping[str, Any]) -> Evaluation:
    summary = findings.summary()
    rate = findings.scorecard.main_rate
    return session.finish(
        Evaluation,
        findings.report(step),
        summary,
        options,
        files=findings.files,
        tables=findings.errors.tables(),
        cases=lambda: [outcome.case for outcome in findings.outcomes],
        measure=findings.scorecard.MEASURES[0],
        value=rate.value,
        low=rate.low,
        high=rate.high,
        recall=summary["recall"],
        slices=dict(findings.errors.slices),
        broken=tuple(outcome.rule for outcome in findings.broken),
        **{name: summary.get(name) for name in ("accuracy", "map", "map50", "threshold", "lost_to")},
    )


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
    allow_chance: bool = False,
    encoder: Encoders | None = None,
    attribute: str | Sequence[str] | None = None,
    junit: PathLike | None = None,
    markdown: PathLike | None = None,
    ray: str | None = None,
    **common: Unpack[Common],
) -> Evaluation:
    """Measure a model on labelled data, find where it is weak, and gate on it.

    Parameters
    ----------
    model : str, path, torch.nn.Module or DataFrame
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module. For a model that cannot be run,
        "predictions:FILE" or a DataFrame of its predictions.
    data : path, array, (x, y), dict or dataset
        Labelled inputs that the model was not trained on.
    labels : path, saved Selection, dict or list of them, optional
        Labels for the inputs, or their speakers. They win over the data's own.
    trials : path or list of (answer, a, b), optional
        For a verification model: a VoxCeleb or Kaldi list of trials. By default they are drawn.
    far : float, str or list of them, optional
        For a verification model: also give the threshold for this rate of false accepts, such as "0.5%".
    target_prior : float or str, optional
        For a verification model: the share of true trials that minDCF assumes. By default 0.01; VoxSRC's is 0.05.
    by : str or list of str, optional
        Columns of the data's table. Each value gets its own accuracy.
    cluster : str, optional
        A column of the data's table, such as a scene or a patient. Rows with one value count as one draw. By default,
        copies and repeated shots are found. "none" says that the rows are independent.
    train : path, array, (x, y), dict or dataset, optional
        The inputs that the model was trained on. Copies of them are listed, and left out of every measure.
    cost : str, list of str or dict, optional
        What a mistake costs, by the input's true class, as in "defect=20" or ``{"defect": 20}``. Others cost 1.
    conditions : bool, default False
        Also measure accuracy under blur, darkness, noise and the like, at five strengths.
    effort : float, default 1
        Scales the samples for `conditions` and for the search by phrases.
    require : str or list of str, optional
        Rules, such as "accuracy>=0.9", "recall[*]>=50%", "low(recall[defect,type=mono])>=0.8" or "cost<=0.3".
    allow_chance : bool, default False
        Judge a model that is no better than chance. By default that is refused, as the model or the data is most often
        misread.
    encoder : str, path, torch.nn.Module or a list of these, optional
        Pretrained encoders, such as "hf:facebook/dinov2-small", or "auto", which downloads the recommended ones. They
        help to find wrong labels, and one that reads texts finds slices in words. For a model that is known only by its
        predictions, they also find repeated shots.
    attribute : str or list of str, optional
        Phrases of your own to try as slices, such as "held in a hand". They need an `encoder` that reads texts.
    junit : str or path, optional
        Also write the rules' outcomes to this file, as JUnit XML.
    markdown : str or path, optional
        Also append the verdict and its main table to this file, for a pull request or a job summary.
    ray : str, optional
        Run on Ray: "local", or the address of a cluster.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Evaluation
        The `value` of the headline `measure`, with its 95% interval from `low` to `high`. That is the `accuracy`, or a
        detector's `map50`. Also each class's `recall`, the weak `slices`, and the rules that are `broken`. It `passed`
        if none is.

    Examples
    --------
    >>> result = sorespot.evaluate("model.toml", "reference.npz", require=["accuracy>=50%", "recall[*]>0"])
    >>> result.passed, result.broken
    (True, ())
    """
    withdraw(junit)
    positive(effort=effort)
    false_accept_rates = _false_accept_rates(far)
    prior = _target_prior(target_prior)
    attributes = attributes_of(attribute)
    if junit is not None and not require:
        raise InputError('--junit reports on rules, and there is none. Add one, such as --require "recall[*]>=0.9".')
    with session_for("evaluate", model, data, common, encoder) as session:
        session.task.require_options(far=false_accept_rates or None, target_prior=target_prior, cost=cost or None)
        if conditions:
            session.model.require_running("--conditions")
        kind = session.task.part(Scorecard)
        source, answer_files = session.data_and_answers(data, trials, labels)
        phrases = phrases_for(session, source, encoder, effort, attributes)
        truth = _truth(session, source, answer_files)
        costs = read_costs(cost, kind.classes_of(session.model, source))
        columns = list(dict.fromkeys(source.column_named(name, "--by") for name in several(by)))
        cluster = cluster_column(source, cluster)
        rules = _rules(session, source, require, costs)
        trained_on = None if train is None else session.single_inputs(train, "train")
        # Answers to `select` are errors by choice, so a sound model looks to be at chance on them.
        are_picks = labels is not None and len(truth.rows) < len(source)

        with on_cluster(session.passes, session.recipe, ray) as runner:
            scorecard = kind.measured(runner, truth, cluster)
            leaks = LeakFindings.of(scorecard, trained_on) if trained_on else None
            if leaks:
                scorecard = scorecard[leaks.is_kept]
            scorecard = scorecard.wanting(false_accept_rates, prior, costs)
            absent_notes = _absent_notes(scorecard)
            outcomes = [rule.judged(scorecard) for rule in rules]
            misfit = _misfit(session, scorecard, outcomes, may_judge=allow_chance or are_picks)
            encoders = session.encoders_for(source.inputs.medium)
            errors = session.task.part(Errors).of(runner, scorecard, phrases, encoders)
            under_conditions = Conditions.of(runner, scorecard, effort) if conditions else None

        findings = EvaluationFindings(
            scorecard=scorecard,
            errors=errors,
            outcomes=outcomes,
            misfit=misfit,
            leaks=leaks,
            costs=CostFindings.of(scorecard, costs) if costs else None,
            groups=Groups.of(scorecard, columns) if columns else None,
            conditions=under_conditions,
            attributes=Attributes(attributes, list(errors.slices)) if attributes else None,
            data_notes=[*cluster_notes(scorecard.clusters, cluster), *absent_notes],
        )
        options = {
            "labels": paths_among(labels),
            "by": columns,
            "conditions": conditions,
            "effort": effort,
            "require": [rule.text for rule in rules],
            "junit": junit,
            "markdown": markdown,
            "ray": ray,
            "trials": path_of(trials),
            "far": false_accept_rates,
            "target_prior": prior,
            "cluster": cluster,
            "cost": costs and costs.words,
            "encoder": encoder_option(encoder),
            "attribute": attributes,
            "allow_chance": allow_chance,
        }
        return _result(session, findings, _next_step(session, errors, data, trials, labels), options)
