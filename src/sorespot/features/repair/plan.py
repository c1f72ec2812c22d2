"""From earlier runs to the remedies that they call for, and the measures to judge them by."""

import dataclasses
from collections.abc import Callable
from functools import cached_property, partial
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import open_data
from sorespot.core.data.examples import Examples
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError, first_few
from sorespot.core.gate import Versions
from sorespot.core.matches import Matches
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.search.spaces import Bound
from sorespot.core.search.triggers import Triggers
from sorespot.features.diagnose import BACKDOORS, FAULTS
from sorespot.features.repair import measures, remedies
from sorespot.features.repair.cost import Cost, classifier_cost
from sorespot.features.repair.cutouts import Cutouts
from sorespot.features.repair.depths import has_many_weights
from sorespot.features.repair.diagnoses import Diagnosed, read_backdoors
from sorespot.features.repair.field import FAULT, Field, FieldCheck, field_outcome
from sorespot.features.repair.hardening import hardening, steadying
from sorespot.features.repair.holdout import HoldoutSplit
from sorespot.features.repair.parts import TUNING_FOLD, Part, Sample, are_alike, loaded
from sorespot.features.repair.poisoned_rows import PoisonedRows
from sorespot.features.repair.retraining import Remedy
from sorespot.features.repair.verdict import Outcome, Paired, accuracy_outcome, backdoor_outcome

_FEWEST_TUNING = 50
TuningTest = Callable[[Subject], Tensor]
"""For each tuning input, whether a fault is absent."""


