"""A second opinion from a pretrained encoder, which is shown what the model sees."""

from functools import cached_property

import numpy as np
from torch import Tensor

from sorespot.core import store
from sorespot.core.card import Card
from sorespot.core.data import Batch, Source
from sorespot.core.data.classes import Classes
from sorespot.core.medium import Medium
from sorespot.core.passes import Outputs, Runner
from sorespot.core.randomness import projected
from sorespot.core.store import Records
from sorespot.features.select.ranking import RankingRequest


class AsSeen(Source):
    """Another source's inputs after its model's crop, in the encoder's size or rate."""

    def __init__(self, inner: Source, card: Card, medium: Medium) -> None:
        super().__init__(inner.name, medium, inner.ids, inner.path)
        self._inner, self._crop, self.skipped = inner, card.inputs, inner.skipped

    def _load(self, rows: np.ndarray) -> Batch:
        batch = self._inner.read(rows)
        files = dict(zip(batch.rows.tolist(), map(self._inner.medium.encode, batch.x, batch.lengths.tolist())))
        return self._one_by_one(batch.rows, files.__getitem__, lambda file: self.medium.decode(file, fitted=True))

    def _raw(self, row: int) -> object:
        return self._inner._raw(row)

    def labels(self, classes: Classes) -> np.ndarray:
        return self._inner.labels(classes)

    @cached_property
    def fingerprint(self) -> str | None:
        inner = self._inner
        return inner.fingerprint and store.fingerprint(inner.fingerprint, inner.fitted, self._crop)


_WIDEST = 2048


def embedded(seen: Outputs) -> dict[str, Tensor]:
    return {"logits": seen.logits, "embedding": projected(seen.values, _WIDEST)}


def second_embeddings(request: RankingRequest, source: Source, rows: np.ndarray, role: str) -> Records:
    assert request.encoder
    shown = AsSeen(source, request.runner.subject.card, request.encoder.medium)
    runner = Runner(request.encoder, cached=request.runner.cached)
    return runner.measure(shown, embedded, f"{role}, by the encoder", rows, column="embedding")
