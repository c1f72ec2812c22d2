"""Choosing among candidates on one half of the sample, and testing the chosen on the other."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from sorespot.core.slices.candidates import Candidate
from sorespot.core.slices.named import by_pairs
from sorespot.core.stats.strata import Errors

FALSE_ALARMS = 0.04
"""The most that the chance of any slice may be, where errors depend on nothing but the stratum."""
MOST_SLICES = 10
FEWEST_INPUTS = 60  # with fewer, neither half could confirm a slice
_FEWEST_ERRORS = 6
_GUIDED_SHARE = 0.2
"""Of that chance, for the groups that are fitted to a half's errors."""
_SMALL_SHARE = 0.05  # a smaller candidate is worth less, since chance makes many
_ALIKE = 0.85  # the overlap at which two candidates count as one
_TRIES = 20  # candidates that are tested; more leave each less of the chance
_LEAST_Z = 1.5  # the excess of errors, in standard errors, that earns a test
FURTHER_Z = 3  # and that a further slice must have beyond the earlier ones
SAME = 0.6  # the overlap at which a candidate is not tested again
_BATCH = 256  # candidates scored at a time
_FRINGE = 0.3
"""A group that has over this share of its errors in earlier slices is only their fringe."""

Guide = Callable[[np.ndarray], Iterable[Candidate]]
"""Gives further candidates, from each row's excess of error. That is zero for the rows that are to confirm them."""
Confirmed = tuple[Candidate, int]
"""With the half, 0 or 1, that confirmed it."""


def can_confirm(wrong: np.ndarray) -> bool:
    return len(wrong) >= FEWEST_INPUTS and min(wrong.sum(), (~wrong).sum()) >= _FEWEST_ERRORS


def halves(errors: Errors, generator: np.random.Generator) -> np.ndarray:
    """0 or 1 for each row. Whole clusters are dealt out in turn, class by class."""
    clusters = errors.clusters.dense
    strata = errors.strata[np.unique(clusters, return_index=True)[1]]
    order = generator.permutation(len(strata))
    half = np.empty(len(strata), int)
    half[order[strata[order].argsort(kind="stable")]] = np.arange(len(strata)) % 2
    return half[clusters]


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
        if all(overlap(candidates[place].inside, candidates[other].inside) < SAME for other in chosen):
            chosen.append(place)
    promise = np.exp(np.minimum(z[chosen], 5) * 1.5)
    return [(_plainest(candidates[place], candidates), share) for place, share in zip(chosen, promise / promise.sum())]


def confirmed(
    candidates: Sequence[Candidate],
    errors: Errors,
    half: np.ndarray,
    alike: np.ndarray,
    guide: Guide | None = None,
    chance: float = FALSE_ALARMS,
) -> list[Confirmed]:
    """Most important first. Each half takes its turn at finding. `chance` is that of a false alarm.

    A slice must also stand with `alike` as the strata: the classes that the rows look like. Else it might be no more
    than a place where wrong labels show.
    """
    by_look = replace(errors, strata=alike)

    def passing(tries: list[tuple[Candidate, float]], side: int, share: float) -> list[Confirmed]:
        is_fresh = half == side
        views = errors[is_fresh], by_look[is_fresh]
        most = share * chance / 2
        return [(one, side) for one, own in tries if all(v.p_value(one.inside[is_fresh]) <= own * most for v in views)]

    plain: list[Confirmed] = []
    guided: list[Confirmed] = []
    for side in (0, 1):
        plain += passing(_tries(candidates, by_look, half != side), side, 1 - _GUIDED_SHARE)
        excess = np.zeros(len(half))
        excess[half != side] = by_look[half != side].excess
        # All of these look promising on the half that they were fitted to, so each gets the same share.
        fitted = list(guide(excess)) if guide else []
        guided += passing([(one, 1 / len(fitted)) for one in fitted], side, _GUIDED_SHARE)
    return _with_guided(_distinct(plain, by_look), guided, by_look, half)[:MOST_SLICES]


def given(errors: Errors, group: np.ndarray) -> Errors:
    """With each stratum split by the group, so that what it explains counts for no other."""
    return replace(errors, strata=np.unique(2 * errors.strata + group, return_inverse=True)[1])


def _distinct(passed: list[Confirmed], errors: Errors) -> list[Confirmed]:
    """The strongest first. A further one must hold errors that those before it do not explain."""
    kept: list[Confirmed] = []
    explained = np.zeros(len(errors.wrong), bool)
    while passed and len(kept) < MOST_SLICES:
        left = [one for one, _ in passed]
        z = _evidence(left, errors, np.ones(len(errors.wrong), bool))
        if kept and not (z >= FURTHER_Z).any():
            break
        kept.append(passed[np.where(not kept or z >= FURTHER_Z, z * _worths(left), -np.inf).argmax()])
        best = kept[-1][0].inside
        explained |= best & errors.wrong
        passed = [
            (one, side)
            for one, side in passed
            if overlap(one.inside, best) < SAME
            and (one.source == "metadata" or explained[one.inside].sum() <= _FRINGE * errors.wrong[one.inside].sum())
        ]
        errors = given(errors, best)
    return kept


def _with_guided(kept: list[Confirmed], guided: list[Confirmed], errors: Errors, half: np.ndarray) -> list[Confirmed]:
    """The best guided group takes the place of its pieces.

    It gathers hard inputs of any kind, so it gives way to a slice that has most of its excess errors.
    """
    if not guided:
        return kept
    # A larger one gains a little from any hard input, and must gain more than that.
    strengths = [_evidence([one], errors, half == side)[0] * one.inside.mean() ** -0.15 for one, side in guided]
    whole = (best := guided[int(np.argmax(strengths))])[0].inside
    excess = errors.excess * whole
    if any(excess[one.inside].sum() > SAME * excess.sum() and one.inside.sum() < 2 * whole.sum() for one, _ in kept):
        return kept
    others = [(one, side) for one, side in kept if one.source != "neurons" or whole[one.inside].mean() < SAME]
    rest = errors
    for one, _ in others:
        rest = given(rest, one.inside)
    further = _evidence([best[0]], rest, half == best[1])[0]
    if others and len(others) == len(kept) and further < FURTHER_Z:
        return kept
    stronger = int((_evidence([one for one, _ in others], errors, half == best[1]) > further).sum())
    return [*others[:stronger], best, *others[stronger:]]
