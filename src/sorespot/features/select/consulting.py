"""Which inputs the encoders are shown. They cost several times what the model does, so they see those that matter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.classes import Classes
from sorespot.core.data.sampling import stratified_order
from sorespot.core.encoders import Pretrained, Reader
from sorespot.features.select.evidence import Evidence
from sorespot.features.select.opinions import Consulted, Opinion
from sorespot.features.select.ranking import RankingRequest
from sorespot.features.select.views import shortlist

_REFERENCE_ROWS = 200
_SAMPLE = 40
"""Of the rows that the model is sure of. In a changed field it is sure of its errors too."""
_SAMPLE_FOR_ALL = 2000
_FURTHER = 0.4  # of the shortlist's size, at a time
_MOST_FURTHER = 10  # times
_WORTH_IT = 0.015  # the gain in the picks' mean risk for which more rows are shown
_MOST_NUMBERED = 10  # classes whose numbers may be what the pictures show, as for digits

Showing = Callable[[np.ndarray, np.ndarray], Sequence[Opinion]]
"""From places in the pool and in the reference, both in order, to each encoder's opinion of those rows."""


def opinion_of(encoder: Pretrained, classes: Classes, embedding: Tensor) -> Opinion:
    has_names = classes.are_named or len(classes.names) <= _MOST_NUMBERED
    if isinstance(encoder, Reader) and has_names:
        return Opinion(embedding, embedding @ encoder.read_classes(classes.names).T)
    return Opinion(embedding)


def showing_of(request: RankingRequest, evidence: Evidence) -> Showing:
    def opinion(encoder: Pretrained, pool_places: np.ndarray, reference_places: np.ndarray) -> Opinion:
        embedding = encoder.embedded(request.pool, evidence.rows[pool_places], "pool").values
        if request.reference and len(reference_places):
            known = encoder.embedded(request.reference.source, evidence.reference_rows[reference_places], "reference")
            embedding = torch.cat([embedding, known.values])
        return opinion_of(encoder, evidence.head.classes, embedding)

    return lambda *places: [opinion(encoder, *places) for encoder in request.encoders]


@dataclass(frozen=True)
class Consulting:
    evidence: Evidence
    show: Showing
    risk: np.ndarray
    """Without the encoders."""
    needed: int

    def _shown(self, riskiest: int, sample: int) -> Consulted:
        """Show that many of the riskiest rows, a random sample of the others, and some of the reference."""
        size = len(self.risk)
        is_risky = np.isin(np.arange(size), np.argsort(-self.risk, kind="stable")[:riskiest])
        is_sampled = ~is_risky & (np.random.default_rng(0).permutation(size) < sample)
        places = np.flatnonzero(is_risky | is_sampled)
        stands_for = np.where(is_risky[places], 1, (~is_risky).sum() / max(1, is_sampled.sum()))
        labels = self.evidence.labels.cpu().numpy()
        known = np.flatnonzero(labels >= 0)
        if len(known) > _REFERENCE_ROWS:
            known = np.sort(known[stratified_order(labels[known], np.random.default_rng(0))[:_REFERENCE_ROWS]])
        opinions = self.show(places, known)
        return Consulted(
            torch.from_numpy(places), torch.tensor(stands_for).float(), torch.from_numpy(known + size), opinions
        )

    def _likely_gain(self, consulted: Consulted, risk: np.ndarray, riskiest: int, more: int) -> float:
        """What showing `more` rows should add to the picks' mean risk, going by the last so many, or by the sample."""
        count = min(max(1, self.needed), len(risk))
        excess = (risk - np.sort(risk)[-count]).clip(0)
        last = np.argsort(-self.risk, kind="stable")[max(0, riskiest - more) : riskiest]
        sampled = consulted.pool_places[consulted.stands_for > 1].numpy()
        promised = more * excess[sampled].mean() if len(sampled) else 0
        return float(max(excess[last].sum(), promised) / count)

    def for_all(self) -> Consulted:
        """Show all of a small pool, or a large sample of another, for when every row's risk matters."""
        return self._shown(len(shortlist(self.risk, self.needed)) if self.needed else 0, _SAMPLE_FOR_ALL)

    def for_picks(self, risk_after: Callable[[Consulted], np.ndarray]) -> Consulted:
        """Show the rows in order of risk, for as long as that finds better picks."""
        riskiest = len(shortlist(self.risk, self.needed))
        more = max(1, round(_FURTHER * riskiest))
        consulted = self._shown(riskiest, _SAMPLE)
        for _ in range(_MOST_FURTHER):
            if riskiest >= len(self.risk):
                break
            if self._likely_gain(consulted, risk_after(consulted), riskiest, more) < _WORTH_IT:
                break
            riskiest += more
            consulted = self._shown(riskiest, _SAMPLE)
        return consulted
