"""`diff`: whether a new model may replace an old one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from sorespot.core import notices
from sorespot.core.costs import CostOption, read_costs
from sorespot.core.data import Source
from sorespot.core.data.entries import several
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.gate import Gate
from sorespot.core.matching import cluster_notes
from sorespot.core.passes import ChunkRunner
from sorespot.core.passes.cluster import on_cluster
from sorespot.core.predictor import Predictor
from sorespot.core.runs.folder import Run, read_run
from sorespot.core.runs.junit import withdraw
from sorespot.core.runs.options import (
    Common,
    Data,
    Encoders,
    Labels,
    Model,
    PathLike,
    Saved,
    TrialList,
    amount,
    encoder_option,
    number,
    path_of,
    paths_among,
    positive,
)
from sorespot.core.runs.phrase_options import phrases_for
from sorespot.core.runs.proof import Proof
from sorespot.core.runs.report import InRun, Next
from sorespot.core.runs.result import Result, saved_folder
from sorespot.core.runs.session import Session, session_for
from sorespot.core.runs.suites import is_chosen_to_fail, run_around
from sorespot.core.stats.paired import Verdict
from sorespot.features.diff.comparison import Comparison, Request, Side
from sorespot.features.diff.report import Findings
from sorespot.features.diff.versions import new_model
from sorespot.features.evaluate import Measure, Scorecard, read_measure


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Diff(Result):
    """`change` is the new value of the `measure` minus the old, and None until a disagreement has a label."""

    verdict: Verdict
    measure: str
    change: float | None
    low: float
    high: float
    fixed: tuple[str, ...]
    regressed: tuple[str, ...]
    to_label: tuple[str, ...]
    layers: dict[str, float]
    """Each layer's share of the blame, highest first. Empty where the weights cannot be mixed."""


def _tolerance_of(tolerance: float | str | None) -> float:
    points = 1 if tolerance is None else number(str(tolerance).strip().removesuffix("%"), "--tolerance")
    if not 0 <= points <= 100:
        raise InputError(f"--tolerance is {tolerance}. Give points, from 0 to 100.")
    return float(points / 100)


def _resumed(data: Any, labels: Any, from_: Saved | None) -> tuple[Any, Sequence[Any], Run | None]:
    """The data, the labels and the earlier run. An export of a run's sample stands for that run's data."""
    data = saved_folder(data) if isinstance(data, Result) else data
    if from_ is not None:
        return data, several(labels), read_run(saved_folder(from_), "diff", "repair")
    path = Path(data).expanduser().absolute() if isinstance(data, str | os.PathLike) else None
    run = run_around(path, "diff", "repair") if path and path.exists() else None
    if run and path and "label-studio" in path.relative_to(run.folder).parts:
        role = "pool" if run.command == "repair" else "data"
        return run.summary["data"][role]["path"], [*several(labels), data], run
    return data, several(labels), None


def _second_session(session: Session, old: Any, new: Any, data: Any, common: Common) -> Session:
    model, options = new_model(old, new, common)
    try:
        other = Session("diff", model, data, options, session.noticed)
    except InputError as error:
        raise InputError(f"NEW: {error}") from error
    before = session.model
    after = other.model
    if before.task is not after.task:
        raise InputError(
            f"{before.name} is for {before.task.name}, and {after.name} for {after.task.name}. Give two of a kind."
        )
    return other


def _after_a_verdict(new: Session, data: Any, trials: Any, is_labelled: bool, passed: bool) -> Next:
    if not is_labelled:
        return new.next("label the new model's likely errors", "select", data, trials=trials)
    if passed:
        return new.next("record a baseline, to catch regressions in later models", "replay", data, trials=trials)
    return new.next("see where the new model is weak", "evaluate", data, trials=trials, allow_chance=True)


def _warn_if_same(old: Predictor, new: Predictor) -> None:
    if old.behaviour == new.behaviour and old.threshold == new.threshold:
        notices.warn("OLD and NEW have the same weights, code and settings. Unless that is meant, check their paths.")


def _side(role: str, given: Any, session: Session, runner: ChunkRunner[Any]) -> Side:
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else session.model.name
    return Side(role, name, runner, session.new_rows)


def _about(side: Side) -> dict[str, Any]:
    model = side.runner.subject
    return {"name": side.name, "fingerprint": model.fingerprint, "threshold": model.threshold}


