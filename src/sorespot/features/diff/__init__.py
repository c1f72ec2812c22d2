"""`diff`: whether a new model may replace an old one."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from sorespot.core.costs import CostOption, MistakeCosts, read_costs
from sorespot.core.data import Source
from sorespot.core.data.entries import several
from sorespot.core.errors import InputError
from sorespot.core.passes import ChunkRunner
from sorespot.core.passes.cluster import on_cluster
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
from sorespot.core.runs.suites import run_around
from sorespot.core.stats.paired import Verdict
from sorespot.features.diff.comparison import Comparison, Request, Side
from sorespot.features.diff.judging import judged
from sorespot.features.diff.report import DiffFindings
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
    """The tolerance as a share, from points."""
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


def _sample_seed(earlier: Run) -> int:
    """The seed that ordered an earlier run's sample."""
    return int(earlier.summary.get("sample_seed", earlier.summary["options"]["seed"]))


def _session_of_new(session: Session, old: Any, new: Any, data: Any, common: Common) -> Session:
    """Load the new model, which must have the old one's task."""
    model, options = new_model(old, new, common)
    try:
        new_session = Session("diff", model, data, options, session.noticed)
    except InputError as error:
        raise InputError(f"NEW: {error}") from error
    before = session.model
    after = new_session.model
    if before.task is not after.task:
        raise InputError(
            f"{before.name} is for {before.task.name}, and {after.name} for {after.task.name}. Give two of a kind."
        )
    return new_session


def _costs_and_measure(
    session: Session, source: Source, cost: CostOption | None, measure: str | None
) -> tuple[MistakeCosts | None, Measure | None]:
    """Read `--cost` and `--measure`, which must agree."""
    kind = session.task.part(Scorecard)
    classes = kind.classes_of(session.model, source)
    costs = read_costs(cost, classes)
    if measure is None:
        return costs, None
    sole_measure = read_measure(measure, kind, classes, source)
    if (sole_measure.name == "cost") != bool(costs):
        raise InputError("--cost and --measure cost go together. Give both, or --cost alone, or another measure alone.")
    return costs, sole_measure


def _side(role: str, given: Any, session: Session, runner: ChunkRunner[Any]) -> Side:
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else session.model.name
    return Side(role, name, runner, session.new_rows)


def _step_after_a_verdict(session: Session, findings: DiffFindings, data: Any, trials: Any) -> Next:
    """What to run next on the new model, whose session this is."""
    request = findings.request
    if not session.task.is_labelled(request.old.model, request.source):
        return session.next("label the new model's likely errors", "select", data, trials=trials)
    if findings.gate.passed:
        return session.next("record a baseline, to catch regressions in later models", "replay", data, trials=trials)
    allow_chance = findings.new_is_at_chance or None
    return session.next("see where the new model is weak", "evaluate", data, trials=trials, allow_chance=allow_chance)


def _step_to_label(
    session: Session,
    findings: DiffFindings,
    new: Any,
    data: Any,
    label_paths: list[str],
    repeated: Mapping[str, Any],
    *,
    encoder: Any,
    trials: Any,
) -> Next:
    """The diff that goes on from this one, once its sample is labelled."""
    aim = "to reach a verdict" if findings.gate.verdict == "undecided" else "to narrow the interval"
    costs = findings.request.costs
    return session.next(
        f"{aim}, {findings.details.LABELLING}, then go on",
        "diff",
        new if isinstance(new, str | os.PathLike) else "NEW",
        data,
        from_=InRun(),
        **repeated,
        cost=costs and list(costs.words),
        encoder=encoder,
        trials=trials,
        labels=findings.details.labels_to_give(label_paths),
    )


def _result(
    session: Session, findings: DiffFindings, proof: Proof | None, step: Next, options: Mapping[str, Any]
) -> Diff:
    def ids(rows: np.ndarray) -> tuple[str, ...]:
        return tuple(findings.request.source.ids[row] for row in rows.tolist())

    summary = findings.summary()
    versions = findings.gate.versions
    details = findings.details
    return session.finish(
        Diff,
        findings.report(step),
        summary,
        options,
        files=lambda: chain(details.files(), proof.files() if proof else ()),
        cases=findings.cases,
        verdict=summary["verdict"],
        measure=summary["measure"],
        change=summary["change"],
        low=summary["low"],
        high=summary["high"],
        fixed=ids(np.unique(versions.old.rows[versions.fixed])),
        regressed=ids(np.unique(versions.old.rows[versions.regressed])),
        to_label=ids(details.asked),
        layers=dict(details.layers),
    )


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
    old, new : str, path, torch.nn.Module or DataFrame
        Cards, specs, modules or predictions, with the same class names. `new` may also be a .safetensors file for the
        old card.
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
    tolerated_share = _tolerance_of(tolerance)
    amount(budget or 0, 0, "--budget")  # a bad value is refused before any model loads
    positive(effort=effort)
    data, given_labels, earlier = _resumed(data, labels, from_)
    proof = Proof.of(earlier) if earlier else None
    if proof:
        cost = cost or proof.cost
        cluster = cluster or proof.cluster

    with session_for("diff", old, data, common, encoder) as session:
        task = session.task
        task.require_options(cost=cost or None)
        new_session = _session_of_new(session, old, new, data, common)
        answers = [*given_labels, earlier.folder] if earlier else list(given_labels)
        source, answer_files = session.data_and_answers(data, trials, answers)
        phrases = phrases_for(session, source, encoder, effort, no_slices=task.part(Comparison).NO_SLICES)
        costs, sole_measure = _costs_and_measure(session, source, cost, measure)

        with (
            on_cluster(session.passes, session.recipe, ray) as old_runner,
            on_cluster(new_session.passes, new_session.recipe, ray) as new_runner,
        ):
            request = Request(
                old=_side("old", old, session, old_runner),
                new=_side("new", new, new_session, new_runner),
                source=source,
                files=answer_files,
                cluster=cluster,
                seed=_sample_seed(earlier) if earlier else session.seed,
                tolerance=tolerated_share,
                costs=costs,
                phrases=phrases,
                encoders=session.encoders_for(source.inputs.medium),
                rows=proof.rows_in(source) if proof else np.arange(len(source)),
            )
            findings = judged(request, sole_measure, proof, allow_chance=allow_chance, budget=budget, effort=effort)

        label_paths = paths_among(given_labels)
        repeated = {"budget": budget, "tolerance": tolerance, "measure": measure, "cluster": findings.request.cluster}
        step = _step_after_a_verdict(new_session, findings, data, trials)
        if len(findings.details.asked) and not findings.gate.passed:
            step = _step_to_label(session, findings, new, data, label_paths, repeated, encoder=encoder, trials=trials)
        options = {
            "labels": label_paths,
            "from": earlier and earlier.folder,
            **repeated,
            "cost": costs and costs.words,
            "encoder": encoder_option(encoder),
            "effort": effort,
            "junit": junit,
            "markdown": markdown,
            "ray": ray,
            "trials": path_of(trials),
            "allow_chance": allow_chance,
        }
        return _result(session, findings, proof, step, options)
