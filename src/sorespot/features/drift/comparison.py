"""A sample of the pool beside a sample of the reference: whether they differ, and in what."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from sorespot.core.neural.novelty import Novelty, Seen
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.mixtures import shuffled_p_values, strange_share
from sorespot.core.stats.rates import Rate

ALARM = 0.03
"""The p-value at which drift is declared. It is below 5%, since repeated shots are never all found."""
_MOST_GROUPS = 6
_SMALLEST_GROUP = 12  # on average
_USUAL = 0.9
"""An input is put in a group only if it is stranger than this share of the reference."""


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

    @cached_property
    def novelty(self) -> Novelty:
        return Novelty(self.seen, self.in_pool, self.first_clusters, self.are_given)

    @property
    def clusters(self) -> Clusters:
        return self.novelty.clusters

    @property
    def fewest_clusters(self) -> int:
        return min(self.clusters[self.in_pool].count, self.clusters[~self.in_pool].count)

    @cached_property
    def p_values(self) -> tuple[float, dict[str, float]]:
        """Of any difference, and of each kind."""
        evidence = self.novelty.evidence(self.answers, self.properties, self.seed)
        return shuffled_p_values({kind: values.numpy() for kind, values in evidence.items()})

    @property
    def drifted(self) -> bool:
        return self.p_values[0] <= ALARM

    @cached_property
    def share(self) -> Rate:
        scores, here = self.novelty.scores, self.in_pool
        share = strange_share(scores[here], self.clusters[here], scores[~here], self.clusters[~here])
        return share if self.drifted else share._replace(low=0.0)

    @cached_property
    def least_strange(self) -> float:
        """The score from which an input is put in a group."""
        scores, here = self.novelty.scores, self.in_pool
        if not self.drifted or not self.share.low:
            return np.inf
        return float(max(np.quantile(scores[here], 1 - self.share.value), np.quantile(scores[~here], _USUAL)))

    @cached_property
    def group_centres(self) -> Tensor:
        """Of the sample's strange inputs, by Ward's method."""
        points = self.novelty.points[torch.from_numpy(self.in_pool & (self.novelty.scores >= self.least_strange))]
        if (count := min(_MOST_GROUPS, len(points) // _SMALLEST_GROUP)) < 2:
            return points.sum(0, keepdim=True)
        group = torch.from_numpy(fcluster(linkage(points.numpy(), "ward"), count, "maxclust"))
        return torch.nn.functional.normalize(torch.stack([points[group == g].mean(0) for g in group.unique()]), dim=1)
