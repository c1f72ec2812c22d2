"""The evidence from one pass: the model's logits and embedding, and the embeddings of encoders that see every input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.labelled import Labelled
from sorespot.core.encoders import Reader
from sorespot.core.model.head import Head
from sorespot.core.neural.neighbours import near_duplicates
from sorespot.core.neural.probes import Ridge
from sorespot.core.passes import Outputs
from sorespot.core.randomness import projected
from sorespot.core.store import Records
from sorespot.features.select.embedding_signals import ShotSignals, whitened
from sorespot.features.select.evidence import Evidence
from sorespot.features.select.ranking import RankingRequest
from sorespot.features.select.signals import has_telling_outputs, log_probabilities

_DUPLICATE_COSINE = 0.98
_GUESS_RIDGE = 0.3
_WIDEST = 2048


def embedded(seen: Outputs) -> dict[str, Tensor]:
    return {"logits": seen.logits, "embedding": projected(seen.values, _WIDEST)}


@dataclass(frozen=True)
class Pass:
    """Its tables have the pool's rows, and then the reference's."""

    rows: np.ndarray
    reference_rows: np.ndarray
    logits: Tensor
    embeddings: Sequence[Tensor]
    labels: np.ndarray
    """Of the reference's rows."""
    sees_inputs: bool = True
    """If not, the model's outputs stand in for an embedding."""
    reference_is_answered: bool = True

    def with_reference(self, is_kept: np.ndarray, labels: np.ndarray) -> "Pass":
        """The same pass with only some rows of the reference, and other labels."""
        kept = torch.from_numpy(np.append(np.ones(len(self.rows), bool), is_kept))
        return replace(
            self,
            reference_rows=self.reference_rows[is_kept],
            logits=self.logits[kept],
            embeddings=[embedding[kept] for embedding in self.embeddings],
            labels=labels[is_kept],
        )

    def evidence(self, head: Head, device: torch.device) -> Evidence:
        logits = self.logits.to(device)
        labels = torch.from_numpy(self.labels).to(device)
        embeddings = [embedding.to(device) for embedding in self.embeddings]
        signals = ShotSignals.of(head, logits, embeddings, labels, self.sees_inputs)
        signals = replace(signals, reference_weighs=self.reference_is_answered)
        size = len(self.rows)

        def duplicates(risk: np.ndarray) -> np.ndarray:
            if not self.sees_inputs:
                return np.arange(size)
            return near_duplicates(signals.points[:size], risk, _DUPLICATE_COSINE)

        parts = signals.parts()
        return Evidence(
            head, self.rows, logits[:size], self.reference_rows, labels, parts, (), duplicates, signals.new_scenes
        )


def _with_guessed_logits(request: RankingRequest, pool: Records, reference: Labelled) -> Records:
    """Records for a reference that the model never answered, with logits guessed from similar inputs in the pool."""
    notices.skip("the model on the reference", "its predictions are not all given, so the ranker's forecast is rougher")
    seen = request.runner.viewing.measure(reference.source, embedded, "reference", reference.rows, column="embedding")
    points = whitened(torch.from_numpy(np.concatenate([pool["embedding"], seen["embedding"]])))
    size = len(pool["row"])
    known = log_probabilities(request.runner.subject.head, torch.from_numpy(pool["logits"]))
    guessed = points[size:] @ Ridge(points[:size], _GUESS_RIDGE).weights(known - known.mean(0)) + known.mean(0)
    return seen | {"logits": guessed.numpy()}


def _of_reference(request: RankingRequest, pool: Records) -> Records:
    reference = request.reference
    if reference and request.reference_is_answered:
        return request.runner.measure(reference.source, embedded, "reference", reference.rows, column="embedding")
    if reference and request.runner.subject.has_embedding:
        return _with_guessed_logits(request, pool, reference)
    if reference:
        notices.skip("--reference", "it needs predictions for all of its inputs too, or an --encoder")
    return {name: values[:0] for name, values in pool.items()}


def _of_encoders(request: RankingRequest, rows: np.ndarray, reference_rows: np.ndarray) -> list[Tensor]:
    """The encoders' embeddings. One that reads texts is too slow for every input, unless nothing else sees them."""
    plain = [encoder for encoder in request.encoders if not isinstance(encoder, Reader)]
    sides = [(request.pool, rows, "pool")]
    if request.reference and len(reference_rows):
        sides.append((request.reference.source, reference_rows, "reference"))
    encoders = plain if plain or request.runner.subject.has_embedding else request.encoders
    return [torch.cat([encoder.embedded(*side).values for side in sides]) for encoder in encoders]


def one_pass(request: RankingRequest, rows: np.ndarray | None = None) -> Pass:
    subject = request.runner.subject
    if not request.sees_inputs:
        notices.skip("embedding", "the model's cannot be read, so its outputs stand in. An --encoder would do better")
    pool = request.runner.measure(request.pool, embedded, "pool", rows, column="embedding")
    known = _of_reference(request, pool)
    logits, own = (torch.from_numpy(np.concatenate([pool[name], known[name]])) for name in ("logits", "embedding"))
    embeddings = _of_encoders(request, pool["row"], known["row"])
    if subject.has_embedding or has_telling_outputs(subject.head) or not embeddings:
        embeddings.insert(0, own)
    labels = request.reference.y[known["row"]] if request.reference else subject.classes.blank(0)
    return Pass(
        pool["row"], known["row"], logits, embeddings, labels, request.sees_inputs, request.reference_is_answered
    )
