"""Ranking a pool in parts, where its rows times its classes would not fit in memory.

Parts are runs of rows, since repeated shots mostly lie side by side. Each part also has the reference, and the answers.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.label_arrays import Label
from sorespot.features.select.belief import Belief
from sorespot.features.select.ranking import Ranking

MOST_SCORES = 2**24
"""Rows times classes, of one part. The ranker holds about a dozen such tables."""
_FEWEST_ROWS = 4000
_COLUMNS = ("rows", "predicted", "confidence", "score", "suspected", "group")


def part_count(rows: int, classes: int) -> int:
    return -(-rows // max(_FEWEST_ROWS, MOST_SCORES // classes))


def in_parts(rank: Callable[[np.ndarray], Ranking], size: int, parts: int, answers: Mapping[int, Label]) -> Ranking:
    """`rank` takes some rows of the pool, in order."""
    notices.skip(
        "neighbours", f"to save memory, the pool was ranked in {parts} parts, and they were sought within each"
    )
    each = []
    for number, own in enumerate(np.array_split(np.arange(size), parts)):
        found = rank(np.union1d(own, np.array(list(answers), int))).given(answers)
        each.append(_part(found, np.isin(found.rows, own), number * size))
        del found  # it holds the part's tables
    columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in each]) for name in _COLUMNS}
    columns["group"] = np.unique(columns["group"], return_inverse=True)[1]
    uses = [part.advice for part in each if part.advice]
    return replace(
        each[0],
        **columns,
        advice=replace(uses[0], rows=np.unique(np.concatenate([use.rows for use in uses]))) if uses else None,
        belief=Belief.joined([part.belief for part in each if part.belief]),
        revise=lambda given: in_parts(rank, size, parts, given),
    )


def _part(ranking: Ranking, is_own: np.ndarray, first_group: int) -> Ranking:
    assert ranking.belief
    columns = {name: getattr(ranking, name)[is_own] for name in _COLUMNS}
    columns["group"] += first_group
    return replace(ranking, **columns, belief=ranking.belief[is_own], revise=None)
