"""Whether an exported model gives the outputs and the decisions of its source."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import notices
from sorespot.core.card import Card
from sorespot.core.data import Source
from sorespot.core.data.source import Batch
from sorespot.core.model import Subject

_LEAST_TOLERANCE = 1e-6
_TIED_LOGITS = 1e-3
_TIED_COSINES = 1e-4


@dataclass(frozen=True)
class Agreement:
    checked: int
    largest_gap: float
    worst_id: str
    tolerance: float
    decisions: int
    """One for each input, or for each pair of embeddings. An embedding model without a threshold makes none."""
    changed: int
    """Decisions that differ, apart from near-ties."""
    near_ties: int
    """Decisions that differ where the model all but made the other itself."""

    @property
    def passed(self) -> bool:
        return self.largest_gap <= self.tolerance and not self.changed


def _batches(source: Source, rows: np.ndarray, size: int, task: str) -> Iterator[Batch]:
    """The rows in batches. The first is a single input, as in serving, since a lost batch axis shows there."""
    for part in notices.track(np.split(rows, range(1, len(rows), size)), task):
        if len((batch := source.read(part)).rows):
            yield batch


def _with_ending(subject: Subject, outputs: Tensor) -> Tensor:
    """The outputs with the softmax or sigmoid that its loader took off."""
    encoder = subject.encoder
    if not (encoder.ending and encoder.ending_removed):
        return outputs
    return outputs.sigmoid() if encoder.ending == "sigmoid" else getattr(outputs, encoder.ending)(1)


@dataclass(frozen=True)
class Reference:
    """The model's own outputs, on the rows that it could answer."""

    subject: Subject
    source: Source
    rows: np.ndarray
    outputs: Tensor
    card: Card
    """With the threshold, which a subject that only embeds has lost."""

    @classmethod
    def of(cls, subject: Subject, source: Source, rows: np.ndarray, card: Card) -> "Reference":
        answered: dict[int, Tensor] = {}
        for batch in _batches(source, rows, subject.batch_size, "running the model"):
            for row, outputs in zip(batch.rows.tolist(), subject.encoder.outputs(batch.x).cpu()):
                if outputs.isfinite().all():
                    answered[row] = outputs
                else:
                    source.skipped[row] = "the model's outputs are NaN or infinite"
        if not answered:
            raise source.nothing_readable()
        return cls(subject, source, np.array(list(answered)), torch.stack(list(answered.values())), card)

    def example(self, size: int) -> Tensor:
        """A batch of real inputs, repeated where there are too few."""
        x = self.source.read(self.rows[:size]).x
        return x[torch.arange(size) % len(x)]

    def agreement(self, exported: Subject) -> Agreement:
        twin = exported.reader_of(self.source)
        batches = _batches(self.source, self.rows, self.subject.batch_size, "running the ONNX file")
        outputs = torch.cat([twin.encoder.outputs(batch.x) for batch in batches])
        ours, theirs = self._comparable(twin, outputs)
        gaps = (ours - theirs).abs().nan_to_num(torch.inf, torch.inf).amax(1)
        usual_size = float(ours.abs().amax(1).mean())
        differs, is_tied = self._pairs(ours, theirs) if twin.task.gives_embeddings else self._answers(twin, outputs)
        return Agreement(
            checked=len(self.rows),
            largest_gap=float(gaps.max()),
            worst_id=self.source.ids[self.rows[int(gaps.argmax())]],
            tolerance=max(self.subject.encoder.rounding * usual_size, _LEAST_TOLERANCE),
            decisions=len(differs),
            changed=int((differs & ~is_tied).sum()),
            near_ties=int((differs & is_tied).sum()),
        )

    def _comparable(self, twin: Subject, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Both models' logits if both loaders find them, since a softmax hides gaps. Else what the two return."""
        if self.subject.encoder.ending_removed and twin.encoder.ending_removed:
            return self.outputs, outputs
        return _with_ending(self.subject, self.outputs), _with_ending(twin, outputs)

    def _answers(self, twin: Subject, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """For each input: whether the answers differ, and whether the model all but gave the twin's."""
        head = self.subject.head
        logits = head.logits(self.outputs)
        decided = twin.head.decide(twin.head.logits(outputs))
        return head.is_wrong(decided, head.decide(logits)), head.margin(logits, decided) >= -_TIED_LOGITS

    def _pairs(self, ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor]:
        """The same for each pair of inputs, at the card's threshold."""
        threshold = self.card.one_threshold
        if threshold is None:
            return torch.zeros(0, dtype=torch.bool), torch.zeros(0, dtype=torch.bool)
        before = _cosines(ours) - threshold
        after = _cosines(theirs) - threshold
        return (before > 0) != (after > 0), before.abs() <= _TIED_COSINES


def _cosines(embeddings: Tensor) -> Tensor:
    """The cosine of each pair, once."""
    unit = F.normalize(embeddings)
    first, second = torch.triu_indices(len(unit), len(unit), 1)
    return (unit @ unit.T)[first, second]
