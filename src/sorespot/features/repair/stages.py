"""Repairing a large network in stages: its head, then its last stage, then all of it.

A few hundred labels cannot pin down millions of weights, so each stage is kept only if tuning data agrees. That is one
fold of what may be trained on; the verdict is scored on other inputs.
"""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.errors import count
from sorespot.core.model import Subject
from sorespot.core.stats.clusters import Clusters
from sorespot.features.repair import measures, remedies
from sorespot.features.repair.depths import DEPTHS, Depth
from sorespot.features.repair.field import FieldCheck, Scored
from sorespot.features.repair.head_refit import PENALTIES, LastLayer
from sorespot.features.repair.parts import JUDGING_FOLD, TUNING_FOLD, Part, Sample, loaded
from sorespot.features.repair.plan import TreatmentPlan, TuningTest
from sorespot.features.repair.pruning import pruned
from sorespot.features.repair.retraining import SPENDABLE, Remedy, backing_off, copy_of, planned_steps, retrain
from sorespot.features.repair.verdict import Paired

_SHARES = (1, 0.5, 0.25)
"""Of a stage's change to the weights, tried in turn."""
_NO_GAIN = "tuning data showed no gain"
_HEAD_SUFFICES = 1 / 3
"""A head that mends this share of the tuning answers' errors is not worth minutes of training below it."""


@dataclass(frozen=True)
class Stage:
    name: str
    kept: bool
    reason: str


def after_pruning(plan: TreatmentPlan, start: Subject, seed: int, effort: float) -> tuple[Subject, list[Stage]]:
    """The model that training starts from, whatever its size."""
    if not plan.triggers or (found := pruned(start, plan.triggers, plan.clean, seed, effort)) is None:
        return start, []
    student, removed = found
    if not removed:
        return start, [Stage("pruning", False, "no neurons carry the trigger that clean inputs can do without")]
    return student, [Stage("pruning", True, f"removed {count(removed, 'neuron')} that Shapley values blame")]


