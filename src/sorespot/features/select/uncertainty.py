"""Baselines that look at the model's outputs."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.model.heads import Head
from sorespot.core.model.heads.multi_label import MultiLabel
from sorespot.core.neural.neighbours import compact, nearest, neighbour_mean
from sorespot.core.passes import Outputs
from sorespot.features.select.task import Ranking, Task, outcome


def gini(p: Tensor) -> Tensor:
    return 1 - p.square().sum(1)


def entropy(p: Tensor) -> Tensor:
    return torch.special.entr(p).sum(1)


def margin(p: Tensor) -> Tensor:
    return p.topk(2).values.diff()[:, 0]


def _over_labels(score: Callable[[Tensor], Tensor], head: Head, p: Tensor) -> Tensor:
    """Several labels are so many choices between two, each about its own threshold. The least margin counts."""
    if not isinstance(head, MultiLabel):
        return score(p)
    judged = head.judged(p.logit())
    each = score(torch.stack([-judged, judged], 2).sigmoid().flatten(0, 1)).view_as(p)
    return each.amax(1) if score is margin else each.sum(1)


def _scored(score: Callable[[Tensor], Tensor], seen: Outputs) -> dict[str, Tensor]:
    head, logits = seen.subject.head, seen.logits.cpu()
    # In single precision, every confident input would tie at zero.
    return outcome(head, logits) | {"score": _over_labels(score, head, head.probabilities(logits.double()))}


def by_probabilities(score: Callable[[Tensor], Tensor], task: Task) -> Ranking:
    records = task.over_pool(partial(_scored, score), score.__name__)
    return Ranking.of(records, records["score"])


def _drawn(seen: Outputs) -> dict[str, Tensor]:
    return outcome(seen.subject.head, seen.logits) | {
        "score": randomness.uniform(seen.keys, "random selection", 1)[:, 0]
    }


def at_random(task: Task) -> Ranking:
    records = task.over_pool(_drawn, "random")
    return Ranking.of(records, records["score"])


def _embedded(seen: Outputs) -> dict[str, Tensor]:
    head = seen.subject.head
    return outcome(head, seen.logits) | {"p": head.probabilities(seen.logits), "embedding": compact(seen.values)}


def nns(task: Task) -> Ranking:
    """Gini of the input's probabilities, averaged evenly with those of its ten nearest in the pool."""
    records = task.over_pool(_embedded, "nns", "embedding")
    _, positions = nearest(records["embedding"], 10)
    smoothed = (records["p"] + neighbour_mean(records["p"], positions)) / 2
    return Ranking.of(
        records, _over_labels(gini, task.runner.subject.head, torch.from_numpy(smoothed).double()).numpy()
    )
