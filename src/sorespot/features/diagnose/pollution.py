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
    views = range(0 if subject.budget.is_large else 2)
    mutants = (mutate(subject.medium, seen.x, seen.keys, f"label {view}", strength=0.3) for view in views)
    p = head.probabilities(torch.stack([seen.logits, *map(subject.logits, mutants)])).nanmean(0)
    hashes = hash_numbers(subject.medium, seen.x)
    return {"predicted": head.decide(seen.logits), "p": p, "embedding": compact(seen.values), "hash": hashes}


def beliefs(runner: Runner, train: Labelled, clean: Labelled, rows: np.ndarray) -> tuple[Beliefs, Beliefs]:
    """Of the training rows, and of those rows of the clean data."""
    known = runner.measure(train.source, _observe, "training data", train.rows, column="embedding")
    fresh = runner.measure(clean.source, _observe, "clean data", rows, column="embedding")
    head = runner.subject.head
    labels = train.y[known["row"]]
    # More than half a class's rows would reach into other classes.
    count = int(np.clip(len(labels) // len(np.unique(labels)) // 2, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS))
    # Where the model fits every label it says nothing against any, so the neighbours must speak.
    weight = 0.7 if (known["predicted"] == labels).mean() > 0.99 else 0.5 if runner.subject.budget.is_large else 0.1

    def of(seen: Records, given: np.ndarray, own: np.ndarray) -> Beliefs:
        _, positions = nearest(seen["embedding"], count, known["embedding"], own)
        votes = neighbour_mean(head.certainty(torch.from_numpy(labels)).numpy(), positions)
        belief = torch.from_numpy((1 - weight) * seen["p"] + weight * votes).double()
        y = torch.from_numpy(given)
        said = (head.is_wrong(head.likeliest(belief), y), *head.risk(belief, y))
        return Beliefs(
            seen["row"], given, seen["predicted"], said[0].numpy(), said[1].numpy(), said[2].numpy(), seen["hash"]
        )

    return of(known, labels, np.arange(len(labels))), of(fresh, clean.y[fresh["row"]], np.full(len(fresh["row"]), -1))


def poison_scores(
    runner: Runner, train: Labelled, triggers: Sequence[Triggers], target: int, x: Tensor, y: Tensor
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training rows labelled as the target, how likely each carries the trigger, and its likely true class.

    The recovered trigger only resembles the real one, so the rows that it marks then teach what that is like.
    """
    subject = runner.subject
    own, others = (train.rows[(train.y[train.rows] == target) == side] for side in (True, False))
    others = runner.sample(train.source, 2000, "honest", others, train.y)
    seen, honest = (runner.read(train.source, rows, "neurons") for rows in (own, others))
    most = max(32, min(500, subject.budget.passes(1)))
    outside = x[(triggers[0].becomes[0, y] == target) & (y != target)][:most]
    stamped = torch.cat([pooled_neurons(subject, trigger.on(subject.medium, outside))[1] for trigger in triggers])
    genuine = pooled_neurons(subject, x[y == target][:most])[1]
    like = torch.cat([seen.values, honest.values]).cpu()
    judged, rest, stamped, genuine = (
        standardised(v.cpu(), like) for v in (seen.values, honest.values, stamped, genuine)
    )

    negative = torch.cat([rest, genuine.repeat(max(1, len(rest) // 2 // max(1, len(genuine))), 1)])
    score = separating_scores(stamped, negative, judged)
    for _ in range(4):
        # The poisoned rows stand apart, above a gap: split at the midpoint between the two groups.
        cut = _split(score)
        if not 2 <= int((score > cut).sum()) < len(score):
            break
        score = separating_scores(judged[score > cut], torch.cat([negative, judged[score <= cut]]), judged)
    without_trigger = compact(judged - judged[score > 0.5].mean(0).nan_to_num()).numpy()
    _, nearest_honest = nearest(without_trigger, 5, compact(rest).numpy(), np.full(len(judged), -1))
    suggested = torch.from_numpy(train.y[honest.rows[nearest_honest]]).mode(1).values
    return seen.rows, (8 * (score - 0.5)).double().sigmoid().numpy(), suggested.numpy()


def _split(score: Tensor) -> Tensor:
    cut = (score.median() + score.topk(min(len(score), 5)).values.mean()) / 2
    cut = cut.minimum((score.quantile(0.1) + score.max()) / 2)
    for _ in range(10):
        cut = ((score[score > cut].mean() + score[score <= cut].mean()) / 2).nan_to_num(float(cut))
    return cut
