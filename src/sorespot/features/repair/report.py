"""The files and the report of a repair."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import safetensors.torch

from sorespot.core.data.hashing import hashes_bytes
from sorespot.core.model import Subject
from sorespot.core.runs.cards import card_bytes
from sorespot.core.runs.report import Bar, InRun, Next, Report, Section, Table
from sorespot.features.repair.cost import Cost
from sorespot.features.repair.field import FAULT
from sorespot.features.repair.stages import Stage
from sorespot.features.repair.verdict import Outcome, Paired, Rates

_MEANINGS = {
    "accuracy": "clean inputs classified correctly",
    "mutated_accuracy": "mutated inputs classified correctly",
    "answer_accuracy": "answers classified correctly without being trained on; picks are mostly errors",
    "audit_accuracy": "audited inputs of the pool classified correctly; an audit leans towards hard ones",
    "robust_accuracy": "correct, with no failure found by a fresh search",
    "trigger_success": "sent to the target by the recovered trigger",
    "fresh_trigger_success": "sent there by a new trigger of that size, fitted to each model",
    "poisoned_rows_obeyed": "held-out training rows with the real trigger that get their false label",
    "eer": "the equal error rate, over every pair of held-out inputs",
    "false_accept_rate": "different speakers accepted, as they are or after a fresh search",
    "false_reject_rate": "the same speaker rejected, as they are or after a fresh search",
}


@dataclass(frozen=True, kw_only=True)
class Repaired:
    _UNIT: ClassVar = "Inputs"
    _NEXT: ClassVar = "scan"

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
        return self._with("unchanged", "unconfirmed", "weakened")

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
        }

    def files(self) -> Iterator[tuple[str, bytes]]:
        if not self.accepted:
            return
        module, card = self.subject.encoder.module, self.subject.card
        weights = {key: value.detach().cpu().contiguous().clone() for key, value in module.state_dict().items()}
        yield "model.safetensors", safetensors.torch.save(weights)
        yield "trained-on.txt", hashes_bytes(self.trained_on)
        spec = card.model or f"{type(module).__module__}:{type(module).__qualname__}"
        keys = {"model": spec, "weights": "model.safetensors", "trained_on": "trained-on.txt"}
        yield "model.toml", card_bytes(card.model_copy(update=keys))

    def _verdict(self) -> str:
        if self.cost.breach:
            return f"Rejected, and no model was written: {self.cost.breach}"
        if failed := self._with("failed"):
            fault, evidence, advice = failed[0].fault, failed[0].evidence, failed[0].advice
            return f"Rejected: it did not mend {fault}: {evidence}. No model was written. {advice}"
        better = ", ".join(outcome.fault for outcome in self._with("better"))
        rest = ", ".join(outcome.fault for outcome in self._with("unchanged", "inconclusive"))
        sentences = []
        if better:
            sentences.append(f"{'Repaired' if self.passed and not rest else 'Measurably better'}: {better}.")
        sentences += [f"Weakened, but not gone: {o.fault}: {o.evidence}." for o in self._with("weakened")]
        sentences += [f"No gain is confirmed on {o.fault}: {o.evidence}." for o in self._with("unconfirmed")]
        if rest:
            sentences.append(f"No measurable gain on {rest}.")
        sentences.append(self._clean_words())
        if self.cost.remark:
            sentences.append(self.cost.remark)
        if self.cost.caveat:
            sentences.append("Its cost is not shown to be within --max-drop.")
        return " ".join(sentences)

    def _clean_words(self) -> str:
        return "Clean accuracy went from {:.1%} to {:.1%}.".format(*self.measured["accuracy"].rates)

    def _held_words(self) -> str:
        whole = " An input is correct only if all of its labels are." * self.subject.classes.allows_several
        return f"Neither these inputs nor any of their clusters were trained on.{whole}"

    def _notes(self) -> list[str]:
        notes = ["  {}: {:.1%} → {:.1%}".format(name, *paired.rates) for name, paired in self.measured.items()]
        notes += [f"  {o.fault}: {o.evidence}" for o in self._with("better", "unchanged") if o.fault == FAULT]
        notes += [f"  {stage.name}: {'kept' if stage.kept else 'left alone'} ({stage.reason})" for stage in self.stages]
        return notes

    def report(self) -> Report:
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
        sections = [Section("Before and after", self._held_words(), table=table)] * bool(rows)
        if not self.accepted:
            return Report(self._verdict(), "problem", notes, figures, sections)
        if not self.passed:
            wanting = [] if self._has_mended else self._wanting or self._with("inconclusive")
            advice = dict.fromkeys(outcome.advice for outcome in wanting)
            notes.insert(0, " ".join(["The model was written, but did not pass.", *advice]))
        step = Next("test it afresh, on data that it has not seen", [self._NEXT, InRun("model.toml"), "NEW_DATA"])
        return Report(self._verdict(), "fine" if self.passed else "warning", notes, figures, sections, step)
