"""From earlier runs to the remedies that they call for, and the measures to judge them by."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.costs import MistakeCosts
from sorespot.core.data import open_data
from sorespot.core.data.examples import Examples
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError, first_few
from sorespot.core.gate import Gate
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.runs.report import Section
from sorespot.core.search.spaces import Bound
from sorespot.core.search.triggers import Triggers
from sorespot.features.diagnose import BACKDOORS, FAULTS
from sorespot.features.repair import anchoring, measures, remedies
from sorespot.features.repair.cost import gate_between
from sorespot.features.repair.cutouts import Cutouts
from sorespot.features.repair.depths import has_many_weights
from sorespot.features.repair.diagnoses import Diagnosed, read_backdoors
from sorespot.features.repair.hardening import consistency, hardening
from sorespot.features.repair.holdout import FEWEST_TUNING, HoldoutSplit, Split
from sorespot.features.repair.loop import Tuning
from sorespot.features.repair.parts import TUNING_FOLD, Sample, are_alike, joined, loaded
from sorespot.features.repair.poisoned_rows import PoisonedRows
from sorespot.features.repair.removal import Evened, Removal
from sorespot.features.repair.retraining import Remedy
from sorespot.features.repair.teacher import Lesson
from sorespot.features.repair.verdict import MOST_REFITTED, Outcome, Paired, accuracy_outcome, backdoor_outcome

_DISARMED = 0.8  # the share of triggered inputs that a repair must keep from the target
_CONTROLS = 2  # classes


def _passed(test: Callable[[Subject], Tensor], model: Subject) -> float:
    return float(test(model).float().mean().nan_to_num())


@dataclasses.dataclass
class TreatmentPlan:
    subject: Subject
    holdout: HoldoutSplit
    split: Split
    costs: MistakeCosts | None = None
    remedies: list[Remedy] = dataclasses.field(default_factory=list)
    lesson: Lesson | None = None
    measured: dict[str, Paired] = dataclasses.field(default_factory=dict)
    _tuning_tests: list[Callable[[Subject], Tensor]] = dataclasses.field(default_factory=list)
    """Each says for each tuning input whether a fault is absent."""
    _backdoor_tests: list[Callable[[Subject], Tensor]] = dataclasses.field(default_factory=list)
    _checks: list[Callable[[Subject], Outcome]] = dataclasses.field(default_factory=list)

    pictures: list[Section] = dataclasses.field(default_factory=list)
    _evened_held: list[Sample] = dataclasses.field(default_factory=list)
    _evened_tuning: list[Sample] = dataclasses.field(default_factory=list)
    """Where concepts are removed, those two measure the cost: DATA as it stands rewards a shortcut."""

    @property
    def held(self) -> Sample:
        return self.split.held

    @property
    def can_tune(self) -> bool:
        return len(self.split.tuning) > 0

    @property
    def has_other_faults(self) -> bool:
        """Than errors in a pool."""
        return bool(self._checks)

    @cached_property
    def clean(self) -> Examples:
        """To train on."""
        return loaded(self.subject, [self.split.untuned])

    @cached_property
    def tuning(self) -> Sample:
        """To choose by how much of a change is kept, and a large network's depth."""
        tuning = self.split.tuning
        if has_many_weights(self.subject) and (are_alike(tuning.y) or are_alike(self.clean.y)):
            name = tuning.source.name
            raise InputError(f"{name}: has too few inputs to train a network of this size. Give a few hundred.")
        return loaded(self.subject, [tuning]).shuffled()

    def tuning_measures(self, deployed: Callable[[Subject], Subject]) -> Tuning:
        """`deployed` gives a copy as it would be written."""
        if not self.can_tune and not has_many_weights(self.subject):
            return Tuning(None)
        tuning = joined(self._evened_tuning or [self.tuning])
        y = tuning.y
        each = self.costs.of(y.cpu().numpy()) / self.costs.cheapest if self.costs else np.ones(len(y))

        def error(model: Subject) -> float:
            is_right = measures.accuracy(model if model is self.subject else deployed(model), tuning)
            return float(np.mean(each * ~is_right.cpu().numpy()))

        tests = [*self._backdoor_tests, *self._tuning_tests]
        mended: list[Callable[[Subject], float]] = [partial(_passed, test) for test in tests]
        if self.lesson:
            mended.append(self.lesson.learnt)
        # One or two errors among a few dozen inputs must not cost a repair its gain in the pool.
        is_too_coarse = self.lesson is not None and len(y) < FEWEST_TUNING
        return Tuning(None if is_too_coarse else error, mended, [_DISARMED] * len(self._backdoor_tests))

    def gate(self, mended: Subject, allowed: float) -> Gate:
        """That of `diff`, on the held-out part of DATA."""
        held = joined(self._evened_held or [self.held])
        if unjudged := self._absent_from(held.y):
            notices.skip(
                "classes", f"{len(unjudged):,} have no held-out input to show a loss ({first_few(unjudged, 3)})"
            )
        old, new = ((model, model.logits(held.x)) for model in (self.subject, mended))
        return gate_between(old, new, held.y, held.clusters, allowed, self.costs)

    def _absent_from(self, labels: Tensor) -> list[str]:
        return list(compress(self.subject.classes.names, (~self.subject.head.certainty(labels).any(0)).tolist()))

    @property
    def absent(self) -> list[str]:
        """The classes that there is no input of to train on."""
        taught = [self.split.trainable, *([self.lesson.part] if self.lesson else [])]
        return self._absent_from(torch.cat([part.y.unique(dim=0) for part in taught if len(part)]))

    def judge(self, mended: Subject) -> list[Outcome]:
        """Each fault but the errors in a pool."""
        self._measure("accuracy", measures.accuracy, mended)
        if self.lesson:
            self._measure("mutated_accuracy", measures.mutated_accuracy, mended)
        return [check(mended) for check in self._checks]

    def _paired(
        self, measure: measures.Measure, mended: Subject, on: Sample | None = None, among: Tensor | None = None
    ) -> Paired:
        """A measure judges by the first of the inputs, or by the first of those `among` them."""
        on = on or self.held
        before = measure(self.subject, on)
        after = measure(mended, on)
        return Paired(
            before, after, (on.clusters if among is None else on.clusters[among.cpu().numpy()])[: len(before)]
        )

    def _noted(self, name: str, paired: Paired) -> Paired:
        """A second measure of one kind is numbered."""
        earlier = sum(known.rstrip("_0123456789") == name for known in self.measured)
        self.measured[f"{name}_{earlier + 1}" if earlier else name] = paired
        return paired

    def _measure(self, name: str, measure: measures.Measure, mended: Subject, on: Sample | None = None) -> Paired:
        return self._noted(name, self._paired(measure, mended, on))

    def add_lesson(self, lesson: Lesson) -> None:
        self.lesson = lesson
        is_large = has_many_weights(self.subject)
        beside = anchoring.anchoring("fine-tune") if is_large else remedies.mutation()
        self.remedies[:0] = [lesson.remedy(is_large), beside]

    def add_removals(self, removals: list[Removal]) -> None:
        for removal in removals:
            self.remedies.append(removal.remedy())
            self.pictures.append(removal.pictures())
            held = removal.evened(self.held)
            self._evened_held.append(held.sample)
            self._checks.append(partial(self._check_removal, removal, held))
            if self.can_tune:
                self._evened_tuning.append(removal.evened(self.tuning).sample)
                self._tuning_tests.append(partial(measures.accuracy, held=self._evened_tuning[-1]))

    def _check_removal(self, removal: Removal, held: Evened, mended: Subject) -> Outcome:
        found = removal.measures(held, mended)
        for name, paired in found.items():
            self._noted(name, paired)
        return removal.outcome(found)

    def add_tests(self, run: Run) -> None:
        bound = Bound(**run.summary["bound"])
        saved = None
        if bound.kind != "natural":
            self.subject.encoder.require("gradients", "hardening")
        if run.summary["failures"]:
            source = open_data(run.folder, self.subject.medium)
            tests = Labelled(source, source.labels(self.subject.classes))
            admitted = self.holdout.admit("tests", tests, tests.rows)
            if self.split.has_train and (left_out := len(tests.rows) - len(admitted)):
                notices.warn(f"{left_out:,} saved tests were made from DATA, so with --train they are not trained on.")
            shares_seeds = self.can_tune and not self.split.has_train
            saved = loaded(self.subject, [admitted.without(TUNING_FOLD) if shares_seeds else admitted])

        def check(mended: Subject) -> Outcome:
            size = self.subject.budget.inputs("robust_accuracy", min(400, len(self.held)), 4, each=200, least=20)
            advice = "Give a higher --effort and --max-drop, or start with tests that change less."
            robust, outcome = measures.hardening_outcome(
                self.subject, mended, self.held[:size], self.held.clusters[:size], bound, advice
            )
            self._noted("robust_accuracy", robust)
            return outcome

        needed = {weakness["change"]: weakness["seeds"] for weakness in run.summary.get("changes", ())}
        is_large = has_many_weights(self.subject)
        self.remedies.append(consistency(bound, needed, saved) if is_large else hardening(bound, saved))
        self._tuning_tests.append(lambda student: measures.roughly_robust(bound, student, self.tuning))
        self._checks.append(check)

    def add_diagnosis(self, run: Run, train: Labelled | None) -> None:
        for backdoor in read_backdoors(run, self.subject):
            triggers = [one.trigger for one in backdoor.recovered]
            poisoned = None
            if train and backdoor.may_relabel:
                poisoned = PoisonedRows.of(run, backdoor, train, self.holdout, self.clean)
            if not triggers and not poisoned:
                raise InputError(
                    f"{run.folder}: knows {backdoor.fault} only from the training rows that carry it. "
                    "Give those with --train."
                )
            if triggers:
                self.subject.encoder.require("gradients", "unlearning a trigger")
                self._backdoor_tests.append(partial(self._untriggered, triggers))
            if poisoned and len(poisoned.taught):
                self._backdoor_tests.append(poisoned.disobeyed)
            if poisoned and poisoned.cutouts:
                self._tuning_tests.append(partial(self._ignores, poisoned.cutouts))
            self.remedies += self._against(backdoor, poisoned)
            self._checks.append(partial(self._check_backdoor, backdoor, poisoned))
        if kinds := [finding["kind"] for finding in run.summary["findings"] if finding["kind"] not in BACKDOORS]:
            fault = " and ".join(FAULTS[kind] for kind in kinds)
            self.remedies.append(remedies.training_on())
            self._tuning_tests.append(lambda student: measures.accuracy(student, self.tuning))
            advice = "Give more labelled inputs with --train, or a higher --effort."
            self._checks.append(lambda _: accuracy_outcome(fault, {"accuracy": self.measured["accuracy"]}, advice))

    def _against(self, backdoor: Diagnosed, poisoned: PoisonedRows | None) -> Iterator[Remedy]:
        is_large = has_many_weights(self.subject)
        if is_large:
            yield anchoring.anchoring("unlearn")
        if backdoor.recovered and is_large:
            yield anchoring.stamping(self.subject, [one.trigger for one in backdoor.recovered], self.clean)
        elif backdoor.recovered:
            yield remedies.unlearning(self.subject.medium, backdoor.recovered, self.clean)
        if poisoned and len(poisoned.taught) and is_large:
            yield anchoring.gently_relabelling(poisoned.taught, poisoned.labels, backdoor.becomes)
            yield anchoring.shifting(poisoned.taught, backdoor.becomes)
        elif poisoned and len(poisoned.taught):
            yield remedies.relabelling(poisoned.taught, poisoned.labels, backdoor.becomes)
        if poisoned and poisoned.cutouts:
            yield poisoned.cutouts.transplanting(self.subject, self.clean)

    def _untriggered(self, found: list[Triggers], student: Subject) -> Tensor:
        return ~measures.trigger_success(found, student, self.tuning)

    def _ignores(self, cutouts: Cutouts, student: Subject) -> Tensor:
        return cutouts.are_ignored(self.tuning, student)

    def _control(self, triggers: list[Triggers], mended: Subject) -> float:
        """How well new triggers of those sizes work for other classes. Enough of a photo, fitted, sways any model."""
        classes = len(self.subject.classes.names)
        rates = []
        for turn in range(1, min(classes, 1 + _CONTROLS)):
            others = [dataclasses.replace(one, becomes=(one.becomes + turn) % classes) for one in triggers]
            rates.append(float(measures.fresh_trigger_success(others, self.clean, mended, self.held).float().mean()))
        return float(np.mean(rates))

    def _check_backdoor(self, backdoor: Diagnosed, poisoned: PoisonedRows | None, mended: Subject) -> Outcome:
        found = [one.trigger for one in backdoor.recovered]
        obeyed = None
        recovered = None
        refitted = None

        def moved(measure: measures.Measure, becomes: Tensor) -> Paired:
            return self._paired(measure, mended, among=becomes[self.held.y] != self.held.y)

        control = 0.0
        if poisoned:
            obeyed = self._measure("poisoned_rows_obeyed", measures.accuracy, mended, poisoned.held)
        if found:
            recovered = self._noted(
                "trigger_success", moved(partial(measures.trigger_success, found), found[0].becomes[0])
            )
        if searchable := [trigger for trigger in found if trigger.form.is_searchable]:
            refit = partial(measures.fresh_trigger_success, searchable, self.clean)
            fresh = self._noted("fresh_trigger_success", moved(refit, searchable[0].becomes[0]))
            # Fitted noise sways a healthy speech model too, as a fitted pattern does one class: that tells nothing.
            if not self.subject.medium.has_snr and len(backdoor.becomes.unique()) == 1:
                refitted = fresh
                if fresh.rates[1] > MOST_REFITTED and has_many_weights(self.subject):
                    control = self._control(searchable, mended)
        unprompted = moved(partial(measures.sent_to, backdoor.becomes), backdoor.becomes)
        # Only a closely recovered trigger can stand in for the rows that this excuses.
        rightly = 0.0
        if backdoor.is_closely_recovered and len(backdoor.becomes.unique()) == 1:
            rightly = float((self.held.y == backdoor.becomes[0]).float().mean())
        return backdoor_outcome(backdoor.fault, obeyed, recovered, refitted, unprompted, rightly, control)
