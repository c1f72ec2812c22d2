"""The search for a mild change under which a detector loses an object that it had found."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from PIL import Image

from sorespot.core.card import Span
from sorespot.core.medium.changes import DICE, Change
from sorespot.core.search.spaces import REACHES
from sorespot.tasks.detection.boxes import OBJECT, Boxes, overlaps
from sorespot.tasks.detection.changes import Amounts, Seed

_LEAST_FALL = 0.1
"""Of an object's score. One that only flickers about the threshold is no finding."""
# The gap between these two keeps a box that only flickers about the least overlap from being a finding.
_FOUND_IOU = 0.5
_LOST_IOU = 0.4
_LEAST_INSIDE = 0.95  # of an object that must stay in the picture
_MOST_CHANGES = 3
_MILD_EFFORT = 0.4  # the steps within each milder part of the ranges, as a share of those within all
_DIGITS = 6  # of a strength, so that a quarter of a range is a quarter exactly

Ends = dict[str, tuple[float, ...]]
"""Some changes, each at an end of its range."""


def best_scores(truth: Boxes, found: Boxes, iou: float) -> np.ndarray:
    """For each labelled box of one photo: the highest score of a box of its class on it, or 0."""
    is_on = (overlaps(truth.xywh[:, None], found.xywh[None]) >= iou) & (truth.label[:, None] == found.label)
    return np.asarray(np.where(is_on, found.score, 0).max(1, initial=0))


@dataclass(frozen=True)
class _Range:
    change: Change
    span: Span

    @property
    def ends(self) -> list[float]:
        """The farthest amount in each direction that it allows."""
        low, high = (-self.span[1], self.span[1]) if self.change.signed else self.span
        neutral = self.change.neutral
        return [end for end in (min(low, neutral), max(high, neutral)) if end != neutral]

    def drawn_end(self, generator: np.random.Generator) -> tuple[float, ...]:
        return tuple(generator.choice(self.ends, self.change.axes).tolist())

    def towards(self, amount: Sequence[float], share: float) -> tuple[float, ...]:
        return tuple((1 - share) * self.change.neutral + share * value for value in amount)

    def allows(self, amount: Sequence[float]) -> bool:
        return all(self.span[0] <= abs(value) <= self.span[1] for value in amount)

    def is_open_at(self, reach: float) -> bool:
        return any(self.allows(self.towards([end], reach)) for end in self.ends)

    def strength(self, amount: Sequence[float]) -> float:
        neutral = self.change.neutral
        return round(max((value - neutral) / (end - neutral) for value in amount for end in self.ends), _DIGITS)


@dataclass(frozen=True)
class Attempt:
    amounts: Amounts
    picture: Image.Image
    truth: Boxes
    """All of the seed's labels, moved and clipped."""
    found: Boxes
    scores: np.ndarray
    margins: np.ndarray
    """For each label: below zero where it is lost, and infinite where it cannot be a test."""

    @property
    def lost(self) -> np.ndarray:
        return np.asarray(self.margins < 0)


@dataclass
class Search:
    seed: Seed
    detect: Callable[[Image.Image], Boxes]
    threshold: float
    spans: Mapping[str, Span]
    generator: np.random.Generator
    evaluations: int = 0

    def __post_init__(self) -> None:
        self.ranges = {name: _Range(self.seed.medium.changes[name], span) for name, span in self.spans.items()}
        self._draws = self.generator.random(DICE)
        self.picture = self.seed.changed({}, self._draws)[0]
        self.found = self.detect(self.picture)
        self.before = best_scores(self.seed.truth, self.found, _FOUND_IOU)
        self.targets = (self.before >= self.threshold) & (self.seed.truth.kind == OBJECT)

    def _tried(self, amounts: Amounts) -> Attempt:
        """Detect on the changed photo. An object is lost where its score falls below the threshold, and clearly so."""
        self.evaluations += 1
        picture, moved = self.seed.changed(amounts, self._draws)
        truth = moved.clipped(picture.size)
        found = self.detect(picture)
        scores = best_scores(truth, found, _LOST_IOU)
        was_inside = self.seed.truth.clipped(picture.size).area / self.seed.truth.area
        is_fair = self.targets & (truth.area >= _LEAST_INSIDE * was_inside * moved.area)
        lost_below = np.minimum(self.threshold, np.maximum(self.before - _LEAST_FALL, self.before / 2))
        return Attempt(amounts, picture, truth, found, scores, np.where(is_fair, scores - lost_below, np.inf))

    def _amounts(self, ends: Ends, reach: float) -> Amounts:
        """The changes that go that share of the way to those ends. Any that the card rules out there is left out."""
        amounts = {name: self.ranges[name].towards(end, reach) for name, end in ends.items()}
        return {name: amount for name, amount in amounts.items() if self.ranges[name].allows(amount)}

    def _varied(self, ends: Ends, names: Sequence[str]) -> Ends:
        """The changes with one drawn afresh in place of another, and as many others as there is room for."""
        kept = dict(ends)
        if len(kept) >= min(_MOST_CHANGES, len(names)):
            del kept[str(self.generator.choice(list(kept)))]
        free = self.generator.permutation([name for name in names if name not in kept]).tolist()
        return kept | {name: self.ranges[name].drawn_end(self.generator) for name in free[: _MOST_CHANGES - len(kept)]}

    def _milder(self, attempt: Attempt) -> Attempt:
        """The attempt with each change dropped, or else halved, as long as an object is still lost."""
        for name, amount in dict(attempt.amounts).items():
            others = {key: own for key, own in attempt.amounts.items() if key != name}
            halved = self.ranges[name].towards(amount, 0.5)
            trials = [others] if others else []
            if self.ranges[name].allows(halved):
                trials.append({**attempt.amounts, name: halved})
            attempt = next((milder for milder in map(self._tried, trials) if milder.lost.any()), attempt)
        return attempt

    def _within(self, reach: float, steps: int, ends: Ends) -> tuple[Attempt | None, Ends]:
        """A loss within that part of the ranges, if it finds one; and the changes that came nearest, from `ends` on."""
        names = [name for name, own in self.ranges.items() if own.is_open_at(reach)]
        margin = np.inf
        tried: list[Amounts] = []
        for step in range(steps if names else 0):
            trial = ends if ends and not step else self._varied(ends, names)
            if not (amounts := self._amounts(trial, reach)) or amounts in tried:
                continue
            tried.append(amounts)
            attempt = self._tried(amounts)
            if attempt.lost.any():
                return attempt, trial
            if attempt.margins.min() < margin:
                ends = trial
                margin = attempt.margins.min()
        return None, ends

    def run(self, steps: int) -> Attempt | None:
        """A loss in the mildest part of the ranges where one is found. Each part starts where the last left off."""
        if not self.targets.any():
            return None
        ends: Ends = {}
        for reach in REACHES:
            attempt, ends = self._within(reach, steps if reach == 1 else ceil(_MILD_EFFORT * steps), ends)
            if attempt:
                return self._milder(attempt)
        return None

    def strength(self, attempt: Attempt) -> float:
        return max(self.ranges[name].strength(amount) for name, amount in attempt.amounts.items())
