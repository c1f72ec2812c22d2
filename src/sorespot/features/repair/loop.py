"""The one loop of every repair: train to a depth, back off until tuning data agrees, and go deeper."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sorespot.core.model import Subject
from sorespot.features.repair.depths import Depth
from sorespot.features.repair.retraining import copy_of

SHARES = (1, 0.8, 0.6, 0.4, 0.2)
"""Of a change to the weights, tried in turn where all of it costs too much."""
SPENDABLE = 0.6
"""Of the allowed drop, on tuning data. The rest is room for the held-out inputs to show that it is within."""
_FORGONE = 0.03  # of a repair's gain, for a lower cost
_ROUNDING = 1e-6

Training = Callable[[Subject, Depth], tuple[Subject, int] | None]
"""From a start and a depth to a trained copy and its steps. None where there is nothing to train there."""


@dataclass(frozen=True)
class Stage:
    name: str
    kept: bool
    reason: str


@dataclass(frozen=True)
class Tuning:
    """Measures on inputs that choose the depth and the share. No verdict is scored on them."""

    error: Callable[[Subject], float] | None
    """On clean inputs that are not trained on. None where there are too few."""
    mended: Sequence[Callable[[Subject], float]] = ()
    """For each fault, the share of inputs that are free of it."""
    least: Sequence[float] = ()
    """For the first faults: the share below which backing off is pointless, as half a backdoor is still one."""


@dataclass(frozen=True)
class Mended:
    subject: Subject
    stages: list[Stage]
    steps: int


@dataclass(frozen=True)
class _Candidate:
    subject: Subject
    share: float
    """Of the change that training made."""
    scores: np.ndarray


def backing_off(student: Subject, start: Subject, shares: Sequence[float]) -> Iterator[float]:
    """Leaves the student with each falling share in turn of its change to the weights of `start` (as in WiSE-FT)."""
    for share, earlier in zip(shares, (1, *shares)):
        for weight, origin in zip(student.encoder.module.parameters(), start.encoder.module.parameters()):
            if weight.is_floating_point():
                weight.data.lerp_(origin.data, 1 - share / earlier)
        yield share


class _Tuner:
    def __init__(self, original: Subject, tuning: Tuning, allowed: float) -> None:
        self._tuning = tuning
        self._allowed = allowed
        self._error = tuning.error(original) if tuning.error else 0
        self.original = _Candidate(original, 1, self._scores(original))

    def _scores(self, subject: Subject) -> np.ndarray:
        return np.array([mended(subject) for mended in self._tuning.mended])

    def _cost(self, subject: Subject) -> float:
        if self._tuning.error is None:
            return 0
        return self._tuning.error(subject) - self._error - _ROUNDING

    def mends_less(self, one: _Candidate, than: _Candidate) -> bool:
        forgone = _FORGONE * np.abs(than.scores - self.original.scores)
        return bool((one.scores < than.scores - forgone).any())

    def backed_off(self, trained: Subject, start: Subject) -> _Candidate | None:
        """The largest share of the change that is allowed, if any. A smaller one wins if it mends nearly as much."""
        student = copy_of(trained)
        kept = None
        for share in backing_off(student, start, SHARES):
            cost = self._cost(student)
            is_cheap = cost <= SPENDABLE * self._allowed
            if not is_cheap and (kept or cost > self._allowed):
                continue
            candidate = _Candidate(copy_of(student), share, self._scores(student))
            if share < 1 and (candidate.scores[: len(self._tuning.least)] < self._tuning.least).any():
                break
            if not kept or not self.mends_less(candidate, kept):
                kept = candidate
            if is_cheap:
                break
        return kept


def mend(original: Subject, train: Training, depths: Sequence[Depth], tuning: Tuning, allowed: float) -> Mended:
    """The best copy that tuning data allows. Where it allows none, the last one is given whole, to be judged."""
    tuner = _Tuner(original, tuning, allowed)
    best = tuner.original
    last = original
    stages: list[Stage] = []
    steps = 0
    for depth in depths:
        if (trained := train(best.subject, depth)) is None:
            continue
        last, taken = trained
        steps += taken
        found = tuner.backed_off(last, best.subject)
        if found is None:
            stages.append(Stage(depth.name, False, "on tuning data, every useful share cost too much for --max-drop"))
        elif best is not tuner.original and tuner.mends_less(found, best):
            stages.append(Stage(depth.name, False, "it mended less on tuning data"))
        else:
            best = found
            stages.append(Stage(depth.name, True, f"{found.share:.0%} of the change"))
    if best is tuner.original and stages:
        stages[-1] = Stage(stages[-1].name, True, f"all of the change, to be judged, though {stages[-1].reason}")
        return Mended(last, stages, steps)
    return Mended(best.subject, stages, steps)
