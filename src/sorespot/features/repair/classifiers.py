"""The repair of a model with classes or labels: from the runs to a plan, a trained copy, and its outcomes."""

from typing import Any

import numpy as np

from sorespot.core.data.hashing import read_hashes
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.runs.options import cluster_column
from sorespot.core.runs.session import Session
from sorespot.features.repair import measures
from sorespot.features.repair.answers import drawn_at_random, pool_of, split_answers
from sorespot.features.repair.cost import cost_without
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


def _cleared_rows(
    session: Session, holdout: HoldoutSplit, diagnoses: list[Run], train: Any
) -> tuple[Labelled, np.ndarray] | None:
    """The training data, and its rows that no diagnosis suspects."""
    for run in diagnoses:
        if not run.is_of(session.subject):
            raise InputError(f"{run.folder}: is the diagnosis of another model. Run diagnose on this one.")
    with_findings = [run for run in diagnoses if run.summary["findings"]]
    if train is None or not with_findings:
        return None
    known = session.labelled(train, "train")
    rows = known.rows
    for run in with_findings:
        cleared, suspected = read_suspects(run, known)
        rows = np.intersect1d(rows, cleared)
        holdout.suspect(suspected)
    holdout.counts["suspects_left_out"] = len(known.rows) - len(rows)
    return known, rows


def _within(
    allowed: float, plan: TreatmentPlan, start: Subject, trained: Subject
) -> tuple[Subject, list[Stage]] | None:
    """The largest share of the change from `start` that tuning data allows, if any.

    A smaller one leaves the held-out inputs more room to show the cost, and is taken if it mends nearly as much.
    """
    if not plan.can_tune:
        return trained, []

    def scores(model: Subject) -> np.ndarray:
        right = [measures.accuracy(model, plan.tuning), *(test(model) for test in plan.tuning_tests)]
        return np.array([float(marks.float().mean().nan_to_num()) for marks in right])

    before, student, whole, kept = scores(plan.subject), copy_of(trained), None, None
    for share in backing_off(student, start, SHARES):
        gains = scores(student) - before
        whole = gains if whole is None else whole
        if kept and (gains[1:] < whole[1:] - _FORGONE * np.abs(whole[1:])).any():
            break
        if -gains[0] <= (SPENDABLE if kept else 1) * allowed + 1e-6:
            kept = copy_of(student), share
        if -gains[0] <= SPENDABLE * allowed + 1e-6:
            break
    if kept is None:
        return None
    return kept[0], [Stage("whole network", True, f"{kept[1]:.0%} of the change, for --max-drop")] * (kept[1] < 1)


def _in_one_go(
    plan: TreatmentPlan, allowed: float, steps: int, seed: int, effort: float
) -> tuple[Subject, list[Stage]]:
    """For a small network. Where no share of the change is allowed, all of it is given, to be judged."""
    start, stages = after_pruning(plan, plan.subject, seed, effort)
    trained = retrain(start, plan.clean, plan.remedies, steps, seed)
    if (kept := _within(allowed, plan, start, trained)) is None and start is not plan.subject:
        stages = [Stage("pruning", False, "it cost too much accuracy for --max-drop")]
        trained = retrain(plan.subject, plan.clean, plan.remedies, steps, seed)
        kept = _within(allowed, plan, plan.subject, trained)
    mended, backed_off = kept or (trained, [])
    return mended, stages + backed_off


def repair_classifier(request: RepairRequest) -> Repaired:
    session, runs, allowed, effort = request.session, request.runs, request.max_drop, request.effort
    subject, known = session.subject, session.labelled(request.data, "data")
    holdout = HoldoutSplit(session.runner, cluster_column(known.source, request.cluster))
    selections = [run for run in runs if run.command == "select"]
    earlier = read_hashes(subject.card.trained_on)
    if selections:
        source = session.data(pool_of(selections) if request.pool is None else request.pool, "pool")
        answers, audited, reserved = split_answers(selections, request.labels, source, subject.classes)
        holdout.bar(source, reserved)
    cleared = _cleared_rows(session, holdout, [run for run in runs if run.command == "diagnose"], request.train)
    clean, held = holdout.split(known, earlier, allowed)
    plan = TreatmentPlan(subject, holdout, [clean], held)
    if cleared:
        plan.clean_parts.append(holdout.admit("train", *cleared))
    if selections:
        plan.add_answers(answers, audited, drawn_at_random(selections, answers))
    for run in runs:
        if run.command == "generate":
            plan.add_tests(run)
        elif run.command == "diagnose":
            plan.add_diagnosis(run, cleared[0] if cleared else None)
    if not plan.remedies and not plan.field:
        raise InputError("the runs given with --from found nothing to repair. Give tests, answers or a finding.")

    stages: list[Stage]
    if plan.absent and not (request.allow_absent or allowed >= 1):
        mended, steps, stages, outcomes, cost = subject, 0, [], [], cost_without(plan.absent)
    else:
        if has_many_weights(subject):
            staged = StagedRepair(plan, allowed, effort, session.seed)
            (mended, in_pool), steps, stages = staged.run(), staged.steps, staged.stages
        else:
            steps, in_pool = planned_steps(subject, plan.clean, plan.remedies, effort), None
            mended, stages = _in_one_go(plan, allowed, steps, session.seed, effort)
        outcomes, cost = plan.judge(mended, in_pool), plan.cost(mended, allowed)
    return Repaired(
        subject=mended,
        measured=plan.measured,
        outcomes=outcomes,
        cost=cost,
        trained_on=earlier | holdout.trained_on,
        counts=holdout.counts,
        held_out=len(plan.held),
        clusters=holdout.clusters.count,
        remedies=list(dict.fromkeys(["fine-tune"] * bool(selections) + [remedy.name for remedy in plan.remedies])),
        steps=steps,
        stages=stages,
    )
