"""What the test and the signs of an outage come to together: drift, none, or too little data to tell."""

from dataclasses import dataclass
from functools import cached_property

from sorespot.core.errors import count
from sorespot.core.stats.rates import Rate, wilson
from sorespot.features.drift import outage as outages
from sorespot.features.drift.comparison import ALARM, Comparison
from sorespot.features.drift.outage import Outage

_FEWEST_IN_POOL = 15
_FEWEST_IN_REFERENCE = 30
"""Clusters. With fewer, much of a pool could be strange and not show, so finding no drift says nothing."""


@dataclass(frozen=True)
class Outcome:
    comparison: Comparison | None
    """Of the inputs that show no outage. None where too few are left."""
    outage: Outage

    @property
    def p_value(self) -> float:
        return outages.P_VALUE if self.outage.failed or not self.comparison else self.comparison.p_values[0]

    @property
    def drifted(self) -> bool:
        return self.p_value <= ALARM

    @cached_property
    def lack(self) -> str:
        """Why the data cannot tell. It is empty where it can."""
        if self.drifted or not self.comparison:
            return ""
        counts = self.comparison.on_each_side(self.comparison.first_clusters)
        sides = zip(("pool", "reference"), counts, (_FEWEST_IN_POOL, _FEWEST_IN_REFERENCE))
        return ", and ".join(
            f"the {side} has only {count(found, 'distinct input')} where it takes {fewest}"
            for side, found, fewest in sides
            if found < fewest
        )

    @property
    def passed(self) -> bool:
        return not self.drifted and not self.lack

    @cached_property
    def share(self) -> Rate:
        """The strange part of the pool. Inputs that cannot be used always count towards its high end."""
        rest = self.comparison.share if self.comparison else Rate(0.0, 0.0, 1.0)
        outage = self.outage
        failed = outage.failed / outage.tried
        least, most = wilson(outage.failed, outage.tried)
        unseen = max(float(most) if failed else 0.0, (outage.unusable + sum(outage.repeats)) / outage.tried)
        parts = zip((failed, float(least), unseen), rest)
        return Rate(*(part + (1 - part) * of_the_rest for part, of_the_rest in parts))

    def _outage_words(self) -> str:
        outage = self.outage
        signs = []
        if outage.has_lost_inputs:
            signs.append(f"{outage.unusable / outage.tried:.0%} of it cannot be used")
        if outage.repeats:
            repeated = count(len(outage.repeats), "input")
            signs.append(f"{sum(outage.repeats) / outage.tried:.0%} of it is {repeated}, over and over")
        return ", and ".join(signs)

    def verdict(self) -> str:
        share, low, high = self.share
        if self.outage.failed:
            return f"The pool differs from the reference: {self._outage_words()}."
        if self.lack:
            return f"The data cannot tell whether there is drift: {self.lack}."
        p_value = f"p {'≤' if self.p_value <= outages.P_VALUE else '='} {self.p_value:.2g}"
        if not self.drifted:
            return f"No drift was found ({p_value}). Up to {high:.0%} of the pool could be strange, and not show."
        opening = f"The pool differs from the reference ({p_value})"
        if low:
            return f"{opening}. About {share:.0%} of it is strange ({low:.0%} to {high:.0%})."
        if self.comparison and self.comparison.p_values[1]["class mix"] <= ALARM:
            return f"{opening}. The mix of classes has changed, and nothing is shown to be strange."
        return f"{opening}, though no part of it is shown to be strange."
