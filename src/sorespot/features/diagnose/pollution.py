"""Which training rows are mislabelled or poisoned."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.hashing import hash_numbers
from sorespot.core.data.labelled import Labelled
from sorespot.core.medium.mutations import mutate
from sorespot.core.model.pooled_neurons import pooled_neurons
from sorespot.core.neural.neighbours import compact, nearest, neighbour_mean
from sorespot.core.neural.probes import separating_scores, standardised
from sorespot.core.passes import Outputs, Runner
from sorespot.core.search.triggers import Triggers
from sorespot.core.store import Records

_FEWEST_NEIGHBOURS = 4  # that vote on a label
_MOST_NEIGHBOURS = 20
_MUTANTS = 2
_MUTANT_STRENGTH = 0.3
_FITS_EVERY_LABEL = 0.99  # training accuracy
_VOTE_WEIGHT = 0.1  # of the neighbours, against the model
_VOTE_WEIGHT_IF_LARGE = 0.5
_VOTE_WEIGHT_IF_ALL_FIT = 0.7

_HONEST_ROWS = 2000  # of other labels, that the target's rows are compared with
_FEWEST_STAMPED = 32
_MOST_STAMPED = 500
_REFITS = 4
_CLASS_VOTERS = 5  # honest neighbours that suggest a poisoned row's true class
_STEEPNESS = 8  # of the sigmoid that turns a score into a risk
_TOP_SCORES = 5  # that stand for the poisoned rows when a split starts
_SPLIT_ROUNDS = 10


@dataclass(frozen=True)
class Beliefs:
    """What the model, and the labels of the nearest training rows, say of some rows."""

    rows: np.ndarray
    y: np.ndarray
    predicted: np.ndarray
    disputed: np.ndarray
    risk: np.ndarray
    alternative: np.ndarray
    content_hash: np.ndarray

    def __getitem__(self, kept: np.ndarray) -> "Beliefs":
        return Beliefs(*(column[kept] for column in vars(self).values()))

    @property
    def wrong(self) -> np.ndarray:
        return np.asarray(self.predicted != self.y)


def _observe(seen: Outputs) -> dict[str, Tensor]:
    subject = seen.subject
    head = seen.subject.head
    # A memorised label seldom survives a mild mutation. On a costly model, the neighbours do as well for less.
    views = range(0 if subject.budget.is_large else _MUTANTS)
    mutants = (mutate(subject.medium, seen.x, seen.keys, f"label {view}", strength=_MUTANT_STRENGTH) for view in views)
    p = head.probabilities(torch.stack([seen.logits, *map(subject.logits, mutants)])).nanmean(0)
    hashes = hash_numbers(subject.medium, seen.x)
    return {"predicted": head.decide(seen.logits), "p": p, "embedding": compact(seen.values), "hash": hashes}


def _vote_weight(train_accuracy: float, is_large: bool) -> float:
    """The neighbours' share in a belief. A model that fits every label says nothing against any, so they must."""
    if train_accuracy > _FITS_EVERY_LABEL:
        return _VOTE_WEIGHT_IF_ALL_FIT
    return _VOTE_WEIGHT_IF_LARGE if is_large else _VOTE_WEIGHT


def beliefs(runner: Runner, train: Labelled, clean: Labelled, rows: np.ndarray) -> tuple[Beliefs, Beliefs]:
    """The beliefs about the training rows, and about those `rows` of the clean data."""
    known = runner.measure(train.source, _observe, "training data", train.rows, column="embedding")
    fresh = runner.measure(clean.source, _observe, "clean data", rows, column="embedding")
    head = runner.subject.head
    labels = train.y[known["row"]]
    # More than half a class's rows would reach into other classes.
    count = int(np.clip(len(labels) // len(np.unique(labels)) // 2, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS))
    weight = _vote_weight((known["predicted"] == labels).mean(), runner.subject.budget.is_large)

    def of(seen: Records, given: np.ndarray, own: np.ndarray) -> Beliefs:
        _, positions = nearest(seen["embedding"], count, known["embedding"], own)
        votes = neighbour_mean(head.certainty(torch.from_numpy(labels)).numpy(), positions)
        belief = torch.from_numpy((1 - weight) * seen["p"] + weight * votes).double()
        y = torch.from_numpy(given)
        disputed = head.is_wrong(head.likeliest(belief), y).numpy()
        risk, alternative = head.risk(belief, y)
        return Beliefs(seen["row"], given, seen["predicted"], disputed, risk.numpy(), alternative.numpy(), seen["hash"])

    return of(known, labels, np.arange(len(labels))), of(fresh, clean.y[fresh["row"]], np.full(len(fresh["row"]), -1))


def poison_scores(
    runner: Runner, train: Labelled, triggers: Sequence[Triggers], target: int, x: Tensor, y: Tensor
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training rows labelled as the target, how likely each carries the trigger, and its likely true class.

    The recovered trigger only resembles the real one, so the rows that it marks then teach what that is like.
    """
    subject = runner.subject
    is_target = train.y[train.rows] == target
    others = runner.sample(train.source, _HONEST_ROWS, "honest", train.rows[~is_target], train.y)
    seen = runner.read(train.source, train.rows[is_target], "neurons")
    honest = runner.read(train.source, others, "neurons")
    most = max(_FEWEST_STAMPED, min(_MOST_STAMPED, subject.budget.passes(1)))
    outside = x[(triggers[0].becomes[0, y] == target) & (y != target)][:most]
    stamped = torch.cat([pooled_neurons(subject, trigger.on(subject.medium, outside))[1] for trigger in triggers])
    genuine = pooled_neurons(subject, x[y == target][:most])[1]
    like = torch.cat([seen.values, honest.values]).cpu()
    judged, rest, stamped, genuine = (
        standardised(v.cpu(), like) for v in (seen.values, honest.values, stamped, genuine)
    )

    copies = max(1, len(rest) // 2 // max(1, len(genuine)))  # so that the genuine weigh half as much as the rest
    score = _trigger_scores(stamped, torch.cat([rest, genuine.repeat(copies, 1)]), judged)
    risk = (_STEEPNESS * (score - 0.5)).double().sigmoid()

    without_trigger = compact(judged - judged[score > 0.5].mean(0).nan_to_num()).numpy()
    _, nearest_honest = nearest(without_trigger, _CLASS_VOTERS, compact(rest).numpy(), np.full(len(judged), -1))
    suggested = torch.from_numpy(train.y[honest.rows[nearest_honest]]).mode(1).values
    return seen.rows, risk.numpy(), suggested.numpy()


def _trigger_scores(stamped: Tensor, negative: Tensor, judged: Tensor) -> Tensor:
    """For each judged row, about 1 with the trigger and 0 without: by the `stamped`, then by the rows so marked."""
    score = separating_scores(stamped, negative, judged)
    for _ in range(_REFITS):
        cut = _split(score)
        if not 2 <= int((score > cut).sum()) < len(score):
            break
        score = separating_scores(judged[score > cut], torch.cat([negative, judged[score <= cut]]), judged)
    return score


def _split(score: Tensor) -> Tensor:
    """The midpoint between the low scores and the high ones, by two-means. Poisoned rows stand above a gap."""
    top = score.topk(min(len(score), _TOP_SCORES)).values.mean()
    cut = torch.minimum((score.median() + top) / 2, (score.quantile(0.1) + score.max()) / 2)
    for _ in range(_SPLIT_ROUNDS):
        midpoint = (score[score > cut].mean() + score[score <= cut].mean()) / 2
        cut = midpoint.nan_to_num(float(cut))
    return cut
