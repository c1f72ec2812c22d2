"""How strange each input of a pool is beside a reference, and whether the pool as a whole differs from it.

Three things make an input strange: the model doubts it, it is far from the reference, and it lies where only the pool
has inputs. Nothing is ever compared with its own cluster, so that the reference's own scores show what is usual.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.matches import places_by_value
from sorespot.core.neural.probes import HalfWhitening, centre_and_spread, softened
from sorespot.core.neural.repeats import BY_CHANCE, components
from sorespot.core.stats.clusters import Clusters

# All set on the tuning cases of benchmarks/drift.
_EMBEDDING_AXES = 192
_PROFILE_AXES = 64
_FURTHEST = 5  # in standard deviations
_NEAREST = 3  # inputs of the reference, whose distances are averaged
_REACH = 0.3  # the kernel falls by e with each such step of cosine
_PENALTY = 3.0
_EXTREME = 0.07  # the share of inputs at each end of a measured property
_TAIL = 1.0  # in standard deviations: a score counts in the test by how far it is above this
_TOP = 1.5  # and by no more than this, so that a few wild inputs cannot drown the rest
_SHUFFLES = 999
_SOUGHT = 40  # neighbours, among which a shuffled reference's nearest are taken
_AROUND = 24  # neighbours, the furthest of which gives the scale
_LIKE_IT = 10  # the inputs of the reference that show what is usual where an input lies
_PER_ANSWER = 4.0  # two inputs are less alike by e to this power for each class that is named for only one
_WIDENINGS = (0.5, 0.6, 0.7)  # of that scale; any further, and whole classes join up
_BEYOND_CHANCE = 3  # standard errors
_AMONG_SHOTS = 1.5  # the same, where some were found. There the first two widenings are always made


@dataclass(frozen=True)
class Seen:
    """What one pass shows of some inputs."""

    doubt: Tensor
    """(inputs, measures): higher where the model doubts more. It may have no columns."""
    embedding: Tensor
    profile: Tensor

    def __getitem__(self, places: np.ndarray) -> "Seen":
        return Seen(self.doubt[places], self.embedding[places], self.profile[places])


def doubt_of(logits: Tensor) -> Tensor:
    """The log odds against the likeliest class, and minus its logit."""
    top, likeliest = logits.max(1, keepdim=True)
    return torch.cat([logits.scatter(1, likeliest, -torch.inf).logsumexp(1, True) - top, -top], 1)


def _kernel(cosines: Tensor) -> Tensor:
    return ((cosines - 1) / _REACH).exp_()


def _distances(cosines: Tensor) -> Tensor:
    """The distances between points of unit length, from their cosines."""
    return (2 - 2 * cosines).clamp_min(0).sqrt()


def distance_to(cosines: Tensor) -> Tensor:
    """Each row's mean distance to its nearest few columns."""
    nearest = cosines.topk(min(_NEAREST, cosines.shape[1])).values
    return _distances(nearest.clamp_min(-1)).mean(1)


def _standard(values: Tensor, like: Tensor) -> Tensor:
    centre = like.mean(0)
    spread = (like - centre).square().mean(0).sqrt()
    return (values - centre) / (spread + 1e-4 * (1 + centre.abs()))


def _summed(signs: Tensor, usual: Tensor) -> Tensor:
    """The sum of the standardised signs. The last two count one each, and the model's doubts one together."""
    z = _standard(signs, usual)
    return z[:, -2:].sum(1) + z[:, :-2].sum(1) / max(1, z.shape[1] - 2)


