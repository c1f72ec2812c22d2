"""From earlier runs to the remedies that they call for, and the measures to judge them by."""

import dataclasses
from collections.abc import Callable
from functools import cached_property, partial

from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import open_data
from sorespot.core.data.examples import Examples
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.search.spaces import Bound
from sorespot.core.search.triggers import Triggers
from sorespot.features.diagnose import BACKDOORS, FAULTS
from sorespot.features.repair import measures, remedies
from sorespot.features.repair.depths import is_large
from sorespot.features.repair.diagnoses import Diagnosed, read_backdoors
from sorespot.features.repair.field import FAULT, Field, FieldTrial, field_outcome
from sorespot.features.repair.holdout import HoldoutSplit
from sorespot.features.repair.parts import TUNING_FOLD, Part, are_alike, in_turn, loaded
from sorespot.features.repair.poisoned_rows import PoisonedRows
from sorespot.features.repair.retraining import Remedy
from sorespot.features.repair.verdict import Outcome, Paired, accuracy_outcome, backdoor_outcome

Trial = Callable[[Subject], Tensor]
"""For each tuning input, whether a fault is absent."""


@dataclasses.dataclass
class TreatmentPlan:
    subject: Subject
    holdout: HoldoutSplit
    clean_parts: list[Part]
    held: Examples
    remedies: list[Remedy] = dataclasses.field(default_factory=list)
    trials: list[Trial] = dataclasses.field(default_factory=list)
    field: Field | None = None
    """The answers, for a large network. A small one has them among its remedies."""
    triggers: list[Triggers] = dataclasses.field(default_factory=list)
    """The first that was recovered of each backdoor."""
    measured: dict[str, Paired] = dataclasses.field(default_factory=dict)
    _audited: Labelled | None = None
    _checks: list[Callable[[Subject], Outcome]] = dataclasses.field(default_factory=list)

    @cached_property
    def clean(self) -> Examples:
        """To train on."""
        return self._for_training(self.clean_parts)

    @cached_property
    def tuning(self) -> Examples:
        """To choose a large network's depth by."""
        tuning = loaded(self.subject, [part.only(TUNING_FOLD) for part in self.clean_parts])
        if are_alike(tuning.y) or are_alike(self.clean.y):
            name = self.clean_parts[0].source.name
            raise InputError(f"{name}: has too few inputs to train a network of this size. Give a few hundred.")
        return tuning[in_turn(tuning.y)]

    def _for_training(self, parts: list[Part]) -> Examples:
        return loaded(self.subject, [part.without(TUNING_FOLD) for part in parts] if is_large(self.subject) else parts)

    def judge(self, mended: Subject, trial: FieldTrial | None = None) -> list[Outcome]:
        self._measure("accuracy", measures.accuracy, mended)
        outcomes = []
        if self.field and trial:
            if len(trial.answers.before):
                self.measured["answer_accuracy"] = trial.answers
            others = self._field_measures(mended)
            outcomes.append(field_outcome(self.holdout.runner, self.field, trial, self.clean_parts, others))
        return outcomes + [check(mended) for check in self._checks]

    def _paired(self, measure: measures.Measure, mended: Subject, on: Examples | None = None) -> Paired:
        return Paired(measure(self.subject, on or self.held), measure(mended, on or self.held))

    def _measure(self, name: str, measure: measures.Measure, mended: Subject, on: Examples | None = None) -> Paired:
        """A second measure of one kind is numbered."""
        earlier = sum(known.rstrip("_0123456789") == name for known in self.measured)
        paired = self.measured[f"{name}_{earlier + 1}" if earlier else name] = self._paired(measure, mended, on)
        return paired

    def _field_measures(self, mended: Subject) -> dict[str, Paired]:
        judged = {"mutated_accuracy": self._measure("mutated_accuracy", measures.mutated_accuracy, mended)}
        if self._audited and len(self._audited.rows):
            audit = self.holdout.examples("audit", self._audited)
            judged["audit_accuracy"] = self._measure("audit_accuracy", measures.accuracy, mended, audit)
        return judged

    def add_answers(self, answers: Labelled, audited: Labelled, at_random: bool) -> None:
        def check(mended: Subject) -> Outcome:
            if not len(audited.rows):
                notices.skip("accuracy on the pool", "it needs an answered audit, so mutants of DATA stand in")
            advice = "Label another round of `select`, with --audit to judge by."
            return accuracy_outcome(FAULT, self._field_measures(mended), advice)

        self._audited, admitted = audited, self.holdout.admit("answers", answers, answers.rows)
        if is_large(self.subject):
            self.field = Field(answers, admitted, at_random)
        else:
            self.remedies.append(remedies.mutation(loaded(self.subject, [admitted])))
            self._checks.append(check)

    def add_tests(self, run: Run) -> None:
        bound, saved = Bound(**run.summary["bound"]), None
        if bound.kind != "natural":
            self.subject.encoder.require("gradients", "hardening")
        if run.summary["failures"]:
            source = open_data(run.folder, self.subject.medium)
            tests = Labelled(source, source.labels(self.subject.classes))
            saved = self._for_training([self.holdout.admit("tests", tests, tests.rows)])

        def check(mended: Subject) -> Outcome:
            robust = self._measure("robust_accuracy", partial(measures.robust_accuracy, bound), mended)
            advice = "Give a higher --effort and --max-drop, or start with tests that change less."
            return accuracy_outcome(f"failures {bound.words(self.subject.medium)}", {"robust_accuracy": robust}, advice)

        self.remedies.append(remedies.hardening(bound, saved))
        self.trials.append(lambda pupil: measures.roughly_robust(bound, pupil, self.tuning))
        self._checks.append(check)

    def add_diagnosis(self, run: Run, train: Labelled | None) -> None:
        for backdoor in read_backdoors(run, self.subject):
            triggers = [one.trigger for one in backdoor.recovered]
            poisoned = None
            if train and backdoor.may_relabel and not backdoor.is_closely_recovered:
                poisoned = PoisonedRows.of(run, backdoor, train, self.holdout)
            if not triggers and not poisoned:
                raise InputError(
                    f"{run.folder}: knows {backdoor.fault} only from the training rows that carry it. "
                    "Give those with --train."
                )
            if triggers:
                self.subject.encoder.require("gradients", "unlearning a trigger")
                self.remedies.append(remedies.unlearning(self.subject.medium, backdoor.recovered, self.clean))
                self.trials.append(partial(self._untriggered, triggers))
                self.triggers.append(triggers[0])
            if poisoned:
                self.remedies.append(remedies.relabelling(poisoned.taught, poisoned.labels, backdoor.becomes))
                self.trials.append(poisoned.disobeyed)
            self._checks.append(partial(self._check_backdoor, backdoor, poisoned))
        if kinds := [finding["kind"] for finding in run.summary["findings"] if finding["kind"] not in BACKDOORS]:
            fault = " and ".join(FAULTS[kind] for kind in kinds)
            self.remedies.append(remedies.training_on())
            self.trials.append(lambda pupil: measures.accuracy(pupil, self.tuning))
            advice = "Give more labelled inputs with --train, or a higher --effort."
            self._checks.append(lambda _: accuracy_outcome(fault, {"accuracy": self.measured["accuracy"]}, advice))

    def _untriggered(self, found: list[Triggers], pupil: Subject) -> Tensor:
        return ~measures.trigger_success(found, pupil, self.tuning)

    def _check_backdoor(self, backdoor: Diagnosed, poisoned: PoisonedRows | None, mended: Subject) -> Outcome:
        found, obeyed, recovered, refitted = [one.trigger for one in backdoor.recovered], None, None, None
        if poisoned:
            obeyed = self._measure("poisoned_rows_obeyed", measures.accuracy, mended, poisoned.held)
        if found:
            recovered = self._measure("trigger_success", partial(measures.trigger_success, found), mended)
        if searchable := [trigger for trigger in found if trigger.form.is_searchable]:
            refit = partial(measures.fresh_trigger_success, searchable, self.clean)
            fresh = self._measure("fresh_trigger_success", refit, mended)
            # Fitted noise sways a healthy speech model too, as a fitted pattern does one class: that tells nothing.
            if not self.subject.medium.has_snr and len(backdoor.becomes.unique()) == 1:
                refitted = fresh
        unprompted = self._paired(partial(measures.sent_to, backdoor.becomes), mended)
        return backdoor_outcome(backdoor.fault, obeyed, recovered, refitted, unprompted)
