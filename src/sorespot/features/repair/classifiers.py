"""The repair of a model with classes or labels: from the runs to a plan, a trained copy, and its outcomes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sorespot.core.data.hashing import read_hashes
from sorespot.core.data.label_arrays import UNLABELLED
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.runs.options import cluster_column
from sorespot.features.repair import measures
from sorespot.features.repair.answers import pool_of, read_rounds
from sorespot.features.repair.cost import absence, unmeasured
from sorespot.features.repair.depths import has_many_weights
from sorespot.features.repair.diagnoses import read_suspects
from sorespot.features.repair.holdout import HoldoutSplit
from sorespot.features.repair.plan import TreatmentPlan
from sorespot.features.repair.report import Repaired
from sorespot.features.repair.request import RepairRequest
from sorespot.features.repair.retraining import SHARES, SPENDABLE, backing_off, copy_of, planned_steps, retrain
from sorespot.features.repair.stages import Stage, StagedRepair, after_pruning

_FORGONE = 0.03
"""Of a repair's gain, for a lower cost."""


def _cleared(train: Labelled, holdout: HoldoutSplit, diagnoses: list[Run]) -> Labelled:
    """The training data, less the rows that a diagnosis suspects."""
    with_findings = [run for run in diagnoses if run.summary["findings"]]
    if not with_findings:
        return train
    rows = train.rows
    for run in with_findings:
        cleared, suspected = read_suspects(run, train)
        rows = np.intersect1d(rows, cleared)
        holdout.suspect(suspected)
    holdout.counts["suspects_left_out"] = len(train.rows) - len(rows)
    y = np.full_like(train.y, UNLABELLED)
    y[rows] = train.y[rows]
    return Labelled(train.source, y)


def _tuning_scores(plan: TreatmentPlan, model: Subject) -> np.ndarray:
    """Clean accuracy, and then for each fault the share of the tuning inputs that are free of it."""
    right = [measures.accuracy(model, plan.tuning), *(test(model) for test in plan.tuning_tests)]
    return np.array([float(marks.float().mean().nan_to_num()) for marks in right])


def _mends_less(gains: np.ndarray, than: np.ndarray) -> bool:
    return bool((gains[1:] < than[1:] - _FORGONE * np.abs(than[1:])).any())


@dataclass(frozen=True)
class _Candidate:
    model: Subject
    share: float
    """Of the change that training made."""
    gains: np.ndarray
    """In the tuning scores."""


def _within(allowed: float, plan: TreatmentPlan, start: Subject, trained: Subject) -> _Candidate | None:
    """The largest share of the change from `start` that tuning data allows, if any.

    A smaller one leaves the held-out inputs more room to show the cost, and is taken if it mends nearly as much.
    """
    before, student, whole, kept = _tuning_scores(plan, plan.subject), copy_of(trained), None, None
    for share in backing_off(student, start, SHARES):
        gains = _tuning_scores(plan, student) - before
        whole = gains if whole is None else whole
        if kept and _mends_less(gains, whole):
            break
        if -gains[0] <= (SPENDABLE if kept else 1) * allowed + 1e-6:
            kept = _Candidate(copy_of(student), share, gains)
        if -gains[0] <= SPENDABLE * allowed + 1e-6:
            break
    return kept


def _tuning_loss(plan: TreatmentPlan, model: Subject) -> float:
    """On a few hundred inputs, it shows a cost that accuracy cannot."""
    return float(model.head.loss(model.logits(plan.tuning.x), plan.tuning.y).mean())


def _is_cheaper(plan: TreatmentPlan, one: _Candidate | None, other: _Candidate) -> bool:
    """Whether it does better on clean inputs, and mends nearly as much."""
    if one is None or _mends_less(one.gains, other.gains):
        return False
    return _tuning_loss(plan, one.model) < _tuning_loss(plan, other.model)