@dataclasses.dataclass
class TreatmentPlan:
    subject: Subject
    holdout: HoldoutSplit
    clean_parts: list[Part]
    held: Sample
    remedies: list[Remedy] = dataclasses.field(default_factory=list)
    tuning_tests: list[TuningTest] = dataclasses.field(default_factory=list)
    field: Field | None = None
    """The answers, for a large network. A small one has them among its remedies."""
    triggers: list[Triggers] = dataclasses.field(default_factory=list)
    """To prune against: the first that was recovered of a backdoor."""
    measured: dict[str, Paired] = dataclasses.field(default_factory=dict)
    _answers: list[Part] = dataclasses.field(default_factory=list)
    _audited: Labelled | None = None
    _checks: list[Callable[[Subject], Outcome]] = dataclasses.field(default_factory=list)

    @cached_property
    def _tuned_parts(self) -> list[Part]:
        """A small network is tuned on DATA alone, if on anything: the original flatters itself on its training rows."""
        if has_many_weights(self.subject):
            return self.clean_parts
        return [part for part in self.clean_parts[:1] if len(part.only(TUNING_FOLD)) >= _FEWEST_TUNING]

    @property
    def can_tune(self) -> bool:
        return bool(self._tuned_parts)

    @cached_property
    def clean(self) -> Examples:
        """To train on."""
        tuned = len(self._tuned_parts)
        return loaded(
            self.subject, [*(part.without(TUNING_FOLD) for part in self._tuned_parts), *self.clean_parts[tuned:]]
        )

    @cached_property
    def tuning(self) -> Sample:
        """To choose by how much of a change is kept, and a large network's depth."""
        tuning = loaded(self.subject, [part.only(TUNING_FOLD) for part in self._tuned_parts])
        if has_many_weights(self.subject) and (are_alike(tuning.y) or are_alike(self.clean.y)):
            name = self.clean_parts[0].source.name
            raise InputError(f"{name}: has too few inputs to train a network of this size. Give a few hundred.")
        return tuning.shuffled()

    def cost(self, mended: Subject, allowed: float) -> Cost:
        """By the gate of `diff`, on the held-out inputs."""
        subject, held, rows = self.subject, self.held, np.arange(len(self.held))

        def matches(model: Subject) -> Matches:
            logits = model.logits(held.x)
            answered = logits.isfinite().all(1)
            found = {
                "answer": model.head.decide(logits[answered]),
                "confidence": model.head.confidence(logits[answered]),
            }
            records = {name: values.cpu().numpy() for name, values in found.items()} | {"row": rows[answered.cpu()]}
            return model.task.matches.of(rows, held.y.cpu().numpy(), records, held.clusters)

        if unjudged := self._absent_from(held.y):
            notices.skip(
                "classes", f"{len(unjudged):,} have no held-out input to show a loss ({first_few(unjudged, 3)})"
            )
        return classifier_cost(
            subject.task.gate(Versions(matches(subject), matches(mended), rows, rows >= 0), subject.classes, allowed)
        )

    def _absent_from(self, labels: Tensor) -> list[str]:
        return list(compress(self.subject.classes.names, (~self.subject.head.certainty(labels).any(0)).tolist()))

    @property
    def absent(self) -> list[str]:
        """The classes that there is no input of to train on."""
        return self._absent_from(
            torch.cat([part.y.unique(dim=0) for part in [*self.clean_parts, *self._answers] if len(part)])
        )

    def judge(self, mended: Subject, in_pool: FieldCheck | None = None) -> list[Outcome]:
        self._measure("accuracy", measures.accuracy, mended)
        outcomes = []
        if self.field and in_pool:
            if len(in_pool.answers.before):
                self.measured["answer_accuracy"] = in_pool.answers
            others = self._field_measures(mended)
            outcomes.append(field_outcome(self.holdout.runner, self.field, in_pool, self.clean_parts, others))
        return outcomes + [check(mended) for check in self._checks]

    def _paired(
        self, measure: measures.Measure, mended: Subject, on: Sample | None = None, among: Tensor | None = None
    ) -> Paired:
        """A measure judges by the first of the inputs, or by the first of those `among` them."""
        on = on or self.held
        before, after = measure(self.subject, on), measure(mended, on)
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
            return accuracy_outcome(
                FAULT if len(audited.rows) else "errors on mutants of DATA", self._field_measures(mended), advice
            )

        self._audited, admitted = (
            audited,
            self.holdout.admit("answers", answers, answers.rows, has_many_weights(self.subject)),
        )
        self._answers.append(admitted)
        if has_many_weights(self.subject):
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
            admitted = self.holdout.admit("tests", tests, tests.rows)
            saved = loaded(self.subject, [admitted.without(TUNING_FOLD) if self.can_tune else admitted])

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
        self.remedies.append(steadying(bound, needed, saved) if is_large else hardening(bound, saved))
        self.tuning_tests.append(lambda student: measures.roughly_robust(bound, student, self.tuning))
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
                self.remedies.append(remedies.unlearning(self.subject.medium, backdoor.recovered, self.clean))
                self.tuning_tests.append(partial(self._untriggered, triggers))
            if poisoned and len(poisoned.taught):
                self.remedies.append(remedies.relabelling(poisoned.taught, poisoned.labels, backdoor.becomes))
                self.tuning_tests.append(poisoned.disobeyed)
            if poisoned and poisoned.cutouts:
                self.remedies.append(poisoned.cutouts.transplanting())
                self.tuning_tests.append(partial(self._ignores, poisoned.cutouts))
            else:  # beside a transplant, pruning only costs accuracy
                self.triggers += triggers[:1]
            self._checks.append(partial(self._check_backdoor, backdoor, poisoned))
        if kinds := [finding["kind"] for finding in run.summary["findings"] if finding["kind"] not in BACKDOORS]:
            fault = " and ".join(FAULTS[kind] for kind in kinds)
            self.remedies.append(remedies.training_on())
            self.tuning_tests.append(lambda student: measures.accuracy(student, self.tuning))
            advice = "Give more labelled inputs with --train, or a higher --effort."
            self._checks.append(lambda _: accuracy_outcome(fault, {"accuracy": self.measured["accuracy"]}, advice))

    def _untriggered(self, found: list[Triggers], student: Subject) -> Tensor:
        return ~measures.trigger_success(found, student, self.tuning)

    def _ignores(self, cutouts: Cutouts, student: Subject) -> Tensor:
        return cutouts.are_ignored(self.tuning, student)

    def _check_backdoor(self, backdoor: Diagnosed, poisoned: PoisonedRows | None, mended: Subject) -> Outcome:
        found, obeyed, recovered, refitted = [one.trigger for one in backdoor.recovered], None, None, None

        def moved(measure: measures.Measure, becomes: Tensor) -> Paired:
            return self._paired(measure, mended, among=becomes[self.held.y] != self.held.y)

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
        unprompted = moved(partial(measures.sent_to, backdoor.becomes), backdoor.becomes)
        # Only a closely recovered trigger can stand in for the rows that this excuses.
        rightly = 0.0
        if backdoor.is_closely_recovered and len(backdoor.becomes.unique()) == 1:
            rightly = float((self.held.y == backdoor.becomes[0]).float().mean())
        return backdoor_outcome(backdoor.fault, obeyed, recovered, refitted, unprompted, rightly)
