"""The verdict and the summary of an export."""

from dataclasses import asdict, dataclass
from typing import Any

from sorespot.core import notices
from sorespot.core.errors import count
from sorespot.core.runs.report import Report, command_line
from sorespot.features.export.attempts import Attempt
from sorespot.features.export.destination import Destination


@dataclass(frozen=True)
class Exported:
    attempt: Attempt
    destination: Destination
    data: str
    """As it is typed in a command."""

    def tell_limits(self) -> None:
        """Record what a check that passed does not show."""
        if not self.attempt.passed:
            return
        if self.attempt.frozen_at:
            notices.skip(
                "branches that the data does not take",
                f"tracing made a constant of a value at {self.attempt.frozen_at}, so other inputs may not match",
            )
        if not self.attempt.agreement.decisions:
            notices.skip("decisions", "the embeddings were compared, but decisions need a threshold and two inputs")

    def summary(self) -> dict[str, Any]:
        passed = self.attempt.passed
        return {
            "status": "complete" if passed else "rejected",
            "passed": passed,
            "onnx": self.destination.path if passed else None,
            "card": self.destination.card_path if passed else None,
            "exporter": self.attempt.exporter,
            "fixed_batch": self.attempt.batch,
            **asdict(self.attempt.agreement),
        }

    def report(self) -> Report:
        if not self.attempt.passed:
            verdict = f"The ONNX file does not match the model, so nothing was written. {self._evidence()}"
            return Report(verdict, "problem", self._advice())
        path = self.destination.path
        done = f"Wrote {path} and its card, {self.destination.card_path}." if path else "Converted the model to ONNX."
        return Report(f"{done} It matches the model. {self._evidence()}", "fine", self._notes())

    def _evidence(self) -> str:
        found = self.attempt.agreement
        gap = f"the largest gap between outputs is {found.largest_gap:.2g}, and {found.tolerance:.2g} is allowed"
        words = f"On {count(found.checked, 'input')}, {gap}."
        if found.decisions:
            ties = f", apart from {count(found.near_ties, 'near-tie')}" if found.near_ties else ""
            words += f" {found.changed:,} of {count(found.decisions, 'decision')} changed{ties}."
        return words

    def _advice(self) -> list[str]:
        notes = [f"The gap is largest on the input {self.attempt.agreement.worst_id}."]
        if self.attempt.frozen_at:
            notes.append(
                f"Tracing made a constant of a value at {self.attempt.frozen_at}. "
                "If the model branches on its input there, write that with torch.where."
            )
        else:
            notes.append("Look for a step that leaves torch, such as NumPy code, or that magnifies rounding.")
        if self.destination.path and self.destination.path.exists():
            notes.append(f"{self.destination.path} is the earlier file, and is not this model's.")
        return notes

    def _notes(self) -> list[str]:
        batch = self.attempt.batch
        sizes = f"batches of exactly {batch}" if batch else "batches of any size"
        notes = [f"It takes {sizes}, prepared as the card says: preprocessing is not inside the file."]
        if layer := self.destination.card.layer:
            notes.append(f'The card leaves out layer = "{layer}", since ONNX names layers otherwise.')
        path = self.destination.path
        card = self.destination.card_path
        if path and card:
            if card != (usual := path.with_suffix(".toml")):
                notes.append(f"The name {usual.name} is left to your own card, so this one is {card.name}.")
            notes.append(f"Next: sorespot {command_line(['check', str(card), self.data])}")
        return notes
