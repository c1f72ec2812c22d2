"""Typical members of a slice, each beside an input that is like it but for what the slice shares."""

import numpy as np

from sorespot.core.data.sampling import ranks_within
from sorespot.core.stats.strata import Errors

_PAIRS = 8


def _typical(trait: np.ndarray, inside: np.ndarray, errors: Errors) -> np.ndarray:
    """The half of the members that show the trait most, one of a cluster. Errors lead, and the classes take turns."""
    members = np.flatnonzero(inside)
    members = members[np.argsort(-trait[members], kind="stable")][: max(_PAIRS, len(members) // 2)]
    members = members[np.argsort(~errors.wrong[members], kind="stable")]
    members = members[ranks_within(errors.clusters.dense[members]) == 0]
    return members[np.lexsort((ranks_within(errors.strata[members]), ~errors.wrong[members]))]


def contrasts(points: np.ndarray, inside: np.ndarray, errors: Errors) -> np.ndarray:
    """(pairs, 2) of places: a member, and the nearest row of its stratum that lacks the trait and has no error.

    The trait is the way in which the members' `points` differ from the others'.
    """
    trait = points @ (points[inside].mean(0) - points[~inside].mean(0))
    is_free = ~inside
    is_plain = trait <= np.median(trait[~inside])
    pairs: list[tuple[int, int]] = []
    for member in _typical(trait, inside, errors).tolist():
        others = np.flatnonzero(is_free & (errors.strata == errors.strata[member]))
        if not len(others):
            continue
        distances = np.linalg.norm(points[others] - points[member], axis=1)
        other = others[np.lexsort((distances, errors.wrong[others], ~is_plain[others]))[0]]
        is_free[other] = False
        pairs.append((member, other))
        if len(pairs) == _PAIRS:
            break
    return np.array(pairs, int).reshape(-1, 2)
