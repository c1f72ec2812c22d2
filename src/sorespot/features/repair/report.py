"""The files and the report of a repair."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import safetensors.torch

from sorespot.core.data.hashing import hashes_bytes
from sorespot.core.model import Subject
from sorespot.core.runs.cards import card_bytes
from sorespot.core.runs.report import Bar, InRun, Next, Report, Section, Table
from sorespot.features.repair.field import FAULT
from sorespot.features.repair.stages import Stage
from sorespot.features.repair.verdict import Outcome, Paired

_MEANINGS = {
    "accuracy": "clean inputs classified correctly",
    "mutated_accuracy": "mutated inputs classified correctly",
    "answer_accuracy": "answers classified correctly without being trained on; picks are mostly errors",
    "audit_accuracy": "audited inputs of the pool classified correctly; an audit leans towards hard ones",
    "robust_accuracy": "correct, with no failure found by a fresh search",
    "trigger_success": "sent to the target by the recovered trigger",
    "fresh_trigger_success": "sent there by a new trigger of that size, fitted to each model",
}


@dataclass(frozen=True)
class Repaired:
    subject: Subject
    measured: Mapping[str, Paired]
    outcomes: Sequence[Outcome]
    allowed_drop: float
    trained_on: set[str]
    """Hashes of the inputs of this repair and of earlier ones."""
    stages: Sequence[Stage]

    @property
    def drop(self) -> float:
        before, after = self.measured["accuracy"].rates
        return before - after

    def _with(self, *results: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.result in results]

    @property
    def accepted(self) -> bool:
        """Whether a model is written."""
        return self.drop <= self.allowed_drop + 1e-6 and not self._with("failed")

    @property
    def passed(self) -> bool:
        return self.accepted and bool(self._with("better")) and not self._with("unchanged")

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

    def _advice_on_drop(self) -> str:
        clean = self.measured["accuracy"]
        accept = f"accept the cost with --max-drop {math.ceil(100 * self.drop - 1e-4)}"
        if clean.direction == 0:
            return (
                f"That is {clean.fell - clean.rose} of {len(clean.before):,} held-out inputs, which chance could "
                f"explain. Give more DATA to tell, or {accept}."
            )
        return f"Give more labelled inputs to keep it with, in DATA or --train, or {accept}."

    def _verdict(self) -> str:
        if self.drop > self.allowed_drop + 1e-6:
            return (
                f"Rejected: clean accuracy fell by {100 * self.drop:.1f} points, and --max-drop allows "
                f"{100 * self.allowed_drop:g}. No model was written. {self._advice_on_drop()}"
            )
        if failed := self._with("failed"):
            fault, evidence, advice = failed[0].fault, failed[0].evidence, failed[0].advice
            return f"Rejected: it did not mend {fault}: {evidence}. No model was written. {advice}"
        better, rest = (", ".join(o.fault for o in self._with(*r)) for r in (["better"], ["unchanged", "untold"]))
        sentences = [f"{'Measurably better' if rest else 'Repaired'}: {better}."] * bool(better)
        sentences += [f"No measurable gain on {rest}."] * bool(rest)
        sentences.append("Clean accuracy went from {:.1%} to {:.1%}.".format(*self.measured["accuracy"].rates))
        return " ".join(sentences)

    def report(self, counts: Mapping[str, int]) -> Report:
        notes = ["  {}: {:.1%} → {:.1%}".format(name, *paired.rates) for name, paired in self.measured.items()]
        notes += [f"  {o.fault}: {o.evidence}" for o in self.outcomes if self.stages and o.fault == FAULT]
        notes += [f"  {stage.name}: {'kept' if stage.kept else 'left alone'} ({stage.reason})" for stage in self.stages]
        figures = [
            (f"{size:,}", name.replace("_", " ") if "_" in name else f"inputs trained on, from the {name}")
            for name, size in counts.items()
        ]
        rows = [
            [name, *map(Bar, paired.rates), len(paired.before), _MEANINGS[name.rstrip("_0123456789")]]
            for name, paired in self.measured.items()
        ]
        table = Table(["Measure", "Before", "After", "Inputs", "Meaning"], rows)
        sections = [Section("Before and after", "Neither these inputs nor their twins were trained on.", table=table)]
        if not self.accepted:
            return Report(self._verdict(), "problem", notes, figures, sections)
        if not self.passed:
            advice = dict.fromkeys(outcome.advice for outcome in self._with("unchanged") or self._with("untold"))
            notes.insert(0, " ".join(["The model was written, but did not pass.", *advice]))
        step = Next("test it afresh, on data that it has not seen", ["scan", InRun("model.toml"), "NEW_DATA"])
        return Report(self._verdict(), "fine" if self.passed else "warning", notes, figures, sections, step)