def _gate_on(measure: Measure | None, comparison: Comparison, kind: type[Scorecard]) -> Gate:
    gate = comparison.gate()
    if absent := gate.absent:
        classes = count(len(absent), "class", "classes")
        notices.skip(
            "classes", f"no {gate.DECISION} here is of {classes}, so a loss would not show ({first_few(absent, 3)})"
        )
    if measure is None or measure == Measure("cost"):
        return gate
    name = measure.name + measure.about
    change = gate.rates[name] if name in gate.rates else comparison.change_in(measure)
    if not change.scale:
        raise InputError(f"--measure {name}: these models and this data do not give it. `evaluate` shows what they do.")
    judges_classes = measure.name not in kind.WITHOUT_THRESHOLD
    unjudged = "other measures" if judges_classes else "other measures, and lost classes"
    notices.skip(unjudged, f"--measure asks only for {kind.title(measure.name)}{measure.about}")
    return replace(gate, measured={name: change}, judges_classes=judges_classes)


def _judged(
    comparison: Comparison, measure: Measure | None, kind: type[Scorecard], allow_chance: bool
) -> tuple[Gate, list[str]]:
    """The gate, and notes on a model that is at chance. No verdict may rest on OLD being so, and no such NEW passes."""
    request = comparison.request
    old, new = (None, None) if is_chosen_to_fail(request.source) else comparison.misfits()
    if old and not allow_chance:
        raise old.refusal(f"OLD ({request.old.name}){', like NEW,' if new else ''}")
    gate = _gate_on(measure, comparison, kind)
    if new and gate.passed and not allow_chance:
        raise new.refusal(f"NEW ({request.new.name})")
    return gate, [misfit.words(role) for role, misfit in (("OLD", old), ("NEW", new)) if misfit]


def _threshold_note(threshold: object, gate: Gate, kind: type[Scorecard]) -> str:
    note = f"NEW has no threshold of its own, so it is judged at OLD's, {threshold:g}."
    if gate.passed or gate.headline.change is None:
        return note
    return f"{note} If it will run at another, put that in its card. --measure {kind.WITHOUT_THRESHOLD[0]} needs none."


def _ids(source: Source, rows: np.ndarray) -> tuple[str, ...]:
    return tuple(source.ids[row] for row in rows.tolist())


