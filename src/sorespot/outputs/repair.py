"""The files and the report of a repair."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import safetensors.torch

from sorespot.data.overlap import marks_bytes
from sorespot.model.torch_subject import TorchSubject
from sorespot.runs.cards import card_bytes
from sorespot.runs.report import Bar, InRun, Next, Report, Section, Table

_MEANINGS = {
    "accuracy": "clean inputs classified correctly",
    "mutated_accuracy": "mutated inputs classified correctly",
    "robust_accuracy": "correct, with no failure found by a fresh search",
    "trigger_success": "sent to the target by the recovered trigger",
    "fresh_trigger_success": "sent there by a new trigger of that size, fitted to each model",
}


@dataclass(frozen=True)
class Repaired:
    subject: TorchSubject
    remedies: Sequence[str]
    before: Mapping[str, float]
    after: Mapping[str, float]
    allowed_drop: float
    trained_on: set[str]
    """Marks of the inputs of this repair and of earlier ones."""

    @property
    def drop(self) -> float:
        return self.before["accuracy"] - self.after["accuracy"]

    @property
    def accepted(self) -> bool:
        return self.drop <= self.allowed_drop + 1e-6

    def files(self) -> Iterator[tuple[str, bytes]]:
        if not self.accepted:
            return
        module, card = self.subject.module, self.subject.card
        weights = {key: value.detach().cpu().contiguous().clone() for key, value in module.state_dict().items()}
        yield "model.safetensors", safetensors.torch.save(weights)
        yield "trained-on.txt", marks_bytes(self.trained_on)
        spec = card.model or f"{type(module).__module__}:{type(module).__qualname__}"
        keys = {"model": spec, "weights": "model.safetensors", "trained_on": "trained-on.txt"}
        yield "model.toml", card_bytes(card.model_copy(update=keys))

    def report(self, held_out: int, counts: Mapping[str, int]) -> Report:
        before, after = self.before, self.after
        notes = [f"  {name}: {before[name]:.1%} → {after[name]:.1%}" for name in before]
        figures = [
            (f"{size:,}", name.replace("_", " ") if "_" in name else f"inputs trained on, from the {name}")
            for name, size in counts.items()
        ]
        rows = [[name, Bar(before[name]), Bar(after[name]), _MEANINGS[name.rstrip("_0123456789")]] for name in before]
        measured = f"On {held_out:,} held-out inputs. Neither they nor their twins were trained on."
        sections = [Section("Before and after", measured, table=Table(["Measure", "Before", "After", "Meaning"], rows))]
        if not self.accepted:
            verdict = (
                f"Rejected: clean accuracy fell by {100 * self.drop:.1f} points, and --max-drop allows "
                f"{100 * self.allowed_drop:g}. No model was written. Give more data, or a lower --effort."
            )
            return Report(verdict, "problem", notes, figures, sections)
        verdict = (
            f"Repaired ({', '.join(self.remedies)}). "
            f"Clean accuracy went from {before['accuracy']:.1%} to {after['accuracy']:.1%}."
        )
        step = Next("test it afresh, on data that it has not seen", ["scan", InRun("model.toml"), "NEW_DATA"])
        return Report(verdict, "fine", notes, figures, sections, step)
