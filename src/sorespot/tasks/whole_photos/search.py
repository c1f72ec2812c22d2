"""The search for a mild natural change under which a model loses something that it had found in a photo."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Generic, TypeVar

import numpy as np
from PIL import Image

from sorespot.core.card import Span
from sorespot.core.medium.changes import DICE, Change
from sorespot.core.search.spaces import REACHES
from sorespot.tasks.whole_photos.changes import Amounts, SeedPhoto

_MOST_CHANGES = 3
_MILD_EFFORT = 0.4  # the steps within each milder part of the ranges, as a share of those within all
_DIGITS = 6  # of a strength, so that a quarter of a range is a quarter exactly

Ends = dict[str, tuple[float, ...]]
"""Some changes, each at an end of its range."""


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
class Outcome:
    amounts: Amounts
    picture: Image.Image
    margins: np.ndarray
    """For each thing that is labelled: below zero where it is lost, and infinite where it cannot be a test."""

    @property
    def lost(self) -> np.ndarray:
        return np.asarray(self.margins < 0)


A = TypeVar("A", bound=Outcome)


class NaturalSearch(ABC, Generic[A]):
    targets: np.ndarray
    """Which of the labelled things the model finds in the unchanged photo."""

    def __init__(self, seed: SeedPhoto, spans: Mapping[str, Span], generator: np.random.Generator) -> None:
        self.generator = generator
        self.ranges = {name: _Range(seed.medium.changes[name], span) for name, span in spans.items()}
        self.evaluations = 0
        self._draws = generator.random(DICE)
        self.picture = seed.picture_under({}, self._draws)

    @abstractmethod
    def _outcome(self, amounts: Amounts) -> A:
        """Runs the model on the changed photo."""

    def _tried(self, amounts: Amounts) -> A:
        self.evaluations += 1
        return self._outcome(amounts)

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

    def _milder(self, attempt: A) -> A:
        """The attempt with each change dropped, or else halved, as long as something is still lost."""
        for name, amount in dict(attempt.amounts).items():
            others = {key: own for key, own in attempt.amounts.items() if key != name}
            halved = self.ranges[name].towards(amount, 0.5)
            trials = [others] if others else []
            if self.ranges[name].allows(halved):
                trials.append({**attempt.amounts, name: halved})
            attempt = next((milder for milder in map(self._tried, trials) if milder.lost.any()), attempt)
        return attempt

    def _within(self, reach: float, steps: int, ends: Ends) -> tuple[A | None, Ends]:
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

    def run(self, steps: int) -> A | None:
        """A loss in the mildest part of the ranges where one is found. Each part starts where the last left off."""
        if not self.targets.any():
            return None
        ends: Ends = {}
        for reach in REACHES:
            attempt, ends = self._within(reach, steps if reach == 1 else ceil(_MILD_EFFORT * steps), ends)
            if attempt:
                return self._milder(attempt)
        return None

    def strength(self, attempt: A) -> float:
        return max(self.ranges[name].strength(amount) for name, amount in attempt.amounts.items())
