"""A sample of the pool beside a sample of the reference: whether they differ, and in what."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from sorespot.core.neural.novelty import Novelty, Seen
from sorespot.core.stats.clusters import CHANCE, Clusters
from sorespot.core.stats.mixtures import shuffled_p_values, strange_share
from sorespot.core.stats.rates import Rate

ALARM = 0.03
"""The p-value at which drift is declared. It is below 5%, since repeated shots are never all found."""
_NEW_MIX_ALONE = 0.01  # the chance that contrasts may have of showing a strange part where there is none
_MOST_GROUPS = 6
_SMALLEST_GROUP = 12  # on average
_USUAL = 0.9
"""An input is put in a group only if it is stranger than this share of the reference."""


def _within_sizes(clusters: Clusters, others: Clusters) -> np.ndarray:
    """A mask that cuts each cluster down to the size of the one among the `others` with the same rank by size."""
    sizes = np.bincount(clusters.dense)
    ranks = (sizes.argsort(kind="stable").argsort() + 0.5) / len(sizes)
    most = np.quantile(np.bincount(others.dense), ranks, method="inverted_cdf")
    starts = sizes.cumsum() - sizes
    place_in_cluster = np.empty(len(clusters), int)
    place_in_cluster[clusters.dense.argsort(kind="stable")] = np.arange(len(clusters)) - np.repeat(starts, sizes)
    return np.asarray(place_in_cluster < most[clusters.dense])


@dataclass(frozen=True)
class Comparison:
    seen: Seen
    answers: Tensor
    """(rows, classes): 1 where the model names the class. Without the model's answers for both, it has no columns."""
    properties: Tensor
    in_pool: np.ndarray
    first_clusters: Clusters
    are_given: bool
    """Whether the user named those clusters. If not, they may be widened."""
    seed: int
    repeats: np.ndarray
    """A number for each row, which its copies and repeated shots share."""

    @cached_property
    def novelty(self) -> Novelty:
        return Novelty(self.seen, self.in_pool, self.first_clusters, self.are_given)

    @property
    def clusters(self) -> Clusters:
        return self.novelty.clusters

    def on_each_side(self, clusters: Clusters) -> tuple[int, int]:
        """How many of them the pool has, and the reference."""
        return clusters[self.in_pool].count, clusters[~self.in_pool].count

    @cached_property
    def _tested(self) -> np.ndarray:
        """The places of the rows that the test shuffles. That is fair only if both sides' clusters are alike."""
        shuffled = np.random.default_rng(self.seed).permutation(len(self.in_pool))
        scenes = np.column_stack([self.in_pool, self.clusters.dense, self.repeats])[shuffled]
        distinct = shuffled[np.sort(np.unique(scenes, axis=0, return_index=True)[1])]
        pool = distinct[self.in_pool[distinct]]
        reference = distinct[~self.in_pool[distinct]]
        of_pool = pool[_within_sizes(self.clusters[pool], self.clusters[reference])]
        of_reference = reference[_within_sizes(self.clusters[reference], self.clusters[pool])]
        return np.sort(np.concatenate([of_pool, of_reference]))

    def _worth(self) -> np.ndarray:
        """What each row's cluster counts for. Among bursts, a lone input may be a missed shot, and counts as one."""
        worth = np.empty(len(self.in_pool))
        for side in (self.in_pool, ~self.in_pool):
            numbers = self.clusters[side].dense
            sizes = np.bincount(numbers)[numbers]
            worth[side] = np.minimum(1, sizes / np.median(sizes))
        return worth

    @cached_property
    def p_values(self) -> tuple[float, dict[str, float]]:
        """The p-value of any difference, and that of each kind."""
        tested = self._tested
        novelty = self.novelty
        if len(tested) < len(self.in_pool):
            novelty = Novelty(self.seen[tested], self.in_pool[tested], self.clusters[tested], are_given=True)
        evidence = novelty.evidence(self.answers[tested], self.properties[tested], self._worth()[tested], self.seed)
        return shuffled_p_values({kind: values.numpy() for kind, values in evidence.items()})

    @property
    def drifted(self) -> bool:
        return self.p_values[0] <= ALARM

    @cached_property
    def share(self) -> Rate:
        """The part of the pool that is strange, beside a reference with the pool's own mix of classes."""
        in_pool = self.in_pool

        def share_by(scores: np.ndarray, weights: np.ndarray | None, chance: float = CHANCE) -> Rate:
            return strange_share(
                scores[in_pool], self.clusters[in_pool], scores[~in_pool], self.clusters[~in_pool], weights, chance
            )

        weights = self.novelty.reference_weights(self.answers)
        by_score = share_by(self.novelty.scores, weights)
        # No weights undo a new mix wholly. Contrasts are hardly moved by one, but show only part of what is strange.
        by_contrast = share_by(self.novelty.contrasts, weights, _NEW_MIX_ALONE)
        # Strange inputs can pass for more of a known class, so the high end does not allow for a new mix.
        high = max(by_score.high, share_by(self.novelty.scores, None).high)
        if self.drifted and by_score.low and by_contrast.low:
            return by_score._replace(high=high)
        return Rate(min(by_score.value, by_contrast.value), 0.0, high)

    @cached_property
    def least_strange(self) -> float:
        """The score from which an input is put in a group."""
        scores = self.novelty.scores
        in_pool = self.in_pool
        if not self.drifted or not self.share.low:
            return np.inf
        return float(max(np.quantile(scores[in_pool], 1 - self.share.value), np.quantile(scores[~in_pool], _USUAL)))

    @cached_property
    def group_centres(self) -> Tensor:
        """The centres of the groups of the sample's strange inputs, by Ward's method."""
        points = self.novelty.points[torch.from_numpy(self.in_pool & (self.novelty.scores >= self.least_strange))]
        if (count := min(_MOST_GROUPS, len(points) // _SMALLEST_GROUP)) < 2:
            return points.sum(0, keepdim=True)
        group = torch.from_numpy(fcluster(linkage(points.numpy(), "ward"), count, "maxclust"))
        return torch.nn.functional.normalize(torch.stack([points[group == g].mean(0) for g in group.unique()]), dim=1)

    def nearest_group(self, points: Tensor) -> np.ndarray:
        return (points @ self.group_centres.T).argmax(1).numpy()