def _in_one_go(
    plan: TreatmentPlan, allowed: float, steps: int, seed: int, effort: float
) -> tuple[Subject, list[Stage]]:
    """For a small network. Where no share of the change is allowed, all of it is given, to be judged."""
    start, stages = after_pruning(plan, plan.subject, seed, effort)
    trained = retrain(start, plan.clean, plan.remedies, steps, seed)
    if not plan.can_tune:
        return trained, stages
    kept = _within(allowed, plan, start, trained)
    # Pruning is chosen on rows that the model may have learnt by heart, so its cost shows only here.
    if start is not plan.subject:
        trained = retrain(plan.subject, plan.clean, plan.remedies, steps, seed)
        unpruned = _within(allowed, plan, plan.subject, trained)
        if kept is None or _is_cheaper(plan, unpruned, kept):
            kept, stages = unpruned, [Stage("pruning", False, "it cost too much accuracy")]
    if kept is None:
        return trained, stages
    if kept.share < 1:
        stages.append(Stage("whole network", True, f"{kept.share:.0%} of the change, for --max-drop"))
    return kept.model, stages


def _planned(request: RepairRequest, earlier: set[str]) -> TreatmentPlan:
    session, subject = request.session, request.session.subject
    data = session.labelled(request.data, "data")
    holdout = HoldoutSplit(session.runner, cluster_column(data.source, request.cluster))
    rounds = None
    if selections := [run for run in request.runs if run.command == "select"]:
        pool = session.data(pool_of(selections) if request.pool is None else request.pool, "pool")
        rounds = read_rounds(selections, request.labels, pool, subject.classes)
        holdout.bar(pool, rounds.reserved)
    diagnoses = [run for run in request.runs if run.command == "diagnose"]
    for run in diagnoses:
        if not run.is_of(subject):
            raise InputError(f"{run.folder}: is the diagnosis of another model. Run diagnose on this one.")
    train = None if request.train is None else session.labelled(request.train, "train")
    cleared = None if train is None else _cleared(train, holdout, diagnoses)

    plan = TreatmentPlan(subject, holdout, holdout.split(data, cleared, earlier, request.max_drop))
    if rounds:
        plan.add_answers(rounds, request.trust_answers)
    for run in request.runs:
        if run.command == "generate":
            plan.add_tests(run)
        elif run.command == "diagnose":
            plan.add_diagnosis(run, train)
    if not plan.remedies and not plan.field:
        raise InputError("the runs given with --from found nothing to repair. Give tests, answers or a finding.")
    return plan


def _refusal(plan: TreatmentPlan, request: RepairRequest) -> str:
    """Why training should not start, if so."""
    if plan.field and plan.field.refusal:
        return plan.field.refusal
    if plan.absent and not (request.allow_absent or request.max_drop >= 1):
        return absence(plan.absent, "--train" if plan.split.has_train else "DATA")
    return ""


def repair_classifier(request: RepairRequest) -> Repaired:
    subject, seed = request.session.subject, request.session.seed
    allowed, effort = request.max_drop, request.effort
    earlier = read_hashes(subject.card.trained_on)
    plan = _planned(request, earlier)
    holdout = plan.holdout
    repaired = partial(
        Repaired,
        measured=plan.measured,
        trained_on=earlier | holdout.trained_on,
        held_out=len(plan.held),
        clusters=holdout.clusters.count,
        remedies=list(dict.fromkeys(["fine-tune"] * bool(plan.field) + [remedy.name for remedy in plan.remedies])),
    )
    if refusal := _refusal(plan, request):
        counts = dict.fromkeys(holdout.counts, 0)
        return repaired(subject=subject, outcomes=[], cost=unmeasured(refusal), counts=counts, steps=0, stages=[])
    if has_many_weights(subject):
        staged = StagedRepair(plan, allowed, effort, seed)
        mended, in_pool = staged.run()
        steps, stages = staged.steps, staged.stages
    else:
        steps, in_pool = planned_steps(subject, plan.clean, plan.remedies, effort), None
        mended, stages = _in_one_go(plan, allowed, steps, seed, effort)
    outcomes = plan.judge(mended, allowed, in_pool)
    cost = plan.cost(mended, allowed, outcomes)
    return repaired(subject=mended, outcomes=outcomes, cost=cost, counts=holdout.counts, steps=steps, stages=stages)
