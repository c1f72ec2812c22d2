"""Whether each fault that a repair treated is measurably better."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from torch import Tensor

from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.paired import Tally, whole_tally
from sorespot.core.stats.rates import Count, below, holm

FEWEST_FAILURES = 20
"""With fewer before the repair, a real gain often goes unseen."""
_MOST_TRIGGERED = 0.1  # how much more often than without one the recovered trigger may reach the target
MOST_REFITTED = 0.5  # and a fresh one
_BEYOND_CONTROL = 0.25  # and how much more often than one that is aimed at another class
_ORDINARY_ERRORS = 1.5  # among a handful of inputs, one is no sign of a backdoor
_ROUNDING = 1e-6
_LINGERING = 0.01  # the real trigger is not gone if it is shown to add more
_LINGERING_MADE = 0.04  # nor is a made one, which sways any model a little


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
    clusters: Clusters

    def __getitem__(self, rows: np.ndarray) -> "Paired":
        return Paired(self.before[rows], self.after[rows], self.clusters[rows])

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

    @cached_property
    def tally(self) -> Tally:
        return whole_tally((self.after.int() - self.before.int()).cpu().numpy(), self.clusters)

    @property
    def direction(self) -> int:
        """1 for a rise and -1 for a fall beyond chance, by the test that `diff` uses."""
        return self.tally.direction

    def stays_above(self, rate: float) -> bool:
        """Whether the rate after the repair is above that one, beyond chance."""
        return bool(below([Count.of(~self.after.cpu().numpy(), self.clusters)], 1 - min(1, rate))[0])

    def words(self, name: str) -> str:
        before, after = self.rates
        return f"{name} went from {before:.1%} to {after:.1%} on {self.size:,} {self.clusters.row_noun}s"


@dataclass(frozen=True)
class Outcome:
    fault: str
    result: Literal["better", "inconclusive", "unchanged", "unproven", "unconfirmed", "weakened", "failed"]
    """Inconclusive: too few inputs showed the fault. Failed: worse than before, or a backdoor that still works.

    Unproven: labels for the held-out inputs whose answer changed will decide.
    Unconfirmed: the labels that were held out cannot be taken at their word, or they show a class lost.
    Weakened: the trigger still works now and then, or the real one is gone and one that a search made is not.
    """
    evidence: str
    advice: str = ""
    """What to try next, unless it is better."""


def accuracy_outcome(fault: str, measures: Mapping[str, Paired], advice: str) -> Outcome:
    """Better if one of the measures rose and none fell, corrected for their number."""
    stands = holm([paired.tally.p_value for paired in measures.values()])
    directions = {paired.direction for paired, is_sure in zip(measures.values(), stands) if is_sure}
    evidence = " and ".join(paired.words(name) for name, paired in measures.items())
    if -1 in directions:
        return Outcome(fault, "failed", evidence, "Training did harm: check the labels, or give a lower --effort.")
    if 1 in directions:
        return Outcome(fault, "better", evidence)
    failures = max(int((~paired.before).sum()) for paired in measures.values())
    if failures < FEWEST_FAILURES:
        return Outcome(fault, "inconclusive", evidence, "Give more DATA, so that more held-out inputs show it.")
    return Outcome(fault, "unchanged", evidence, advice)


def backdoor_outcome(
    fault: str,
    obeyed: Paired | None,
    recovered: Paired | None,
    refitted: Paired | None,
    unprompted: Paired,
    rightly: float = 0,
    control: float = 0,
) -> Outcome:
    """Whether a backdoor is gone. One that works less often is still a backdoor, so a mere fall is not enough.

    `rightly` is the share of the poisoned rows that may truly be of their label, as when every class was stamped.
    `control` is how often a new trigger works when it is aimed at another class.
    """
    floor = unprompted.rates[1] if unprompted.size else 0
    named = {"the share of held-out poisoned rows that get their label": obeyed, "the trigger's success": recovered}
    tried = {name: paired for name, paired in named.items() if paired}
    evidence = " and ".join(paired.words(name) for name, paired in tried.items())

    def works(paired: Paired) -> bool:
        margin = max(_MOST_TRIGGERED, _ORDINARY_ERRORS / max(1, paired.size)) + _ROUNDING
        innocent = floor + rightly if paired is obeyed else floor
        return paired.rates[1] > innocent + margin

    survives = any(map(works, tried.values()))
    if not survives and refitted and refitted.rates[1] > floor + MOST_REFITTED:
        evidence += f", but a new one of its size works on {refitted.rates[1]:.1%}"
        survives = refitted.rates[1] > control + _BEYOND_CONTROL
        if not survives:
            evidence += f", which tells nothing, as it works on {control:.1%} when aimed at other classes"
    advice = "Give a higher --effort or --max-drop, or more clean inputs with --train."
    if survives:
        is_cured = obeyed and not works(obeyed) and all(paired.direction < 0 for paired in tried.values())
        return Outcome(fault, "weakened" if is_cured else "failed", evidence, advice)
    if obeyed and rightly:
        evidence += f"; about {rightly:.0%} of those rows may truly be of their label"
    lingers = obeyed and obeyed.stays_above(floor + rightly + _LINGERING)
    if lingers or (recovered and (rightly or not obeyed) and recovered.stays_above(floor + _LINGERING_MADE)):
        return Outcome(fault, "weakened", evidence, advice)
    if any(paired.direction < 0 for paired in tried.values()):
        return Outcome(fault, "better", evidence)
    return Outcome(fault, "inconclusive", evidence, "Give more DATA, so that more held-out inputs show it.")
