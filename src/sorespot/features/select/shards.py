"""Ranking a pool in parts, where its rows times its classes would not fit in memory.

Parts are runs of rows, since repeated shots mostly lie side by side. Each part also has the reference, and the answers.
"""

from collections.abc import Callable, Mapping

import numpy as np

from sorespot.core import notices
from sorespot.core.data.label_arrays import Label
from sorespot.features.select.ranking import Ranking

MOST_SCORES = 2**24
"""Rows times classes, of one part. The ranker holds about a dozen such tables."""
_FEWEST_ROWS = 4000


def part_count(rows: int, classes: int) -> int:
    return -(-rows // max(_FEWEST_ROWS, MOST_SCORES // classes))


def in_parts(rank: Callable[[np.ndarray], Ranking], size: int, parts: int, answers: Mapping[int, Label]) -> Ranking:
    """`rank` takes some rows of the pool, in order."""
    notices.skip(
        "neighbours", f"to save memory, the pool was ranked in {parts} parts, and they were sought within each"
    )
    columns, weights = list[list[np.ndarray]](), None
    for own in np.array_split(np.arange(size), parts):
        found = rank(np.union1d(own, np.array(list(answers), int))).given(answers)
        assert found.group is not None
        each = (
            found.rows,
            found.predicted,
            found.confidence,
            found.score,
            found.suspected,
            found.group + len(columns) * size,
        )
        columns.append([values[np.isin(found.rows, own)] for values in each])
        weights = weights or found.weights
        del found  # it holds the part's tables
    rows, predicted, confidence, score, suspected, group = map(np.concatenate, zip(*columns))
    group = np.unique(group, return_inverse=True)[1]
    return Ranking(
        rows, predicted, confidence, score, suspected, group, lambda given: in_parts(rank, size, parts, given), weights
    )
