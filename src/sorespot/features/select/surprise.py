"""Baselines that compare an input's embedding with those of labelled inputs."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import notices
from sorespot.core.passes import Outputs
from sorespot.features.select.ranking import Ranking, RankingRequest, outcome

Scorer = Callable[[Tensor, Tensor], Tensor]
"""From embeddings and predicted classes to scores; NaN where the reference lacks the class."""


class Dsa:
    """Distance to the nearest labelled input of the predicted class, over that one's to another class."""

    def __init__(self, embeddings: Tensor, y: Tensor, classes: int) -> None:
        self.members = {label: embeddings[y == label] for label in y.unique().tolist()}
        self.to_other = {label: _closest(part, embeddings[y != label])[0] for label, part in self.members.items()}

    def __call__(self, embeddings: Tensor, predicted: Tensor) -> Tensor:
        scores = embeddings.new_full((len(embeddings),), torch.nan)
        for label in self.members.keys() & predicted.tolist():
            distance, position = _closest(embeddings[predicted == label], self.members[label])
            scores[predicted == label] = distance / self.to_other[label][position].clamp_min(1e-12)
        return scores


def _closest(points: Tensor, among: Tensor) -> tuple[Tensor, Tensor]:
    if not len(among):
        return points.new_ones(len(points)), torch.zeros(len(points), dtype=torch.long)
    lengths = among.square().sum(1)
    position = torch.cat([torch.addmm(lengths, block, among.T, alpha=-2).argmin(1) for block in points.split(512)])
    return (points - among[position]).norm(dim=1), position


class Mdsa:
    """Squared Mahalanobis distance to the predicted class."""

    def __init__(self, embeddings: Tensor, y: Tensor, classes: int) -> None:
        self.shapes: dict[int, tuple[Tensor, Tensor]] = {}
        for label in y.unique().tolist():
            members = embeddings[y == label].double()
            centred = (members - members.mean(0)) / len(members) ** 0.5
            _, spread, axes = torch.linalg.svd(centred, full_matrices=False)
            kept = spread > spread.max() * 1e-6
            self.shapes[label] = members.mean(0), axes[kept].T / spread[kept]

    def __call__(self, embeddings: Tensor, predicted: Tensor) -> Tensor:
        scores = embeddings.new_full((len(embeddings),), torch.nan)
        for label in self.shapes.keys() & predicted.tolist():
            centre, whitening = self.shapes[label]
            scores[predicted == label] = ((embeddings[predicted == label] - centre) @ whitening).square().sum(1).float()
        return scores


class Datis:
    """The first stage of DATIS: the best rival's support among the nearest labelled inputs, over the prediction's."""

    def __init__(self, embeddings: Tensor, y: Tensor, classes: int) -> None:
        self.points = F.normalize(embeddings, dim=1)
        self.y = y
        self.classes = classes

    def __call__(self, embeddings: Tensor, predicted: Tensor) -> Tensor:
        cosines, positions = (F.normalize(embeddings, dim=1) @ self.points.T).topk(min(100, len(self.y)))
        votes = (-(2 - 2 * cosines.double()) / 0.1).exp()
        support = votes.new_zeros(len(votes), self.classes).scatter_add_(1, self.y[positions], votes)
        support /= support.sum(1, keepdim=True)
        scores = support.scatter(1, predicted[:, None], 0).amax(1) / (support[range(len(votes)), predicted] + 1e-15)
        return scores.masked_fill(~torch.isin(predicted, self.y), torch.nan)


def _scored(scorer: Scorer, seen: Outputs) -> dict[str, Tensor]:
    records = outcome(seen.subject.head, seen.logits)
    return records | {"score": scorer(seen.values.cpu(), records["predicted"].long().cpu())}


def by_surprise(fit: type[Dsa | Mdsa | Datis], request: RankingRequest) -> Ranking:
    name = fit.__name__.lower()
    request.runner.subject.task.require(name)
    reference = request.require_reference(name)
    known = request.runner.read(reference.source, reference.rows, "embedding")
    y = torch.from_numpy(reference.y[known.rows])
    scorer = fit(known.values.cpu(), y, len(request.runner.subject.classes.names))
    records = request.over_pool(partial(_scored, scorer), name, "embedding")
    score = records["score"]
    unknown = np.isnan(records["score"])
    if unknown.any():
        notices.warn(
            f"{name}: {unknown.sum()} inputs are predicted as classes that the reference lacks; they rank midway."
        )
        score[unknown] = 0 if unknown.all() else np.median(score[~unknown])
    return Ranking.of(records, score)
