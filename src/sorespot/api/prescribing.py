"""From earlier runs to the remedies that they call for, and the measures to judge them by."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from sorespot import notices
from sorespot.data import open_data
from sorespot.data.labelled import Labelled
from sorespot.diagnosis.triggers import Triggers
from sorespot.generation.spaces import Bound
from sorespot.model import Subject
from sorespot.outputs.diagnosis import FAULTS, read_triggers
from sorespot.repairs import judgement, remedies
from sorespot.repairs.ledger import Ledger
from sorespot.repairs.retraining import Examples, Remedy
from sorespot.repairs.verdict import Outcome, Paired, accuracy_outcome, backdoor_outcome
from sorespot.runs.folder import Run


@dataclass
class Prescription:
    subject: Subject
    ledger: Ledger
    clean: Examples
    held: Examples
    remedies: list[Remedy] = field(default_factory=list)
    measured: dict[str, Paired] = field(default_factory=dict)
    _checks: list[Callable[[Subject], Outcome]] = field(default_factory=list)

    def judge(self, mended: Subject) -> list[Outcome]:
        self._measure("accuracy", judgement.accuracy, mended)
        return [check(mended) for check in self._checks]

    def _paired(self, measure: judgement.Measure, mended: Subject, on: Examples | None = None) -> Paired:
        return Paired(*(measure(model, on or self.held) for model in (self.subject, mended)))

    def _measure(self, name: str, measure: judgement.Measure, mended: Subject, on: Examples | None = None) -> Paired:
        """A second measure of one kind is numbered."""
        earlier = sum(known.rstrip("_0123456789") == name for known in self.measured)
        paired = self.measured[f"{name}_{earlier + 1}" if earlier else name] = self._paired(measure, mended, on)
        return paired

    def add_answers(self, answers: Labelled, audited: Labelled) -> None:
        def check(mended: Subject) -> Outcome:
            measures = {"mutated_accuracy": self._measure("mutated_accuracy", judgement.mutated_accuracy, mended)}
            if len(audited.rows):
                field = self.ledger.examples("audit", audited)
                measures["audit_accuracy"] = self._measure("audit_accuracy", judgement.accuracy, mended, field)
            else:
                notices.skip("accuracy on the pool", "it needs an answered audit, so mutants of DATA stand in")
            return accuracy_outcome("errors in the field", measures)

        self.remedies.append(remedies.mutation(self.ledger.admit("answers", answers, answers.rows)))
        self._checks.append(check)

    def add_tests(self, run: Run) -> None:
        bound, saved = Bound(**run.summary["bound"]), None
        if bound.kind != "natural":
            self.subject.require("gradients", "hardening")
        if run.summary["failures"]:
            source = open_data(run.folder, self.subject.medium)
            tests = Labelled(source, source.labels(self.subject.classes))
            saved = self.ledger.admit("tests", tests, tests.rows)

        def check(mended: Subject) -> Outcome:
            robust = self._measure("robust_accuracy", partial(judgement.robust_accuracy, bound), mended)
            return accuracy_outcome(f"failures {bound.words(self.subject.medium)}", {"robust_accuracy": robust})

        self.remedies.append(remedies.hardening(bound, saved))
        self._checks.append(check)

    def add_diagnosis(self, run: Run) -> None:
        for found, ordinary in read_triggers(run, self.subject):
            self.subject.require("gradients", "unlearning a trigger")
            self.remedies.append(remedies.unlearning(self.subject.medium, found, ordinary, self.clean))
            self._checks.append(partial(self._check_backdoor, found))
        if kinds := [finding["kind"] for finding in run.summary["findings"] if finding["kind"] != "backdoor"]:
            fault = " and ".join(FAULTS[kind] for kind in kinds)
            self.remedies.append(remedies.training_on())
            self._checks.append(lambda _: accuracy_outcome(fault, {"accuracy": self.measured["accuracy"]}))

    def _check_backdoor(self, found: Triggers, mended: Subject) -> Outcome:
        recovered = self._measure("trigger_success", partial(judgement.trigger_success, found), mended)
        refit = partial(judgement.fresh_trigger_success, found, self.clean)
        fresh = self._measure("fresh_trigger_success", refit, mended)
        unprompted = self._paired(partial(judgement.sent_to, found.target[0]), mended)
        # A fitted noise as loud as a tone sways a healthy speech model too, so there it tells nothing.
        refitted = None if self.subject.medium.has_snr else fresh
        fault = f'the backdoor to "{self.subject.classes.names[int(found.target[0])]}"'
        return backdoor_outcome(fault, recovered, refitted, unprompted)
