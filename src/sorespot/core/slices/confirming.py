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
_SIZE_EXPONENT = 0.15  # how gently a group's size bears on the choice between groups
_WORTH_TIEBREAK = 0.1  # among named groups that overlap about equally, the one of more worth stands in
_PROMISE_PER_Z = 1.5  # a try's share of the chance grows by this exponent with its z-score
_MOST_PROMISING_Z = 5  # but no further, or one strong try would leave the others nothing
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
    """The factor on each one's evidence. A small group counts less, or a slice's worst corner would stand for it."""
    sizes = [min(one.inside.mean() / _SMALL_SHARE, 1) for one in candidates]
    return np.array([one.worth * size**_SIZE_EXPONENT for one, size in zip(candidates, sizes)])


def _plainest(one: Candidate, candidates: Sequence[Candidate]) -> Candidate:
    """The candidate, or for a group of neurons, one with a plain name that has nearly the same members."""
    if one.source != "neurons":
        return one
    named = (other for other in candidates if other.source != "neurons")
    nearest = max(
        named, key=lambda other: overlap(one.inside, other.inside) + _WORTH_TIEBREAK * other.worth, default=one
    )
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
    promise = np.exp(np.minimum(z[chosen], _MOST_PROMISING_Z) * _PROMISE_PER_Z)
    return [(_plainest(candidates[place], candidates), share) for place, share in zip(chosen, promise / promise.sum())]


def confirmed(
    candidates: Sequence[Candidate],
    errors: Errors,
    half: np.ndarray,
    alike: np.ndarray,
    guide: Guide | None = None,
    chance: float = FALSE_ALARMS,
) -> list[Confirmed]:
    """The candidates that one half suggests and the other confirms, most important first.

    Each half takes its turn at finding. `chance` is that of a false alarm. A slice must also stand with `alike` as the
    strata: the classes that the rows look like. Else it might be no more than a place where wrong labels show.
    """
    by_appearance = replace(errors, strata=alike)

    def passing(tries: list[tuple[Candidate, float]], side: int, share: float) -> list[Confirmed]:
        is_fresh = half == side
        views = errors[is_fresh], by_appearance[is_fresh]
        most = share * chance / 2
        return [(one, side) for one, own in tries if all(v.p_value(one.inside[is_fresh]) <= own * most for v in views)]

    plain: list[Confirmed] = []
    guided: list[Confirmed] = []
    for side in (0, 1):
        plain += passing(_tries(candidates, by_appearance, half != side), side, 1 - _GUIDED_SHARE)
        excess = np.zeros(len(half))
        excess[half != side] = by_appearance[half != side].excess
        # All of these look promising on the half that they were fitted to, so each gets the same share.
        fitted = list(guide(excess)) if guide else []
        guided += passing([(one, 1 / len(fitted)) for one in fitted], side, _GUIDED_SHARE)
    return _with_guided(_distinct(plain, by_appearance), guided, by_appearance, half)[:MOST_SLICES]


def given(errors: Errors, group: np.ndarray) -> Errors:
    """The errors with each stratum split by the group, so that what the group explains counts for no other."""
    return replace(errors, strata=np.unique(2 * errors.strata + group, return_inverse=True)[1])


def _is_fringe(candidate: Candidate, explained: np.ndarray, errors: Errors) -> bool:
    """Whether too many of its errors lie in earlier slices. A group from the user's metadata is never a fringe."""
    if candidate.source == "metadata":
        return False
    return bool(explained[candidate.inside].sum() > _FRINGE * errors.wrong[candidate.inside].sum())


def _distinct(passed: list[Confirmed], errors: Errors) -> list[Confirmed]:
    """The slices that each hold errors which those before them do not explain, the strongest first."""
    kept: list[Confirmed] = []
    explained = np.zeros(len(errors.wrong), bool)
    while passed and len(kept) < MOST_SLICES:
        left = [one for one, _ in passed]
        z = _evidence(left, errors, np.ones(len(errors.wrong), bool))
        if kept and not (z >= FURTHER_Z).any():
            break
        strengths = z * _worths(left)
        if kept:
            strengths = np.where(z >= FURTHER_Z, strengths, -np.inf)
        kept.append(passed[strengths.argmax()])
        best = kept[-1][0].inside
        explained |= best & errors.wrong
        passed = [
            (one, side)
            for one, side in passed
            if overlap(one.inside, best) < SAME and not _is_fringe(one, explained, errors)
        ]
        errors = given(errors, best)
    return kept


def _strongest_guided(guided: list[Confirmed], errors: Errors, half: np.ndarray) -> Confirmed:
    """The one with the most evidence for its size, since a larger one gains a little from any hard input."""
    strengths = [
        _evidence([one], errors, half == side)[0] * one.inside.mean() ** -_SIZE_EXPONENT for one, side in guided
    ]
    return guided[int(np.argmax(strengths))]


def _accounts_for(candidate: Candidate, group: np.ndarray, errors: Errors) -> bool:
    """Whether the candidate holds most of the group's excess errors, and is not twice its size."""
    excess = np.where(group, errors.excess, 0)
    return bool(excess[candidate.inside].sum() > SAME * excess.sum() and candidate.inside.sum() < 2 * group.sum())


def _with_guided(kept: list[Confirmed], guided: list[Confirmed], errors: Errors, half: np.ndarray) -> list[Confirmed]:
    """The slices, with the best guided group in the place of its pieces.

    It gathers hard inputs of any kind, so it gives way to a slice that has most of its excess errors.
    """
    if not guided:
        return kept
    best, best_side = _strongest_guided(guided, errors, half)
    if any(_accounts_for(one, best.inside, errors) for one, _ in kept):
        return kept
    others = [(one, side) for one, side in kept if one.source != "neurons" or best.inside[one.inside].mean() < SAME]
    unexplained = errors
    for one, _ in others:
        unexplained = given(unexplained, one.inside)
    confirming = half == best_side
    further_z = _evidence([best], unexplained, confirming)[0]
    replaces_none = len(others) == len(kept)
    if others and replaces_none and further_z < FURTHER_Z:
        return kept
    stronger = int((_evidence([one for one, _ in others], errors, confirming) > further_z).sum())
    return [*others[:stronger], (best, best_side), *others[stronger:]]
