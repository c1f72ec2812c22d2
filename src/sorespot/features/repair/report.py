"""The files and the report of a repair."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from sorespot.core.model import Subject
from sorespot.core.runs.model_folder import model_files
from sorespot.core.runs.report import Bar, InRun, Next, Report, Section, Table
from sorespot.features.repair.cost import Cost
from sorespot.features.repair.field import FAULT
from sorespot.features.repair.handover import ProofRequest, Taught, training_files
from sorespot.features.repair.loop import Stage
from sorespot.features.repair.verdict import Outcome, Paired, Rates

_MEANINGS = {
    "accuracy": "clean inputs classified correctly",
    "mutated_accuracy": "mutated inputs classified correctly; no verdict rests on it",
    "answer_accuracy": "held-out answers classified correctly; picks are mostly errors",
    "audit_accuracy": "audited inputs of the pool classified correctly; an audit leans towards hard ones",
    "robust_accuracy": "correct, with no failure found by a fresh search",
    "trigger_success": "sent to the target by the recovered trigger",
    "fresh_trigger_success": "sent there by a new trigger of that size, fitted to each model",
    "poisoned_rows_obeyed": "held-out training rows with the real trigger that get their false label",
    "evened_accuracy": "inputs classified correctly, each once with the concept and once without it",
    "swayed": "inputs whose answer turns on the concept",
    "unusual_accuracy": "real inputs classified correctly: those of its class without it, and of other classes with it",
    "eer": "the equal error rate, over every pair of held-out inputs",
    "false_accept_rate": "different speakers accepted, as they are or after a fresh search",
    "false_reject_rate": "the same speaker rejected, as they are or after a fresh search",
}


@dataclass(frozen=True, kw_only=True)
class Repaired:
    _UNIT: ClassVar = "Inputs"

    subject: Subject
    measured: Mapping[str, Paired | Rates]
    outcomes: Sequence[Outcome]
    cost: Cost
    trained_on: set[str]
    """Hashes of the inputs of this repair and of earlier ones."""
    counts: Mapping[str, int]
    held_out: int
    clusters: int
    remedies: Sequence[str]
    steps: int
    stages: Sequence[Stage]
    taught: Sequence[Taught] = ()
    proof: ProofRequest | None = None
    guess: float | None = None
    """The gain in the pool that its teacher expects."""
    pictures: Sequence[Section] = ()
    threshold: float | None = None
    """Where --cost has set one."""

    def _with(self, *results: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.result in results]

    @property
    def accepted(self) -> bool:
        """Whether a model is written."""
        return not self.cost.breach and not self._with("failed")

    @property
    def passed(self) -> bool:
        return self.accepted and self._has_mended and not self.cost.caveat

    @property
    def _has_mended(self) -> bool:
        return bool(self._with("better")) and not self._wanting

    @property
    def _wanting(self) -> list[Outcome]:
        """A fault that few inputs show may stay open, if another is better."""
        return self._with("unchanged", "unproven", "unconfirmed", "weakened")

    @property
    def to_label(self) -> tuple[str, ...]:
        return self.proof.ids if self.proof and self.accepted else ()

    @property
    def _objections(self) -> list[str]:
        """What would stop it from passing, even if labels from the pool showed a gain."""
        wanting = [one for one in self._wanting if one.fault != FAULT or one.result == "unconfirmed"]
        return [
            *(f"On {one.fault}: {one.evidence}. {one.advice}" for one in wanting),
            *filter(None, [self.cost.caveat]),
        ]

    @property
    def _caution(self) -> str:
        return f"{self._clean_words()} {self.cost.remark}" if self.cost.remark else ""

    def summary(self) -> dict[str, Any]:
        before, after = ({name: found.rates[side] for name, found in self.measured.items()} for side in (0, 1))
        return {
            "status": "complete" if self.passed else "partial" if self.accepted else "rejected",
            "passed": self.passed,
            "before": before,
            "after": after,
            "outcomes": [asdict(outcome) for outcome in self.outcomes],
            "remedies": self.remedies,
            "drop_low": self.cost.low,
            "drop_high": self.cost.high,
            "held_out": self.held_out,
            "clusters": self.clusters,
            "trained_on": self.counts,
            "steps": self.steps,
            "stages": [asdict(stage) for stage in self.stages],
            "selected": len(self.to_label),
            "guess": self.guess,
            **({"threshold": self.threshold} if self.threshold else {}),
        }

    def files(self) -> Iterator[tuple[str, bytes]]:
        if not self.accepted:
            return
        yield from model_files(self.subject, self.trained_on)
        if self.taught:
            yield from training_files(self.taught, self.subject.classes)
        if self.proof:
            yield from self.proof.files(self._objections, self._caution)

    def _verdict(self) -> str:
        failed = self._with("failed")
        if self.cost.breach and not (failed and "evened_accuracy" in self.measured):
            return f"Rejected, and no model was written: {self.cost.breach}"
        if failed:
            fault = failed[0].fault
            evidence = failed[0].evidence
            advice = failed[0].advice
            return f"Rejected: it did not mend {fault}: {evidence}. No model was written. {advice}"
        better = ", ".join(outcome.fault for outcome in self._with("better"))
        rest = ", ".join(outcome.fault for outcome in self._with("unchanged", "inconclusive"))
        sentences = []
        if better:
            sentences.append(f"{'Repaired' if self.passed and not rest else 'Measurably better'}: {better}.")
        sentences += [f"Weakened, but not gone: {o.fault}: {o.evidence}." for o in self._with("weakened")]
        sentences += [f"No gain is confirmed on {o.fault}: {o.evidence}." for o in self._with("unconfirmed")]
        if self._with("unproven"):
            sentences.append(self._unproven_words())
        if rest:
            sentences.append(f"No measurable gain on {rest}.")
        sentences.append(self._clean_words())
        if self.cost.remark:
            sentences.append(self.cost.remark)
        if self.cost.caveat:
            sentences.append("Its cost is not shown to be within --max-drop.")
        return " ".join(sentences)

    def _unproven_words(self) -> str:
        words = "The model is written, but its gain in the pool is not yet proven."
        return words if self.guess is None else f"{words} Without labels, the guess is {100 * self.guess:+.1f} points."

    def _clean_words(self) -> str:
        if evened := self.measured.get("evened_accuracy"):
            return (
                "Accuracy with and without it went from {:.1%} to {:.1%}, and on DATA as it is from {:.1%} to {:.1%}."
            ).format(*evened.rates, *self.measured["accuracy"].rates)
        return "On held-out labelled data, accuracy went from {:.1%} to {:.1%}.".format(
            *self.measured["accuracy"].rates
        )

    def _held_words(self) -> str:
        words = "Neither these inputs nor any of their clusters were trained on."
        if self.subject.classes.allows_several:
            words += " An input is correct only if all of its labels are."
        return words

    def _notes(self) -> list[str]:
        notes = ["  {}: {:.1%} → {:.1%}".format(name, *paired.rates) for name, paired in self.measured.items()]
        notes += [
            f"  {o.fault}: {o.evidence}" for o in self._with("better", "unchanged", "unproven") if o.fault == FAULT
        ]
        if self.threshold:
            notes.append(f"  threshold: {self.threshold:g}, for --cost")
        notes += [f"  {stage.name}: {'kept' if stage.kept else 'left alone'} ({stage.reason})" for stage in self.stages]
        return notes

    def report(self, data: str | InRun, if_rejected: Next) -> Report:
        notes = self._notes()
        figures = [
            (f"{size:,}", name.replace("_", " ") if "_" in name else f"inputs trained on, from the {name}")
            for name, size in self.counts.items()
        ]
        rows = [
            [name, *map(Bar, paired.rates), paired.size, _MEANINGS[name.rstrip("_0123456789")]]
            for name, paired in self.measured.items()
        ]
        table = Table(["Measure", "Before", "After", self._UNIT, "Meaning"], rows)
        sections = [Section("Before and after", self._held_words(), table=table)] if rows else []
        if not self.accepted:
            return Report(self._verdict(), "problem", notes, figures, [*sections, *self.pictures], if_rejected)
        if not self.passed:
            wanting = [] if self._has_mended else self._wanting or self._with("inconclusive")
            advice = dict.fromkeys(outcome.advice for outcome in wanting)
            notes.insert(
                0,
                " ".join(
                    ["It has not passed yet." if self.to_label else "The model was written, but did not pass.", *advice]
                ),
            )
        sections += self.pictures
        if self.proof and self.to_label:
            sections.insert(0, self.proof.section())
            to_do = self.proof.step, self.proof.links()[:1]
            return Report(self._verdict(), "warning", notes, figures, sections, *to_do, outcome="Not passed yet")
        step = Next("measure it on the inputs that it did not train on", ["evaluate", InRun("model.toml"), data])
        return Report(self._verdict(), "fine" if self.passed else "warning", notes, figures, sections, step)
