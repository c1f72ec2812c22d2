"""The clusters of a pool."""

import numpy as np

from sorespot.core.data import Source
from sorespot.core.data.label_arrays import UNLABELLED
from sorespot.core.matching import clusters_among
from sorespot.core.passes import Runner
from sorespot.core.stats.clusters import Clusters
from sorespot.features.select.ranking import Ranking


def pool_clusters(runner: Runner, pool: Source, ranking: Ranking, column: str | None, is_needed: bool) -> Clusters:
    """For every row. Unless an interval needs them they cost no further pass, and may be the ranker's own copies."""
    is_free = ranking.group is not None and runner.table(pool).keeps_profiles(runner.subject, pool)
    rows = np.arange(len(pool))
    unknown = np.full(len(pool), UNLABELLED)
    if (given := pool.given_clusters(rows, column, unknown)) is not None:
        return given
    if is_needed or is_free:
        return clusters_among(runner, pool, rows, None, unknown)
    numbers = -1 - np.arange(len(pool))
    if ranking.group is not None:
        numbers[ranking.rows] = ranking.group
    return Clusters(numbers)
