"""Which training rows are mislabelled or poisoned."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.data.labelled import Labelled
from sorespot.data.overlap import mark_numbers
from sorespot.diagnosis.probes import separating_scores, standardised
from sorespot.diagnosis.triggers import Triggers
from sorespot.media.mutations import mutate
from sorespot.model import Subject
from sorespot.passes import Runner
from sorespot.selection.features import features
from sorespot.selection.neighbours import compact, nearest

_NEIGHBOURS = 20


@dataclass(frozen=True)
class Opinions:
    """What the model, and the labels of the nearest training rows, say of some rows."""

    rows: np.ndarray
    y: np.ndarray
    predicted: np.ndarray
    belief: np.ndarray
    mark: np.ndarray

    def __getitem__(self, kept: np.ndarray) -> "Opinions":
        return Opinions(*(column[kept] for column in vars(self).values()))

    @property
    def wrong(self) -> np.ndarray:
        return np.asarray(self.predicted != self.y)

    @property
    def disputed(self) -> np.ndarray:
        return np.asarray(self.belief.argmax(1) != self.y)

    @property
    def doubt(self) -> np.ndarray:
        return np.asarray(1 - self.belief[np.arange(len(self.y)), self.y].astype(float))

    @property
    def alternative(self) -> np.ndarray:
        return np.asarray(np.where(np.arange(self.belief.shape[1]) == self.y[:, None], -1, self.belief).argmax(1))


def observe(subject: Subject, x: Tensor, keys: np.ndarray) -> dict[str, Tensor]:
    logits, embedding = subject.embed(x)
    # A memorised label seldom survives a mild mutation.
    mutants = [subject.logits(mutate(subject.medium, x, keys, f"label {view}", strength=0.3)) for view in range(2)]
    p = torch.stack([logits, *mutants]).softmax(2).nanmean(0)
    mark = mark_numbers(subject.medium, x)
    return {"predicted": logits.argmax(1), "p": p, "embedding": compact(embedding), "mark": mark}


def opinions(runner: Runner, train: Labelled, x: Tensor, y: Tensor, keys: np.ndarray) -> tuple[Opinions, Opinions]:
    """Of the training rows, and of the clean inputs `x`."""
    known = runner.measure(train.source, observe, "training data", train.rows)
    clean = {name: values.cpu().numpy() for name, values in observe(runner.subject, x, keys).items()}
    labels = train.y[known["row"]]

    def of(seen: dict[str, np.ndarray], rows: np.ndarray, given: np.ndarray, own: np.ndarray) -> Opinions:
        _, positions = nearest(seen["embedding"], _NEIGHBOURS, known["embedding"], own)
        votes = np.zeros_like(seen["p"])
        np.add.at(votes, (np.arange(len(votes))[:, None], labels[positions]), 1 / max(1, positions.shape[1]))
        # Where the model fits every label it says nothing against any, so the neighbours must speak.
        weight = 0.7 if (known["predicted"] == labels).mean() > 0.99 else 0.1
        return Opinions(rows, given, seen["predicted"], (1 - weight) * seen["p"] + weight * votes, seen["mark"])

    return (
        of(known, known["row"], labels, np.arange(len(labels))),
        of(clean, np.arange(len(y)), y.cpu().numpy(), np.full(len(y), -1)),
    )


def _features(subject: Subject, x: Tensor, keys: np.ndarray) -> dict[str, Tensor]:
    return {"features": features(subject, x)[1]}


def _features_of(runner: Runner, train: Labelled, rows: np.ndarray) -> tuple[np.ndarray, Tensor]:
    records = runner.measure(train.source, _features, "suspects", rows)
    return records["row"], torch.from_numpy(records["features"])


def poison_scores(
    runner: Runner, train: Labelled, triggers: Triggers, x: Tensor, y: Tensor
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training rows labelled as the target, how likely each carries the trigger, and its likely true class.

    The recovered trigger only resembles the real one, so the rows that it marks then teach what that is like.
    """
    subject, target = runner.subject, int(triggers.target[0])
    own, others = (train.rows[(train.y[train.rows] == target) == side] for side in (True, False))
    rows, seen = _features_of(runner, train, own)
    other_rows, honest = _features_of(runner, train, runner.sample(train.source, 2000, "honest", others, train.y))
    outside = x[y != target][:500]
    with_trigger = triggers.stamp(subject.medium, outside.expand(len(triggers), *outside.shape))
    stamped = features(subject, with_trigger.flatten(0, 1))[1]
    genuine = features(subject, x[y == target][:500])[1]
    like = torch.cat([seen, honest])
    judged, rest, stamped, genuine = (standardised(v.cpu(), like) for v in (seen, honest, stamped, genuine))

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
    suggested = torch.from_numpy(train.y[other_rows[nearest_honest]]).mode(1).values
    return rows, (8 * (score - 0.5)).double().sigmoid().numpy(), suggested.numpy()


def _split(score: Tensor) -> Tensor:
    cut = (score.median() + score.topk(min(len(score), 5)).values.mean()) / 2
    cut = cut.minimum((score.quantile(0.1) + score.max()) / 2)
    for _ in range(10):
        cut = ((score[score > cut].mean() + score[score <= cut].mean()) / 2).nan_to_num(float(cut))
    return cut
