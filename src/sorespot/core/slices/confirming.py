"""Choosing among candidates on one half of the sample, and testing the chosen on the other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sorespot.core.slices.candidates import Candidate
from sorespot.core.slices.evidence import Errors
from sorespot.core.slices.named import by_pairs

FALSE_ALARMS = 0.04
"""The most that the chance of any slice may be, where errors depend on nothing but the stratum."""
MOST_SLICES = 10
_SMALL_SHARE, _ALIKE = 0.05, 0.85
_TRIES, _LEAST_Z, _FURTHER_Z, _SAME, _BATCH = 20, 1.5, 3, 0.6, 256


def overlap(one: np.ndarray, other: np.ndarray) -> float:
    return int(np.count_nonzero(one & other)) / max(1, int(np.count_nonzero(one | other)))


def _evidence(candidates: Sequence[Candidate], errors: Errors, among: np.ndarray) -> np.ndarray:
    """Each one's z-score on those rows, in batches, since a wide table gives thousands."""
    seen = errors[among]
    batches = (candidates[start : start + _BATCH] for start in range(0, len(candidates), _BATCH))
    return np.concatenate([[], *(seen.z_scores(np.stack([one.inside[among] for one in b], 1)) for b in batches)])


def _worths(candidates: Sequence[Candidate]) -> np.ndarray:
    """A small group counts a little less, or the worst corner of a slice would stand for all of it."""
    return np.array([one.worth * min(one.inside.mean() / _SMALL_SHARE, 1) ** 0.15 for one in candidates])


def _plainest(one: Candidate, candidates: Sequence[Candidate]) -> Candidate:
    """A group with a plain name stands in for one of neurons that has nearly the same members."""
    if one.source != "neurons":
        return one
    named = (other for other in candidates if other.source != "neurons")
    nearest = max(named, key=lambda other: overlap(one.inside, other.inside) + 0.1 * other.worth, default=one)
    is_alike = overlap(one.inside, nearest.inside) >= _ALIKE
    return replace(nearest, worth=max(one.worth, nearest.worth)) if is_alike else one


def _tries(candidates: Sequence[Candidate], errors: Errors, finding: np.ndarray) -> list[tuple[Candidate, float]]:
    """The most promising groups that differ from each other, each with its share of the chance of a false alarm."""
    z = _evidence(candidates, errors, finding)
    pairs = list(by_pairs(candidates, z))
    candidates = [*candidates, *pairs]
    z = np.concatenate([z, _evidence(pairs, errors, finding)]) * _worths(candidates)
    chosen: list[int] = []
    for place in np.argsort(-z, kind="stable").tolist():
        if z[place] < _LEAST_Z or len(chosen) == _TRIES:
            break
        if all(overlap(candidates[place].inside, candidates[other].inside) < _SAME for other in chosen):
            chosen.append(place)
    promise = np.exp(np.minimum(z[chosen], 5) * 1.5)
    return [(_plainest(candidates[place], candidates), share) for place, share in zip(chosen, promise / promise.sum())]


def confirmed(candidates: Sequence[Candidate], errors: Errors, half: np.ndarray) -> list[tuple[Candidate, int]]:
    """Most important first, each with the half that confirmed it. Each half, 0 or 1, takes its turn at finding."""
    passed = []
    for side in (0, 1):
        fresh = errors[half == side]
        for one, share in _tries(candidates, errors, half != side):
            if fresh.p_value(one.inside[half == side]) <= share * FALSE_ALARMS / 2:
                passed.append((one, side))
    return _distinct(passed, errors)


def _distinct(passed: list[tuple[Candidate, int]], errors: Errors) -> list[tuple[Candidate, int]]:
    """The strongest first. A further one must hold errors that those before it do not explain."""
    kept: list[tuple[Candidate, int]] = []
    while passed and len(kept) < MOST_SLICES:
        left = [one for one, _ in passed]
        z = _evidence(left, errors, np.ones(len(errors.wrong), bool))
        if kept and not (z >= _FURTHER_Z).any():
            break
        kept.append(passed[np.where(not kept or z >= _FURTHER_Z, z * _worths(left), -np.inf).argmax()])
        best = kept[-1][0].inside
        passed = [(one, side) for one, side in passed if overlap(one.inside, best) < _SAME]
        errors = Errors(errors.wrong, np.unique(2 * errors.strata + best, return_inverse=True)[1])
    return kept
