"""Baselines that look at the model's outputs."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot import chance
from sorespot.model import Subject
from sorespot.selection.neighbours import compact, nearest, neighbour_mean
from sorespot.selection.task import Ranking, Task, outcome


def gini(p: Tensor) -> Tensor:
    return 1 - p.square().sum(1)


def entropy(p: Tensor) -> Tensor:
    return torch.special.entr(p).sum(1)


def margin(p: Tensor) -> Tensor:
    return p.topk(2).values.diff()[:, 0]


def _scored(score: Callable[[Tensor], Tensor], subject: Subject, x: Tensor, keys: np.ndarray) -> dict[str, Tensor]:
    logits = subject.logits(x).cpu()
    # In single precision, every confident input would tie at zero.
    return outcome(logits) | {"score": score(logits.double().softmax(1))}


def by_probabilities(score: Callable[[Tensor], Tensor], task: Task) -> Ranking:
    records = task.over_pool(partial(_scored, score), score.__name__)
    return Ranking.of(records, records["score"])


def _drawn(subject: Subject, x: Tensor, keys: np.ndarray) -> dict[str, Tensor]:
    return outcome(subject.logits(x)) | {"score": chance.uniform(keys, "random selection", 1)[:, 0]}


def at_random(task: Task) -> Ranking:
    records = task.over_pool(_drawn, "random")
    return Ranking.of(records, records["score"])


def _embedded(subject: Subject, x: Tensor, keys: np.ndarray) -> dict[str, Tensor]:
    logits, embedding = subject.embed(x)
    return outcome(logits) | {"p": logits.softmax(1), "embedding": compact(embedding)}


def nns(task: Task) -> Ranking:
    """Gini of the input's probabilities, averaged evenly with those of its ten nearest in the pool."""
    records = task.over_pool(_embedded, "nns")
    _, positions = nearest(records["embedding"], 10)
    smoothed = (records["p"] + neighbour_mean(records["p"], positions)) / 2
    return Ranking.of(records, gini(torch.from_numpy(smoothed).double()).numpy())
