"""The repair of a model with classes or labels: from the runs to a plan, a trained copy, and its outcomes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sorespot.core import notices
from sorespot.core.costs import read_costs
from sorespot.core.data.hashing import read_hashes
from sorespot.core.data.label_arrays import UNLABELLED
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.runs.labelling import asking_order
from sorespot.core.runs.options import cluster_column
from sorespot.core.runs.report import InRun
from sorespot.features.repair.answers import Rounds, pool_of, read_rounds
from sorespot.features.repair.cost import absence, classifier_cost, unmeasured
from sorespot.features.repair.depths import HEAD, Depth, depths_of
from sorespot.features.repair.diagnoses import read_suspects
from sorespot.features.repair.field import CHECK_THE_ANSWERS, FieldJudge
from sorespot.features.repair.handover import ProofRequest, Taught, corrections
from sorespot.features.repair.head_refit import refitted
from sorespot.features.repair.holdout import HoldoutSplit
from sorespot.features.repair.loop import SPENDABLE, mend
from sorespot.features.repair.objective import Objective
from sorespot.features.repair.plan import TreatmentPlan
from sorespot.features.repair.pool import Pool, Vetted
from sorespot.features.repair.removal import Removal
from sorespot.features.repair.report import Repaired
from sorespot.features.repair.request import RepairRequest
from sorespot.features.repair.retraining import Course, retrain
from sorespot.features.repair.verdict import Outcome

_FIND_A_TEACHER = "Give --encoder auto for a better teacher, or a larger pool, or label a round of `select`."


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


def _rounds(request: RepairRequest) -> Rounds | None:
    """None without a pool."""
    selections = [run for run in request.runs if run.command == "select"]
    if request.pool is None and not selections:
        return None
    session = request.session
    pool = session.data(pool_of(selections) if request.pool is None else request.pool, "pool")
    needs_answers = request.pool is None and not session.encoders
    return read_rounds(selections, request.labels, pool, session.subject.classes, needs_answers)


def _planned(request: RepairRequest, data: Labelled, rounds: Rounds | None) -> TreatmentPlan:
    """For every fault but the errors in a pool."""
    session = request.session
    subject = request.session.subject
    earlier = read_hashes(subject.card.trained_on)
    holdout = HoldoutSplit(session.runner, cluster_column(data.source, request.cluster), earlier)
    if rounds:
        holdout.bar(rounds.answers.source, rounds.reserved)
    diagnoses = [run for run in request.runs if run.command == "diagnose"]
    for run in diagnoses:
        if not run.is_of(subject):
            raise InputError(f"{run.folder}: is the diagnosis of another model. Run diagnose on this one.")
    train = None if request.train is None else session.labelled(request.train, "train")
    cleared = None if train is None else _cleared(train, holdout, diagnoses)
    is_for_a_pool = rounds is not None and all(run.command == "select" for run in request.runs)
    split = holdout.split(data, cleared, None if is_for_a_pool else request.max_drop)
    plan = TreatmentPlan(subject, holdout, split, read_costs(request.cost, subject.classes))
    if request.remove:
        run, numbers = request.remove
        plan.add_removals([Removal.of(run, number, subject, plan.clean, session.seed) for number in numbers])
    for run in request.runs:
        if run.command == "generate":
            plan.add_tests(run)
        elif run.command == "diagnose":
            plan.add_diagnosis(run, train)
    if not plan.remedies and not rounds:
        raise InputError("the runs given with --from found nothing to repair. Give a pool, tests or a finding.")
    return plan


@dataclass(frozen=True)
class _Trainer:
    plan: TreatmentPlan
    request: RepairRequest

    @cached_property
    def objective(self) -> Objective:
        return Objective.of(self.plan.subject, self.plan.costs)

    @cached_property
    def _course(self) -> Course:
        course = Course.of(self.plan.subject, self.plan.clean, self.plan.remedies)
        return replace(course, objective=self.objective, seed=self.request.session.seed, effort=self.request.effort)

    def train(self, start: Subject, depth: Depth) -> tuple[Subject, int] | None:
        if depth is not HEAD:
            return retrain(start, self._course, depth)
        lesson = self.plan.lesson
        spendable = SPENDABLE * self.request.max_drop
        student = lesson and refitted(start, self.plan.split.untuned, lesson, self.objective, spendable)
        return (student, 0) if student else None

    def deployed(self, model: Subject) -> Subject:
        """The same weights, with the threshold that --cost calls for between two classes."""
        if not self.objective.sets_threshold:
            return model
        tuning = self.plan.tuning if self.plan.can_tune else self.plan.clean[:0]
        twin = Subject(model.encoder)
        twin.adopt_threshold(self.objective.threshold(model.logits(tuning.x), tuning.y))
        return twin


def _record(plan: TreatmentPlan) -> Repaired:
    """Of a repair that has not trained yet."""
    holdout = plan.holdout
    return Repaired(
        subject=plan.subject,
        measured=plan.measured,
        outcomes=[],
        cost=unmeasured(""),
        trained_on=holdout.earlier | holdout.trained_on,
        counts=holdout.counts,
        held_out=len(plan.held),
        clusters=holdout.clusters.count,
        remedies=list(dict.fromkeys(remedy.name for remedy in plan.remedies)),
        steps=0,
        stages=[],
    )


def _refused(plan: TreatmentPlan, reason: str) -> Repaired:
    return replace(_record(plan), cost=unmeasured(reason), counts=dict.fromkeys(plan.holdout.counts, 0))


def _field_judge(plan: TreatmentPlan, pool: Pool, mended: Subject, request: RepairRequest) -> FieldJudge:
    turns = asking_order(pool.rounds.answers.source, request.session.seed)
    judge = FieldJudge(pool, plan.subject, mended, request.max_drop, plan.costs, turns)
    for name, scored in (("answer_accuracy", judge.answers), ("audit_accuracy", judge.audit)):
        if scored and plan.lesson:
            plan.measured[name] = scored.paired
    return judge


def _proof(request: RepairRequest, judge: FieldJudge, outcome: Outcome, data: Labelled) -> ProofRequest | None:
    if judge.held is None:
        return None
    session = request.session
    pool = judge.held.part.source
    purpose = "label selection.csv (or use the pages in the report), then decide"
    cluster = request.cluster if pool.can_group_by(request.cluster) else None
    given = pool.name if pool.path else "POOL"
    step = session.next(purpose, "diff", InRun("model.toml"), given, from_=InRun())
    asked = judge.asked if outcome.result == "unproven" else judge.asked[:0]
    cost = judge.costs.words if judge.costs else ()
    return ProofRequest(session.runner, judge.held, asked, data, cost, cluster, step)


def _judged(
    plan: TreatmentPlan, pool: Pool | None, mended: Subject, request: RepairRequest, data: Labelled
) -> Repaired:
    outcomes = plan.judge(mended)
    gate = plan.gate(mended, request.max_drop)
    taught = [Taught.of_labels("train" if plan.split.has_train else "data", plan.split.trainable)]
    record = replace(_record(plan), subject=mended, outcomes=outcomes, taught=taught, pictures=plan.pictures)
    if pool is None:
        return replace(record, cost=classifier_cost(gate, is_for_a_pool=False))
    judge = _field_judge(plan, pool, mended, request)
    if plan.lesson is None:
        return replace(record, cost=classifier_cost(gate, False, judge.most_changed))
    outcome = judge.outcome(is_only_fault=not plan.has_other_faults)
    is_for_a_pool = outcome.result in ("better", "unproven") or not plan.has_other_faults
    return replace(
        record,
        outcomes=[outcome, *outcomes],
        cost=classifier_cost(gate, is_for_a_pool, judge.most_changed),
        taught=[Taught.of_lesson(plan.lesson), *taught],
        proof=_proof(request, judge, outcome, data),
        guess=judge.guess,
        pictures=[*plan.pictures, *corrections(plan.lesson, request.session.runner)],
    )


def repair_classifier(request: RepairRequest) -> Repaired:
    session = request.session
    data = session.labelled(request.data, "data")
    rounds = _rounds(request)
    plan = _planned(request, data, rounds)
    pool = None
    if rounds:
        vetted = Vetted.of(plan.holdout, plan.split.data, rounds, request.trust_answers)
        if vetted.refusal:
            return _refused(plan, f"the answers seem to be wrong: {vetted.refusal}. {CHECK_THE_ANSWERS}")
        pool = Pool.of(plan.holdout, plan.split, rounds, vetted, session.encoders)
        if pool.lesson:
            plan.add_lesson(pool.lesson)
        if not plan.remedies:
            reason = pool.declined or "all of it is held out, or is a copy of what is"
            advice = _FIND_A_TEACHER if pool.teacher else "Label a round of `select`."
            return _refused(plan, f"there is nothing to learn from the pool: {reason}. {advice}")
        if pool.declined and pool.teacher:
            notices.skip("learning from the pool's unlabelled inputs", pool.declined)
    if plan.absent and not (request.allow_absent or request.max_drop >= 1):
        return _refused(plan, absence(plan.absent, "--train" if plan.split.has_train else "DATA"))

    trainer = _Trainer(plan, request)
    early = [remedy.needs_early_layers for remedy in plan.remedies]
    depths = depths_of(plan.subject, all(early), is_thorough=any(early) or request.effort > 1)
    tuning = plan.tuning_measures(trainer.deployed)
    mended = mend(plan.subject, trainer.train, depths, tuning, request.max_drop)
    model = trainer.deployed(mended.subject)
    threshold = model.card.one_threshold if trainer.objective.sets_threshold else None
    record = _judged(plan, pool, model, request, data)
    return replace(record, steps=mended.steps, stages=mended.stages, threshold=threshold)
