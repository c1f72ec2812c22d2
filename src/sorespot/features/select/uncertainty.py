"""Baselines that look at the model's outputs."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.neural.neighbours import compact, nearest, neighbour_mean
from sorespot.core.passes import Outputs
from sorespot.features.select.ranking import Ranking, RankingRequest, outcome


def gini(p: Tensor) -> Tensor:
    return 1 - p.square().sum(1)


def entropy(p: Tensor) -> Tensor:
    return torch.special.entr(p).sum(1)


def margin(p: Tensor) -> Tensor:
    return p.topk(2).values.diff()[:, 0]


def _scored(score: Callable[[Tensor], Tensor], seen: Outputs) -> dict[str, Tensor]:
    head = seen.subject.head
    logits = seen.logits.cpu()
    # In single precision, every confident input would tie at zero.
    probabilities = head.probabilities(logits.double())
    return outcome(head, logits) | {"score": head.uncertainty(score, probabilities, worst=score is margin)}


def by_probabilities(score: Callable[[Tensor], Tensor], request: RankingRequest) -> Ranking:
    records = request.over_pool(partial(_scored, score), score.__name__)
    return Ranking.of(records, records["score"])


def _drawn(seen: Outputs) -> dict[str, Tensor]:
    return outcome(seen.subject.head, seen.logits) | {
        "score": randomness.uniform(seen.keys, "random selection", 1)[:, 0]
    }


def at_random(request: RankingRequest) -> Ranking:
    records = request.over_pool(_drawn, "random")
    return Ranking.of(records, records["score"])


def _embedded(seen: Outputs) -> dict[str, Tensor]:
    head = seen.subject.head
    return outcome(head, seen.logits) | {"p": head.probabilities(seen.logits), "embedding": compact(seen.values)}


def nns(request: RankingRequest) -> Ranking:
    """Gini of the input's probabilities, averaged evenly with those of its ten nearest in the pool."""
    records = request.over_pool(_embedded, "nns", "embedding")
    _, positions = nearest(records["embedding"], 10)
    smoothed = (records["p"] + neighbour_mean(records["p"], positions)) / 2
    scores = request.runner.subject.head.uncertainty(gini, torch.from_numpy(smoothed).double(), worst=False)
    return Ranking.of(records, scores.numpy())
