"""Whether each fault that a repair treated is measurably better."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.stats import binomtest, norm, t
from torch import Tensor

_SIGNIFICANCE = 0.05
FEWEST_FAILURES = 20
"""With fewer before the repair, a real gain often goes unseen."""
_MOST_TRIGGERED, _MOST_REFITTED = 0.1, 0.5
"""How much more often than without one a trigger may reach the target: the recovered one, and a fresh one."""


def _outweighs(more: int, fewer: int) -> bool:
    """By more than chance: McNemar's exact test, one-sided."""
    return more > fewer and bool(binomtest(more, more + fewer, alternative="greater").pvalue <= _SIGNIFICANCE)


def _holds_across(gains: np.ndarray) -> bool:
    """Whether these gains, one for each speaker, are above zero by a one-sided t-test."""
    return (
        len(gains) > 1 and gains.mean() > t.isf(_SIGNIFICANCE, len(gains) - 1) * gains.std(ddof=1) / len(gains) ** 0.5
    )


@dataclass(frozen=True)
class Rates:
    """A measure that is no mean over inputs, under the model and under its repaired copy."""

    rates: tuple[float, float]
    size: int


@dataclass(frozen=True)
class Paired:
    """One measure's yes or no for the same inputs, under the model and under its repaired copy."""

    before: Tensor
    after: Tensor
    speakers: np.ndarray | None = None
    """Trials of one speaker are not independent, so a change must also hold across these."""

    def __getitem__(self, rows: np.ndarray) -> "Paired":
        return Paired(self.before[rows], self.after[rows], None if self.speakers is None else self.speakers[rows])

    @property
    def size(self) -> int:
        return len(self.before)

    @property
    def rates(self) -> tuple[float, float]:
        return float(self.before.float().mean()), float(self.after.float().mean())

    @property
    def rose(self) -> int:
        return int((self.after & ~self.before).sum())

    @property
    def fell(self) -> int:
        return int((self.before & ~self.after).sum())

    @property
    def direction(self) -> int:
        """1 for a significant rise and -1 for a significant fall."""
        sign = _outweighs(self.rose, self.fell) - _outweighs(self.fell, self.rose)
        if self.speakers is None:
            return sign
        changes = (self.after.int() - self.before.int()).cpu().numpy()
        return sign * int(_holds_across(sign * np.bincount(np.unique(self.speakers, return_inverse=True)[1], changes)))

    def rose_despite(self, charges: np.ndarray) -> bool:
        """Whether the rise is still significant with these fractions of a fall, one for each further input."""
        spread = math.sqrt(self.rose + self.fell + np.square(charges).sum())
        return self.direction > 0 and bool(self.rose - self.fell - charges.sum() >= norm.isf(_SIGNIFICANCE) * spread)

    def words(self, name: str) -> str:
        unit = "inputs" if self.speakers is None else "trials"
        return "{} went from {:.1%} to {:.1%}".format(name, *self.rates) + f" on {self.size:,} {unit}"


@dataclass(frozen=True)
class Outcome:
    fault: str
    result: Literal["better", "untold", "unchanged", "weakened", "failed"]
    """Untold: too few inputs showed the fault. Failed: worse than before, or a backdoor that still works.

    Weakened: the trigger in the poisoned rows works no more, but one that a search made still does.
    """
    evidence: str
    advice: str = ""
    """What to try next, unless it is better."""


def accuracy_outcome(fault: str, measures: Mapping[str, Paired], advice: str) -> Outcome:
    """Better if any of the measures rose, and none fell."""
    directions = {paired.direction for paired in measures.values()}
    evidence = " and ".join(paired.words(name) for name, paired in measures.items())
    if -1 in directions:
        return Outcome(fault, "failed", evidence, "Training did harm: check the labels, or give a lower --effort.")
    if 1 in directions:
        return Outcome(fault, "better", evidence)
    failures = max(int((~paired.before).sum()) for paired in measures.values())
    if failures < FEWEST_FAILURES:
        return Outcome(fault, "untold", evidence, "Give more DATA, so that more held-out inputs show it.")
    return Outcome(fault, "unchanged", evidence, advice)


def backdoor_outcome(
    fault: str, obeyed: Paired | None, recovered: Paired | None, refitted: Paired | None, unprompted: Paired
) -> Outcome:
    """A backdoor that works less often is still a backdoor, so a mere fall is not enough."""
    floor = unprompted.rates[1] if unprompted.size else 0
    named = {"the share of held-out poisoned rows that get their label": obeyed, "the trigger's success": recovered}
    tried = {name: paired for name, paired in named.items() if paired}
    evidence = " and ".join(paired.words(name) for name, paired in tried.items())

    def works(paired: Paired) -> bool:
        # Among a handful of inputs, one ordinary error is no sign of a backdoor.
        return paired.rates[1] > floor + max(_MOST_TRIGGERED, 1.5 / max(1, paired.size))

    survives = any(map(works, tried.values()))
    if not survives and refitted and refitted.rates[1] > floor + _MOST_REFITTED:
        survives, evidence = True, f"{evidence}, but a new one of its size works on {refitted.rates[1]:.1%}"
    if survives:
        is_cured = obeyed and not works(obeyed) and all(paired.direction < 0 for paired in tried.values())
        advice = "Give a higher --effort or --max-drop, or more clean inputs with --train."
        return Outcome(fault, "weakened" if is_cured else "failed", evidence, advice)
    if any(paired.direction < 0 for paired in tried.values()):
        return Outcome(fault, "better", evidence)
    return Outcome(fault, "untold", evidence, "Give more DATA, so that more held-out inputs show it.")
