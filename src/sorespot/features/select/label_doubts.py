"""Finds wrong labels, by predicting each input's class from the other inputs and comparing that with its label.

The fit that judges an input never sees its cluster, so a near copy with the same wrong label cannot vouch for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.data.label_arrays import UNLABELLED
from sorespot.core.encoders import Pretrained
from sorespot.core.model.head import Head
from sorespot.features.select.one_pass import Pass
from sorespot.features.select.opinion_on_rows import second_opinion
from sorespot.features.select.stacking import stacked

_FOLDS = 3
_WRONG_SHARES = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.3)  # of the labels
_SHARPENINGS = (1, 1.2, 1.45, 1.75, 2.1, 2.5, 3)
_SHARE_COST = 30  # in log likelihood, so that a few errors of the model are not put down to the labels
_LEAST_CHANCE = 0.5
_MOST_SHOWN = 200  # doubted inputs to the encoders, and as many others


@dataclass(frozen=True)
class LabelledRows:
    """Some rows of labelled data, as the model saw them."""

    rows: np.ndarray
    y: np.ndarray
    clusters: np.ndarray
    log_p: Tensor
    embedding: Tensor


def _left_out(head: Head, seen: LabelledRows) -> Tensor:
    """Out-of-fold log probabilities. Each fold of the clusters is a pool, and the others are its reference."""
    clusters = np.unique(seen.clusters, return_inverse=True)[1]
    fold = np.random.default_rng(0).permutation(clusters.max() + 1)[clusters] % _FOLDS
    believed = torch.empty_like(seen.log_p)
    for number in np.unique(fold):
        pool = np.flatnonzero(fold == number)
        known = np.flatnonzero(fold != number)
        both = np.append(pool, known)
        outputs = Pass(pool, known, seen.log_p[both], [seen.embedding[both]], seen.y[known])
        evidence = outputs.evidence(head, torch.device("cpu"))
        fitted = stacked(evidence.parts, (), evidence.known({}))
        believed[pool] = fitted.logits[: len(pool)].log_softmax(1)
    return believed


def _label_chances(believed: Tensor, y: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The chances of getting each label rightly, and by mistake. A wrong label is any of the other classes."""
    of_label = believed[np.arange(len(y)), y].double().exp().numpy()
    return (1 - share) * of_label, share * (1 - of_label) / (believed.shape[1] - 1)


def _without_noise(believed: Tensor, y: np.ndarray) -> tuple[Tensor, float]:
    """Sharper log probabilities, and the likeliest share of wrong labels.

    A fit that learnt from wrong labels is too unsure of every input, so both are estimated together.
    """
    likelihoods = {}
    for sharpening in _SHARPENINGS:
        sharper = (sharpening * believed).log_softmax(1)
        for share in _WRONG_SHARES:
            rightly, by_mistake = _label_chances(sharper, y, share)
            likelihoods[sharpening, share] = np.log(rightly + by_mistake).sum() - _SHARE_COST * share
    sharpening, share = max(likelihoods, key=likelihoods.__getitem__)
    return (sharpening * believed).log_softmax(1), share


def _chance_wrong(believed: Tensor, y: np.ndarray, share: float) -> np.ndarray:
    rightly, by_mistake = _label_chances(believed, y, share)
    return np.asarray(by_mistake / (by_mistake + rightly))


def _with_encoders(
    encoders: Sequence[Pretrained], head: Head, source: Source, seen: LabelledRows, believed: Tensor, share: float
) -> Tensor:
    """The belief with the encoders' opinion of the most doubted inputs. They learn from other clusters' labels."""
    size = min(_MOST_SHOWN, len(seen.y) // 4)  # most rows must stay, to learn from
    doubted = np.argsort(-_chance_wrong(believed, seen.y, share), kind="stable")[:size]
    others = np.flatnonzero(~np.isin(seen.clusters, seen.clusters[doubted]))
    shown = np.append(doubted, np.random.default_rng(0).permutation(others)[:_MOST_SHOWN])
    y = np.append(np.full(len(doubted), UNLABELLED), seen.y[shown[len(doubted) :]])
    opinion = second_opinion(encoders, head, source, seen.rows[shown], believed[shown], y) if len(doubted) else None
    return believed if opinion is None else believed.index_copy(0, torch.from_numpy(doubted), opinion)


@dataclass(frozen=True)
class Doubts:
    chance: np.ndarray
    """That each row's label is wrong."""
    likeliest: np.ndarray
    are_suspect: np.ndarray


def mislabelled(head: Head, source: Source, seen: LabelledRows, encoders: Sequence[Pretrained] = ()) -> Doubts:
    """How likely each label is to be wrong, and which class its input seems to be of."""
    believed, share = _without_noise(_left_out(head, seen), seen.y)
    if encoders:
        believed = _with_encoders(encoders, head, source, seen, believed, share)
    chance = _chance_wrong(believed, seen.y, share)
    likeliest = believed.argmax(1).numpy()
    return Doubts(chance, likeliest, (chance >= _LEAST_CHANCE) & (likeliest != seen.y))
