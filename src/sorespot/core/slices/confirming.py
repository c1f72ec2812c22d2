"""Choosing among candidates on one half of the sample, and testing the chosen on the other."""

from collections.abc import Sequence

import numpy as np

from sorespot.core.slices.candidates import Candidate
from sorespot.core.slices.evidence import Errors

FALSE_ALARMS = 0.04
"""The most that the chance of any slice may be, where errors depend on nothing but the stratum."""
MOST_SLICES = 10
_TRIES, _LEAST_Z, _SAME = 10, 1.5, 0.6
_PLAINNESS = {"metadata": 1.15, "property": 1.05, "neurons": 1.0}
"""A plain name is worth a little evidence."""


def overlap(one: np.ndarray, other: np.ndarray) -> float:
    return int(np.count_nonzero(one & other)) / max(1, int(np.count_nonzero(one | other)))


def _tries(groups: np.ndarray, errors: Errors, worth: np.ndarray) -> dict[int, float]:
    """The most promising groups that differ from each other, each with its share of the chance of a false alarm."""
    z = errors.z_scores(groups) * worth
    chosen: list[int] = []
    for place in np.argsort(-z, kind="stable").tolist():
        if z[place] < _LEAST_Z or len(chosen) == _TRIES:
            break
        if all(overlap(groups[:, place], groups[:, other]) < _SAME for other in chosen):
            chosen.append(place)
    promise = np.exp(np.minimum(z[chosen], 5) * 1.5)
    return dict(zip(chosen, promise / promise.sum()))


def confirmed(candidates: Sequence[Candidate], errors: Errors, half: np.ndarray) -> list[tuple[Candidate, int]]:
    """Most important first, each with the half that confirmed it. Each half, 0 or 1, takes its turn at finding."""
    groups = np.stack([candidate.inside for candidate in candidates]).T
    worth = np.array([_PLAINNESS[candidate.source] for candidate in candidates])
    passed: dict[int, int] = {}
    for side in (0, 1):
        finding, fresh = half != side, errors[half == side]
        for place, share in _tries(groups[finding], errors[finding], worth).items():
            if fresh.p_value(groups[~finding, place]) <= share * FALSE_ALARMS / 2:
                passed.setdefault(place, side)
    return [(candidates[place], passed[place]) for place in _distinct(groups, list(passed), errors, worth)]


def _distinct(groups: np.ndarray, places: list[int], errors: Errors, worth: np.ndarray) -> list[int]:
    """The strongest first. A further one must hold errors that those before it do not explain."""
    kept: list[int] = []
    while places and len(kept) < MOST_SLICES:
        z = errors.z_scores(groups[:, places])
        if kept and z.max() < 3:
            break
        kept.append(best := places[int((z * worth[places]).argmax())])
        places = [place for place in places if overlap(groups[:, place], groups[:, best]) < _SAME]
        errors = Errors(errors.wrong, np.unique(2 * errors.strata + groups[:, best], return_inverse=True)[1])
    return kept
