"""From earlier runs to the remedies that they call for, and the measures to judge them by."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from sorespot.core import notices
from sorespot.core.data import open_data
from sorespot.core.data.examples import Examples
from sorespot.core.data.labelled import Labelled
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.search.spaces import Bound
from sorespot.core.search.triggers import Triggers
from sorespot.features.diagnose import FAULTS
from sorespot.features.repair import measures, remedies
from sorespot.features.repair.diagnoses import read_triggers
from sorespot.features.repair.holdout import HoldoutSplit
from sorespot.features.repair.retraining import Remedy
from sorespot.features.repair.verdict import Outcome, Paired, accuracy_outcome, backdoor_outcome


@dataclass
class TreatmentPlan:
    subject: Subject
    holdout: HoldoutSplit
    clean: Examples
    held: Examples
    remedies: list[Remedy] = field(default_factory=list)
    measured: dict[str, Paired] = field(default_factory=dict)
    _checks: list[Callable[[Subject], Outcome]] = field(default_factory=list)

    def judge(self, mended: Subject) -> list[Outcome]:
        self._measure("accuracy", measures.accuracy, mended)
        return [check(mended) for check in self._checks]

    def _paired(self, measure: measures.Measure, mended: Subject, on: Examples | None = None) -> Paired:
        return Paired(*(measure(model, on or self.held) for model in (self.subject, mended)))

    def _measure(self, name: str, measure: measures.Measure, mended: Subject, on: Examples | None = None) -> Paired:
        """A second measure of one kind is numbered."""
        earlier = sum(known.rstrip("_0123456789") == name for known in self.measured)
        paired = self.measured[f"{name}_{earlier + 1}" if earlier else name] = self._paired(measure, mended, on)
        return paired

    def add_answers(self, answers: Labelled, audited: Labelled) -> None:
        def check(mended: Subject) -> Outcome:
            judged = {"mutated_accuracy": self._measure("mutated_accuracy", measures.mutated_accuracy, mended)}
            if len(audited.rows):
                field = self.holdout.examples("audit", audited)
                judged["audit_accuracy"] = self._measure("audit_accuracy", measures.accuracy, mended, field)
            else:
                notices.skip("accuracy on the pool", "it needs an answered audit, so mutants of DATA stand in")
            return accuracy_outcome("errors in the field", judged)

        self.remedies.append(remedies.mutation(self.holdout.admit("answers", answers, answers.rows)))
        self._checks.append(check)

    def add_tests(self, run: Run) -> None:
        bound, saved = Bound(**run.summary["bound"]), None
        if bound.kind != "natural":
            self.subject.encoder.require("gradients", "hardening")
        if run.summary["failures"]:
            source = open_data(run.folder, self.subject.medium)
            tests = Labelled(source, source.labels(self.subject.classes))
            saved = self.holdout.admit("tests", tests, tests.rows)

        def check(mended: Subject) -> Outcome:
            robust = self._measure("robust_accuracy", partial(measures.robust_accuracy, bound), mended)
            return accuracy_outcome(f"failures {bound.words(self.subject.medium)}", {"robust_accuracy": robust})

        self.remedies.append(remedies.hardening(bound, saved))
        self._checks.append(check)

    def add_diagnosis(self, run: Run) -> None:
        for found, ordinary in read_triggers(run, self.subject):
            self.subject.encoder.require("gradients", "unlearning a trigger")
            self.remedies.append(remedies.unlearning(self.subject.medium, found, ordinary, self.clean))
            self._checks.append(partial(self._check_backdoor, found))
        if kinds := [finding["kind"] for finding in run.summary["findings"] if finding["kind"] != "backdoor"]:
            fault = " and ".join(FAULTS[kind] for kind in kinds)
            self.remedies.append(remedies.training_on())
            self._checks.append(lambda _: accuracy_outcome(fault, {"accuracy": self.measured["accuracy"]}))

    def _check_backdoor(self, found: Triggers, mended: Subject) -> Outcome:
        recovered = self._measure("trigger_success", partial(measures.trigger_success, found), mended)
        refit = partial(measures.fresh_trigger_success, found, self.clean)
        fresh = self._measure("fresh_trigger_success", refit, mended)
        unprompted = self._paired(partial(measures.sent_to, found.target[0]), mended)
        # A fitted noise as loud as a tone sways a healthy speech model too, so there it tells nothing.
        refitted = None if self.subject.medium.has_snr else fresh
        fault = f'the backdoor to "{self.subject.classes.names[int(found.target[0])]}"'
        return backdoor_outcome(fault, recovered, refitted, unprompted)