@dataclass
class StagedRepair:
    plan: TreatmentPlan
    allowed_drop: float
    effort: float
    seed: int
    stages: list[Stage] = field(default_factory=list)
    steps: int = 0
    _refit: tuple[LastLayer, float] | None = None
    """The last layer and its penalty, once a refit is kept."""

    def run(self) -> tuple[Subject, FieldCheck | None]:
        plan, head, in_pool, suffices = self.plan, None, None, False
        if plan.field and (refitted := self._refit_head(plan.field.answers)):
            head, in_pool, suffices = refitted
        if plan.remedies or not suffices or self.effort > 1:
            if deeper := self._go_deeper():
                return deeper, self._field_check(deeper)
        elif head:
            self.stages.append(Stage(DEPTHS[0].name, False, "the head sufficed; --effort 2 tries it all the same"))
        mended = head or copy_of(plan.subject)
        return mended, in_pool or self._field_check(mended)

    def _affordable(self, before: Tensor, after: Tensor) -> bool:
        return int(before.sum() - after.sum()) <= SPENDABLE * self.allowed_drop * len(before)

    def _refit_head(self, answers: Part) -> tuple[Subject, FieldCheck, bool] | None:
        """With the weakest penalty that clean accuracy allows, by cross-validation. Also whether that is enough."""
        subject = self.plan.subject
        clean, home = self.plan.split.trainable, self.plan.split.not_held
        if not len(answers) or (layer := LastLayer.of(subject)) is None:
            notices.skip("refitting the head", "it needs answers to learn from, and a plain linear layer at the end")
            return None
        for penalty in notices.track(PENALTIES, "refitting the head"):
            at_home, in_field = layer.cross_validated(clean, answers, penalty, [home, answers])
            on_data = Scored(subject, home, at_home).paired
            if self._affordable(on_data.before, on_data.after):
                break
        else:
            self.stages.append(Stage("head", False, "every refit cost too much clean accuracy for --max-drop"))
            return None
        scored = Scored(subject, answers, in_field)
        judging = scored[answers.folds != TUNING_FOLD]
        for evidence in (judging, scored):
            if evidence.net_gain <= 0:
                self.stages.append(Stage("head", False, evidence.words("held-out answers")))
                return None
        change = layer.refit(clean, answers, penalty)
        if (mended := layer.changed(change, answers[answers.rows.argsort()[:8]])) is None:
            notices.skip("refitting the head", "the changed layer did not give the refitted logits")
            return None
        self._refit = layer, penalty
        self.stages.append(Stage("head", True, f"refitted with a penalty of {penalty:g}"))
        in_pool = FieldCheck(judging, lambda batch: change.logits(subject, batch.logits, batch.values), "embedding")
        tuning = scored[answers.folds == TUNING_FOLD].paired
        errors = int((~tuning.before).sum())
        # With few errors left, the tuning answers could not tell that a deeper stage is better.
        return mended, in_pool, tuning.rose - tuning.fell >= _HEAD_SUFFICES * errors or int((~tuning.after).sum()) < 10

    def _field_check(self, mended: Subject) -> FieldCheck | None:
        field = self.plan.field
        return FieldCheck.of(mended, field.answers.only(JUDGING_FOLD)) if field else None

    def _go_deeper(self) -> Subject | None:
        """The deepest stage that helped, if any did."""
        plan, start = self.plan, self.plan.subject
        cures, tuning_tests = list(plan.remedies), list(plan.tuning_tests)
        if plan.field:
            answers = plan.field.answers.without(TUNING_FOLD, JUDGING_FOLD)
            if len(answers):
                cures.append(remedies.field_labels(loaded(start, [answers])))
            tuning_tests.append(partial(measures.accuracy, held=loaded(start, [plan.field.answers.only(TUNING_FOLD)])))
            if self._refit and len(answers):
                layer, penalty = self._refit
                change = layer.refit(plan.split.untuned, answers, penalty)
                start = layer.changed(change, answers[answers.rows.argsort()[:8]]) or start
        if not cures:
            return None
        gates, (best, pruning) = (
            _Gates(plan.subject, plan.tuning, tuning_tests),
            after_pruning(plan, start, self.seed, self.effort),
        )
        self.stages += pruning
        reached = gates.original if best is plan.subject else gates.tried(best)
        for depth in DEPTHS[-1:] if all(cure.needs_early_layers for cure in cures) else DEPTHS:
            if (found := self._stage(depth, best, cures, gates)) is None:
                break
            student, tried, how = found
            gain = Paired(torch.cat(reached), torch.cat(tried), Clusters.independent(sum(map(len, tried))))
            # A refitted head has learnt from all of the answers, so what replaces it must be clearly better.
            helped = gain.direction > 0 if self._refit and not plan.remedies else gain.rose > gain.fell
            self.stages.append(Stage(depth.name, helped, how if helped else _NO_GAIN))
            if not helped:
                break
            best, reached = student, tried
            if torch.cat(reached).all():
                break
        return None if best is start else best

    def _stage(
        self, depth: Depth, start: Subject, cures: list[Remedy], gates: "_Gates"
    ) -> tuple[Subject, list[Tensor], str] | None:
        """Train to that depth, and back off towards `start` until the gates hold."""
        steps = planned_steps(start, self.plan.clean, cures, self.effort)
        self.steps += steps
        student = retrain(start, self.plan.clean, cures, steps, self.seed, depth)
        for share in backing_off(student, start, _SHARES):
            if not self._affordable((clean := gates.clean(student)).before, clean.after):
                reason = f"even {share:.0%} of its change cost too much for --max-drop: {clean.words('accuracy')}"
            elif min(gains := gates.gains(tried := gates.tried(student))) < 0:
                reason = "it made a fault worse on tuning data"
            elif max(gains) > 0:
                return student, tried, f"{share:.0%} of the change from {steps} steps"
            else:  # a smaller share may still gain, if this one overshoots
                reason = _NO_GAIN
        self.stages.append(Stage(depth.name, False, reason))
        return None


class _Gates:
    """A candidate against the original model, on tuning data."""

    def __init__(self, subject: Subject, tuning: Sample, tuning_tests: list[TuningTest]) -> None:
        self._tuning, self._tests = tuning, tuning_tests
        self._right, self.original = measures.accuracy(subject, tuning), self.tried(subject)

    def clean(self, student: Subject) -> Paired:
        return Paired(self._right, measures.accuracy(student, self._tuning), self._tuning.clusters)

    def tried(self, student: Subject) -> list[Tensor]:
        return [test(student) for test in self._tests]

    def gains(self, tried: list[Tensor]) -> list[int]:
        return [int(after.sum() - before.sum()) for before, after in zip(self.original, tried)]