def _nearest_shares_side(cosines: Tensor, in_pool: Tensor, clusters: Clusters) -> np.ndarray:
    """For each cluster: how much more often its inputs' nearest outsider is on their side than further ones are."""
    numbers = torch.from_numpy(clusters.dense)
    outsiders = cosines.where(numbers[:, None] != numbers, -2).topk(_AROUND).indices
    is_same_side = (in_pool[outsiders] == in_pool[:, None]).float()
    return clusters.sums((is_same_side[:, 0] - is_same_side[:, _AROUND // 4 :].mean(1)).numpy())


def _with_missed_shots(cosines: Tensor, in_pool: Tensor, clusters: Clusters) -> Clusters:
    """The clusters, widened until they take in the repeated shots that were missed.

    Shots of one scene are on one side, and would pass for drift. Missed ones show as a nearest input that shares an
    input's side more often than the further ones do.
    """
    if len(cosines) < 4 * _AROUND:
        return clusters
    near, positions = cosines.topk(_AROUND + 1)
    distances = _distances(near)
    widened = clusters
    scale = distances[:, -1:].minimum(distances[positions, -1])
    _, first_rows = np.unique(clusters.dense, return_index=True)
    known_links = np.stack([np.arange(len(clusters)), first_rows[clusters.dense]])
    for share in _WIDENINGS:
        excess = _nearest_shares_side(cosines, in_pool, widened)
        has_shots = widened.largest_effect > BY_CHANCE
        is_settled = excess.sum() <= (_AMONG_SHOTS if has_shots else _BEYOND_CHANCE) * np.linalg.norm(excess)
        if is_settled and not (has_shots and share in _WIDENINGS[:2]):
            break
        is_link = (distances < share * scale).numpy()
        new_links = np.stack([is_link.nonzero()[0], positions.numpy()[is_link]])
        widened = Clusters(components([known_links, new_links], len(near)))
    return widened


class Novelty:
    def __init__(self, seen: Seen, in_pool: np.ndarray, clusters: Clusters, are_given: bool) -> None:
        """`seen` has a sample of both sides, and the `clusters` may span them."""
        self._seen = seen
        self._in_pool = torch.from_numpy(in_pool)
        self._centre, self._spread = centre_and_spread(seen.profile)
        self._spaces = [
            HalfWhitening.of(view, axes) for view, axes in zip(self._views(seen), (_EMBEDDING_AXES, _PROFILE_AXES))
        ]
        self.points = self.placed(seen)
        cosines = self.points @ self.points.T
        self.clusters = clusters if are_given else _with_missed_shots(cosines, self._in_pool, clusters)
        numbers = torch.from_numpy(self.clusters.dense)
        self._apart = numbers[:, None] != numbers
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(_kernel(cosines) + _PENALTY * torch.eye(len(numbers))))
        side = self._in_pool.float() - self._in_pool.float().mean()
        self._weights = inverse @ side
        self._smoother = self._without_own_cluster(inverse)
        cosines = cosines.where(self._apart, -1)
        self._around = cosines.topk(min(_SOUGHT, len(cosines)))
        to_reference = cosines[:, ~self._in_pool]
        self._like_it = to_reference.topk(min(_LIKE_IT, to_reference.shape[1])).indices.numpy()
        far = distance_to(to_reference)
        self._signs = torch.cat([seen.doubt, torch.stack([far, self._smoother @ side], 1)], 1)
        self.scores = _summed(self._signs, self._signs[~self._in_pool]).numpy()
        """Of the sample, in about the reference's standard deviations times two."""

    def _views(self, seen: Seen) -> tuple[Tensor, Tensor]:
        return softened(seen.embedding), ((seen.profile - self._centre) / self._spread).clamp(-_FURTHEST, _FURTHEST)

    def placed(self, seen: Seen) -> Tensor:
        """The inputs' points on a sphere, by what an input shows and by how it looks."""
        return F.normalize(torch.cat([space(view) for space, view in zip(self._spaces, self._views(seen))], 1), dim=1)

    def _without_own_cluster(self, inverse: Tensor) -> Tensor:
        """The matrix that predicts each row by kernel ridge regression on all the other clusters."""
        smoother = -inverse / inverse.diagonal()[:, None]
        for rows in map(torch.from_numpy, places_by_value(self.clusters.dense, self.clusters.count)):
            if len(rows) > 1:
                smoother[rows] = -torch.linalg.solve(inverse[rows][:, rows], inverse[rows])
        return smoother * self._apart

    def scores_of(self, seen: Seen) -> np.ndarray:
        """The scores of inputs outside the sample."""
        cosines = self.placed(seen) @ self.points.T
        signs = torch.stack([distance_to(cosines[:, ~self._in_pool]), _kernel(cosines) @ self._weights], 1)
        return _summed(torch.cat([seen.doubt, signs], 1), self._signs[~self._in_pool]).numpy()

    @property
    def contrasts(self) -> np.ndarray:
        """Each score less that of the nearest inputs of the reference. Where a class is only commoner, both rise."""
        return np.asarray(self.scores - self.scores[~self._in_pool.numpy()][self._like_it].mean(1))

    def reference_weights(self, answers: Tensor) -> np.ndarray:
        """For each input of the reference, how much commoner its kind is in the pool.

        Inputs are of a kind if they get the same `answers`. Where those have no columns, it is if they are neighbours.
        """
        here = self._in_pool.numpy()
        if answers.shape[1]:
            named = answers[:, answers.any(0)].float()
            differences = named.sum(1, keepdim=True) + named[~here].sum(1) - 2 * named @ named[~here].T
            alike = (-_PER_ANSWER * differences.double()).exp() + 1e-12
            return (alike[here].sum(0) / alike[~here].sum(0)).numpy()
        votes = [np.bincount(self._like_it[side].ravel(), minlength=(~here).sum()) for side in (here, ~here)]
        return np.asarray((votes[0] + 1e-3) / (votes[1] + 1))

    @cached_property
    def _draws(self) -> Clusters:
        """A cluster that spans both sides is one draw on each."""
        return Clusters(2 * self.clusters.dense + self._in_pool.numpy())

    def _shuffled_sides(self, worth: np.ndarray, seed: int) -> Tensor:
        """(rows, shuffles): each row's side, centred and weighted by its cluster's `worth`. The first is true."""
        draws = self._draws
        generator = np.random.default_rng(seed)
        sizes = draws.sums(np.ones(len(draws)))
        sides = draws.sums(self._in_pool.numpy()) / sizes
        shuffles = np.stack([sides, *(generator.permutation(sides) for _ in range(_SHUFFLES))], 1)
        weights = worth / sizes[draws.dense]
        return torch.from_numpy((shuffles - sides.mean())[draws.dense] * weights[:, None]).float()

    def _distances_to(self, is_reference: Tensor) -> Tensor:
        """(rows, shuffles): as `distance_to`, for other references."""
        distances = _distances(self._around.values)
        total = torch.zeros(is_reference.shape)
        lacking = torch.full(is_reference.shape, float(_NEAREST))
        for distance, neighbour in zip(distances.T, self._around.indices.T):
            counts = is_reference[neighbour] & (lacking > 0)
            total = total + counts * distance[:, None]
            lacking = lacking - counts.float()
        return (total + lacking * distances[:, -1:]) / _NEAREST

    def evidence(self, answers: Tensor, properties: Tensor, worth: np.ndarray, seed: int) -> dict[str, Tensor]:
        """Each kind of difference, for the true sides and then for shuffled ones. `answers` are 0 or 1 by class.

        `worth` is what each row's cluster counts for, up to 1.
        """
        sides = self._shuffled_sides(worth, seed)
        doubt = self._seen.doubt
        predicted = self._smoother @ sides
        predicted = _standard(predicted, predicted.flatten())
        far = self._distances_to(sides < 0)
        scores = _standard(doubt, doubt).sum(1, keepdim=True) / max(1, doubt.shape[1]) + _standard(far, far) + predicted
        low, high = properties.quantile(torch.tensor([_EXTREME, 1 - _EXTREME]), 0)
        extremes = torch.cat([properties < low, properties > high], 1).float()

        def excess(marks: Tensor) -> Tensor:
            centred = marks - marks.mean(0)
            return centred.T @ sides / (centred.square().sum(0)[:, None] + 1).sqrt()

        return {
            "region": (sides * (predicted - _TAIL).clamp(0, _TOP)).sum(0),
            "strange inputs": (sides * (_standard(scores, scores) - _TAIL).clamp(0, _TOP)).sum(0),
            "conditions": excess(extremes).amax(0),
            "class mix": excess(answers).square().sum(0),
        }
