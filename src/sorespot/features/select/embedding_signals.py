"""What can be said for each class of each input from one pass: by the model, by a linear probe, and by neighbours.

Rows are the pool's, and then the reference's. Where the pool has repeated shots, an input's neighbours say most.
Where each input is a new scene, they say little, and other signals take their place. So it is too where only the
model's outputs are known: inputs that it scores alike need not look alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.data.label_arrays import OTHER
from sorespot.core.model.head import Head
from sorespot.core.neural.neighbours import nearest
from sorespot.core.neural.probes import Ridge, half_whitened, softened
from sorespot.features.select.signals import LEAST_LOG, Signals, has_telling_outputs, label_targets, log_probabilities

# All tuned on half of the photo panel.
_AXES = 192  # of an embedding that are kept
_RIDGE = 0.3  # the probe's penalty
_NEIGHBOURS = 10
_REACH = 0.1  # a neighbour's weight falls by e with each such step of cosine
_ONE_SIDED = 0.2  # and by this where it has nearer ones of its own
_OWN_WEIGHT = 0.02  # of a row's own scores among its neighbours'
_ANSWER_WEIGHT = 1.0  # and of its answer
_ROUNDS = 10  # of propagation, and of scaling
_STAND_INS = 4
_ENOUGH_LABELS = 50  # to compare embeddings by
_MOST_COMPARED = 2000
_FREE_HITS = 3.0  # that each embedding starts with
_NEARLY_BEST = 0.7  # of the best embedding's hits, from which another gets an equal share
_SHARE_POWER = 3  # below that, its share falls off steeply
_MIX_PRIOR = 3  # labels added to each class of the reference
_LEAST_EXPECTED = 0.01  # inputs of a class, so that its offset is finite
_SCENE_COSINES = (0.5, 0.65)
"""With its nearest input, a typical one has at most the first among new scenes, and at least the second among shots."""
_SHARPENING = 2  # of the model's probabilities, where they stand in for labels
_CORRECTION_RIDGE = 1.0


def whitened(embedding: Tensor) -> Tensor:
    return half_whitened(softened(embedding), _AXES)


def closeness(points: Tensor, members: Tensor) -> Tensor:
    """The cosine with each class's centre, without the row's own part in it. It shrinks where members are few."""
    centres = members.T @ points
    products = points @ centres.T
    own = points.square().sum(1, keepdim=True)
    lengths = centres.square().sum(1) - members * (2 * products - members * own)
    return (products - members * own) / (lengths.clamp_min(0) + 1).sqrt()


def _shares(spaces: Sequence[Tensor], labels: np.ndarray) -> list[float]:
    """Each embedding's share: equal, unless one is clearly worse at placing an input next to one of its class."""
    hits = np.ones(len(spaces))
    if len(spaces) > 1 and len(labels) > 1:
        by_chance = np.square(np.unique(labels, return_counts=True)[1]).sum() / len(labels)
        found = np.array([(labels[nearest(space, 1)[1][:, 0]] == labels).sum() for space in spaces])
        hits = (found - by_chance).clip(0) + _FREE_HITS
    weights = np.minimum(1, hits / (_NEARLY_BEST * hits.max())) ** _SHARE_POWER
    return [float(weight) for weight in weights / weights.sum()]


@dataclass(frozen=True)
class Graph:
    """Both are (rows, neighbours)."""

    positions: Tensor
    weights: Tensor

    def __matmul__(self, scores: Tensor) -> Tensor:
        if not self.positions.shape[1]:
            return torch.zeros_like(scores)
        return F.embedding_bag(self.positions, scores, mode="sum", per_sample_weights=self.weights)


def _graph(points: Tensor, pool_size: int) -> tuple[Graph, float]:
    """Each row's weights on its nearest rows of the pool; and how far the pool is one of new scenes, from 0 to 1."""
    own = np.where(np.arange(len(points)) < pool_size, np.arange(len(points)), -1)
    cosines, positions = nearest(points, _NEIGHBOURS, points[:pool_size], own)
    mutual = cosines >= cosines.min(1, initial=1)[positions] - 1e-6
    weights = np.exp((cosines - 1) / _REACH) * np.where(mutual, 1, _ONE_SIDED)
    graph = Graph(torch.from_numpy(positions).to(points.device), torch.from_numpy(weights).to(points))
    return graph, float(np.interp(np.median(cosines[:pool_size].max(1, initial=0)), _SCENE_COSINES, (1, 0)))


