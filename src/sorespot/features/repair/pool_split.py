"""Which part of a pool is held out to prove a repair: a random sample of its clusters, whatever was picked."""

from dataclasses import dataclass

import numpy as np

from sorespot.core import randomness
from sorespot.core.data import Source
from sorespot.core.stats.clusters import Clusters

_WANTED_ERRORS = 45
"""Of the model, among the held-out inputs. About as many answers change, and labels for those show a gain."""
_LEAST_SHARE = 0.15
_MOST_SHARE = 1 / 3
_SHARE_OF_A_SAMPLE = 0.4  # where the answers are a random sample, and so can judge by themselves
_MOST_HELD = 5000


def held_count(size: int, error_rate: float, answers_are_a_sample: bool) -> int:
    if answers_are_a_sample:
        return min(_MOST_HELD, round(_SHARE_OF_A_SAMPLE * size))
    wanted = np.clip(_WANTED_ERRORS / max(error_rate, 1e-6), _LEAST_SHARE * size, _MOST_SHARE * size)
    return min(_MOST_HELD, max(1, round(float(wanted))))


@dataclass(frozen=True)
class PoolSplit:
    held: np.ndarray
    trainable: np.ndarray
    """In a random order of their clusters."""

    @classmethod
    def of(cls, pool: Source, clusters: Clusters, count: int, audited: list[int], seed: int) -> "PoolSplit":
        """An audit's clusters are not trained on either, so that it can judge too."""
        cluster = clusters.dense
        first_rows = np.unique(cluster, return_index=True)[1]
        order = np.argsort(randomness.salted(pool.keys(first_rows, seed), "held out"), kind="stable")
        sizes = np.bincount(cluster)
        fitting = order[sizes[order] <= count]
        is_held = np.isin(cluster, fitting[sizes[fitting].cumsum() <= count])
        trainable = np.flatnonzero(~is_held & ~np.isin(cluster, cluster[audited]))
        turn = np.argsort(order)[cluster[trainable]]
        return cls(np.flatnonzero(is_held), trainable[np.argsort(turn, kind="stable")])