def diff(
    old: Model,
    new: Model,
    data: Data,
    *,
    labels: Labels | None = None,
    from_: Saved | None = None,
    budget: int | str | None = None,
    tolerance: float | str | None = None,
    measure: str | None = None,
    cost: CostOption | None = None,
    cluster: str | None = None,
    effort: float = 1,
    allow_chance: bool = False,
    encoder: Encoders | None = None,
    junit: PathLike | None = None,
    markdown: PathLike | None = None,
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
        An earlier diff, whose answers and sample are continued. Or a repair for this pool: then only the inputs that
        it held out are compared, and it passes only on a gain.
    budget : int or str, optional
        Ask for at most this many labels: a count, or a percentage of the disagreements.
    tolerance : float, optional
        The change that does not matter, in points; by default 1. With `cost`, a point is the cheapest mistake on one
        input in a hundred.
    measure : str, optional
        Judge this alone: any measure that a rule can name, such as "auroc" or "recall[defect]".
    cost : str, list of str or dict, optional
        Judge the cost of the mistakes, by the input's true class, as in "defect=20" or ``{"defect": 20}``. A mistake on
        any other class costs 1.
    cluster : str, optional
        A column of the data's table, such as a scene or a patient. Rows with one value count as one draw. By default,
        copies and repeated shots are found. "none" says that the rows are independent.
    effort : float, default 1
        Spend this many times as long on finding the layer to blame, and on the search by phrases.
    allow_chance : bool, default False
        Compare with an `old` that is no better than chance. By default that is refused, as the model or the data is
        most often misread.
    encoder : str, path, torch.nn.Module or a list of these, optional
        Pretrained encoders, such as "hf:facebook/dinov2-small", or "auto", which downloads the recommended ones. They
        guess which model is ahead without labels, and one that reads texts finds slices in words. For a model that is
        known only by its predictions, they also find repeated shots.
    junit : str or path, optional
        Also write JUnit XML to this file.
    markdown : str or path, optional
        Also append the verdict and its main table to this file, for a pull request or a job summary.
    ray : str, optional
        Run the passes on Ray: "local", or the address of a cluster.
    trials : path or list of (answer, a, b), optional
        For verification models: a VoxCeleb or Kaldi list of trials. By default they are drawn.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `classes`, `size`, `mean` and `std`. `weights` and `layer` are the old model's.
        For the full list, see `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Diff
        The `verdict`; the `change` in the `measure`, from `low` to `high`; the ids that were `fixed`, that
        `regressed`, and those still `to_label`; and the `layers` to blame. It `passed` only if the data shows that the
        new model is not worse by more than the tolerance, and has lost no class.

    Examples
    --------
    >>> result = sorespot.diff("model.toml", "repaired/model.safetensors", "pool.npz", tolerance=40)
    >>> result.passed, result.low <= result.change <= result.high
    (True, True)
    """
    withdraw(junit)
    share = _tolerance_of(tolerance)
    amount(budget or 0, 0, "--budget")
    positive(effort=effort)
    data, given, earlier = _resumed(data, labels, from_)
    proof = Proof.of(earlier) if earlier else None
    if proof:
        cost = cost or proof.cost
        cluster = cluster or proof.cluster
    with session_for("diff", old, data, common, encoder) as session:
        session.task.require_options(cost=cost or None)
        other = _second_session(session, old, new, data, common)
        source, files = session.data_and_answers(data, trials, [*given, *several(earlier and earlier.folder)])
        phrases = phrases_for(session, source, encoder, effort, no_slices=session.task.part(Comparison).NO_SLICES)
        kind = session.task.part(Scorecard)
        classes = kind.classes_of(session.model, source)
        costs = read_costs(cost, classes)
        wanted = None if measure is None else read_measure(measure, kind, classes, source)
        if wanted and (wanted.name == "cost") != bool(costs):
            raise InputError(
                "--cost and --measure cost go together. Give both, or --cost alone, or another measure alone."
            )
        seed = earlier.summary.get("sample_seed", earlier.summary["options"]["seed"]) if earlier else session.seed
        borrows_threshold = session.task.needs_threshold and other.model.threshold is None

        with on_cluster(session.passes, session.recipe, ray) as one, on_cluster(other.passes, other.recipe, ray) as two:
            sides = _side("old", old, session, one), _side("new", new, other, two)
            encoders = session.encoders_for(source.inputs.medium)
            rows = proof.rows_in(source) if proof else np.arange(len(source))
            request = Request(*sides, source, files, cluster, seed, share, costs, phrases, encoders, rows)
            comparison = session.task.part(Comparison).of(request)
            _warn_if_same(session.model, other.model)
            gate, notes = _judged(comparison, wanted, kind, allow_chance)
            if proof:
                gate = replace(gate, wants_gain=True, objections=proof.objections_to(session.model, other.model))
                notes.append(f"Only the {count(len(rows), 'input')} that the repair held out are compared.")
            details = comparison.details(gate, budget, effort)

        if borrows_threshold and other.model.threshold is not None and gate.judges_classes:
            notes.append(_threshold_note(other.model.threshold, gate, kind))
        cluster = comparison.request.cluster
        findings = Findings(gate, details, [*notes, *cluster_notes(comparison.clusters, cluster)])
        summary: dict[str, Any] = {"guess": None, "probably_ahead": None, **findings.summary()}
        summary["measure"] = wanted.name + wanted.about if wanted and not costs else kind.MEASURES[0]
        summary["sample_seed"] = seed
        for side in sides:
            summary[side.role] = _about(side) | summary[side.role]
        chosen = {"budget": budget, "tolerance": tolerance, "measure": measure, "cluster": cluster}
        step = _after_a_verdict(other, data, trials, session.task.is_labelled(session.model, source), gate.passed)
        if len(details.asked):
            aim = "to reach a verdict" if gate.verdict == "undecided" else "to narrow the interval"
            step = session.next(
                f"{aim}, {details.LABELLING}, then go on",
                "diff",
                new if isinstance(new, str | os.PathLike) else "NEW",
                data,
                from_=InRun(),
                **chosen,
                cost=costs and list(costs.words),
                encoder=encoder,
                trials=trials,
                labels=details.labels_to_give(paths_among(given)),
            )
        options = {
            "labels": paths_among(given),
            "from": earlier and earlier.folder,
            **chosen,
            "cost": costs and costs.words,
            "encoder": encoder_option(encoder),
            "effort": effort,
            "junit": junit,
            "markdown": markdown,
            "ray": ray,
            "trials": path_of(trials),
            "allow_chance": allow_chance,
        }
        versions = gate.versions
        return session.finish(
            Diff,
            findings.report(step),
            summary,
            options,
            lambda: chain(details.files(), proof.files() if proof else ()),
            cases=findings.cases,
            **{name: summary[name] for name in ("verdict", "measure", "change", "low", "high")},
            fixed=_ids(source, np.unique(versions.old.rows[versions.fixed])),
            regressed=_ids(source, np.unique(versions.old.rows[versions.regressed])),
            to_label=_ids(source, details.asked),
            layers=dict(details.layers),
        )