@dataclass(frozen=True, kw_only=True)
class ShotSignals(Signals):
    points: Tensor
    graph: Graph
    new_scenes: float
    shares: list[float]
    """Each embedding's part in `points`."""
    sees_inputs: bool
    """If not, `points` are only the model's outputs."""

    NAMES: ClassVar[Sequence[str]] = ("model", "probe", "model among neighbours", "probe among neighbours", "class mix")
    WEIGHTS: ClassVar[Sequence[float]] = (-0.17, 2.62, 0.85, 3.19, 0.61)
    UNLABELLED_WEIGHTS: ClassVar[Sequence[float]] = (-0.15, 1.87, 1.2, -2.0, 0.65)
    """Where every class has labels, and where none has. `tuning` in benchmarks/select/photos.py fits both."""
    PRIOR_ROWS: ClassVar[int] = 12

    @classmethod
    def of(
        cls, head: Head, logits: Tensor, embeddings: Sequence[Tensor], labels: Tensor, sees_inputs: bool = True
    ) -> "ShotSignals":
        """`labels` are the reference's."""
        spaces = [whitened(embedding) for embedding in embeddings]
        pool_size = len(logits) - len(labels)
        if len(labels) >= _ENOUGH_LABELS:
            shares = _shares([space[pool_size:] for space in spaces], labels.cpu().numpy())
        else:  # the model's answers stand in
            some = slice(None, None, 1 + len(logits) // _MOST_COMPARED)
            shares = _shares([space[some] for space in spaces], head.likeliest(logits[some]).cpu().numpy())
        points = torch.cat([space * share**0.5 for space, share in zip(spaces, shares)], 1)
        no_neighbours = Graph(labels.new_empty(len(points), 0), points[:, :0])
        graph, new_scenes = _graph(points, pool_size) if sees_inputs else (no_neighbours, 1.0)
        return cls(
            head=head,
            log_p=log_probabilities(head, logits),
            pool_size=pool_size,
            points=points,
            graph=graph,
            new_scenes=new_scenes,
            shares=shares,
            sees_inputs=sees_inputs,
        )

    def parts(self) -> list[tuple[Signals, float]]:
        """These signals and those for new scenes, each with its share of the belief."""
        apart = SceneSignals if self.sees_inputs or has_telling_outputs(self.head) else DoubtSignals
        shares = [(self, 1 - self.new_scenes), (apart(**vars(self)), self.new_scenes)]
        return [(signals, share) for signals, share in shares if share]

    def tuned_weights(self, y: Tensor) -> Tensor:
        coverage = len(y[y >= 0].unique()) / self.head.failure_modes
        return torch.tensor(self.UNLABELLED_WEIGHTS).lerp(torch.tensor(self.WEIGHTS), coverage)

    def given(self, y: Tensor) -> list[Tensor]:
        known = (y >= 0) | (y == OTHER)
        targets = label_targets(self.head, y)
        answered = known & (torch.arange(len(y), device=y.device) < self.pool_size)
        model = self._spread(self.log_p, answered, (1 - targets) * LEAST_LOG / 2)
        stand_ins = self._stand_ins(model, ~targets.any(0)).masked_fill(known[:, None], 0)
        taught = known | stand_ins.any(1)
        probe = self.points @ Ridge(self.points[taught], _RIDGE).weights((targets + stand_ins)[taught])
        mix = self._class_mix(probe, targets[self.pool_size :].sum(0)).expand_as(probe)
        return [self.log_p, probe, model, self._spread(probe, answered, targets), mix]

    def _spread(self, scores: Tensor, answered: Tensor, answers: Tensor) -> Tensor:
        """Label propagation. A row without near neighbours keeps its own scores."""
        own = torch.where(answered[:, None], _ANSWER_WEIGHT, _OWN_WEIGHT)
        spread = torch.where(answered[:, None], answers, scores)
        anchor = own * spread
        total = own + self.graph.weights.sum(1, keepdim=True)
        for _ in range(_ROUNDS):
            spread = (self.graph @ spread).add_(anchor).div_(total)
        return spread

    def _stand_ins(self, model: Tensor, absent: Tensor) -> Tensor:
        """For a class without labels, the pool rows that the model and their neighbours are surest of."""
        candidates = self.head.certainty(self.head.likeliest(self.log_p)).masked_fill(~absent, 0)
        candidates[self.pool_size :] = 0
        confidence = (model + self.log_p).masked_fill(candidates == 0, -torch.inf)
        least_kept = confidence.topk(min(_STAND_INS, len(candidates)), 0).values[-1]
        return candidates.where(confidence >= least_kept, 0)

    def _class_mix(self, probe: Tensor, labelled: Tensor) -> Tensor:
        """What to add to each class's logit so that the model leans to none: Sinkhorn's scaling.

        Rows on which the model and the probe agree show the pool's own mix. The rest are taken to be mixed as the
        reference is.
        """
        log_p = self.log_p[: self.pool_size]
        likeliest = self.head.likeliest
        agree = likeliest(probe[: self.pool_size]) == likeliest(log_p)
        counts = labelled + _MIX_PRIOR
        usual = torch.where(labelled > 0, counts / counts.sum(), log_p.exp().mean(0))
        among_agreed = self.head.certainty(likeliest(log_p)[agree]).sum(0)
        among_the_rest = (~agree).sum() * usual / usual.sum()
        expected = among_agreed + among_the_rest + _LEAST_EXPECTED
        offset = log_p.new_zeros(log_p.shape[1])
        for _ in range(_ROUNDS):
            offset += (expected / self.head.probabilities(log_p + offset).sum(0)).log()
        return offset


class SceneSignals(ShotSignals):
    """The weights are fitted to ResNet-18s on Flickr, COCO crops and CIFAR-10."""

    NAMES: ClassVar[Sequence[str]] = ("model", "class centre", "correction")
    WEIGHTS: ClassVar[Sequence[float]] = (1.09, 2.67, 6.37)
    UNLABELLED_WEIGHTS = WEIGHTS
    PRIOR_ROWS = 50

    def given(self, y: Tensor) -> list[Tensor]:
        known = (y >= 0) | (y == OTHER)
        targets = label_targets(self.head, y)
        members = torch.where(known[:, None], targets, self.head.probabilities(_SHARPENING * self.log_p))
        mistakes = (targets - self.log_p.exp())[known]
        correction = self.points @ Ridge(self.points[known], _CORRECTION_RIDGE).weights(mistakes)
        return [self.log_p, closeness(self.points, members), correction]


class DoubtSignals(SceneSignals):
    """For a few outputs and nothing else. Closeness to a class among those would count the model's answer twice."""

    NAMES = ("model", "correction")
    WEIGHTS = UNLABELLED_WEIGHTS = (1.0, SceneSignals.WEIGHTS[-1])

    def given(self, y: Tensor) -> list[Tensor]:
        model, _, correction = super().given(y)
        return [model, correction]
