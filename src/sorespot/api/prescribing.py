"""From earlier runs to the remedies that they call for, and the measures to judge them by."""

from dataclasses import dataclass, field
from functools import partial

from sorespot.data import open_data
from sorespot.data.labelled import Labelled
from sorespot.errors import InputError
from sorespot.generation.spaces import Bound
from sorespot.model import Subject
from sorespot.outputs.diagnosis import read_triggers, unsuspected_rows
from sorespot.repairs import judgement, remedies
from sorespot.repairs.ledger import Ledger
from sorespot.repairs.retraining import Examples, Remedy
from sorespot.runs.folder import Run


@dataclass
class Prescription:
    subject: Subject
    ledger: Ledger
    clean: Examples
    remedies: list[Remedy] = field(default_factory=list)
    measures: dict[str, judgement.Measure] = field(default_factory=lambda: {"accuracy": judgement.accuracy})

    def _judge_by(self, name: str, measure: judgement.Measure) -> None:
        """A second measure of one kind is numbered."""
        earlier = sum(known.rstrip("_0123456789") == name for known in self.measures)
        self.measures[f"{name}_{earlier + 1}" if earlier else name] = measure

    def add_answers(self, answers: Labelled) -> None:
        self.remedies.append(remedies.mutation(self.ledger.admit("answers", answers, answers.rows)))
        self._judge_by("mutated_accuracy", judgement.mutated_accuracy)

    def add_tests(self, run: Run) -> None:
        bound, saved = Bound(**run.summary["bound"]), None
        if bound.kind != "natural":
            self.subject.require("gradients", "hardening")
        if run.summary["failures"]:
            source = open_data(run.folder, self.subject.medium)
            tests = Labelled(source, source.labels(self.subject.classes))
            saved = self.ledger.admit("tests", tests, tests.rows)
        self.remedies.append(remedies.hardening(bound, saved))
        self._judge_by("robust_accuracy", partial(judgement.robust_accuracy, bound))

    def add_diagnosis(self, run: Run, train: Labelled | None) -> None:
        if run.summary["model"]["fingerprint"] != self.subject.fingerprint:
            raise InputError(f"{run.folder}: is the diagnosis of another model. Run diagnose on this one.")
        if train and run.summary["findings"]:
            rows = unsuspected_rows(run, train)
            self.ledger.counts["suspects_left_out"] = len(train.rows) - len(rows)
            self.clean += self.ledger.admit("train", train, rows)
        for found, ordinary in read_triggers(run, self.subject):
            self.subject.require("gradients", "unlearning a trigger")
            self.remedies.append(remedies.unlearning(self.subject.medium, found, ordinary, self.clean))
            self._judge_by("trigger_success", partial(judgement.trigger_success, found))
            self._judge_by("fresh_trigger_success", partial(judgement.fresh_trigger_success, found, self.clean))
        if any(finding["kind"] != "backdoor" for finding in run.summary["findings"]):
            self.remedies.append(remedies.training_on())
