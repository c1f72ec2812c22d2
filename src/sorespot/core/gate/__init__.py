"""Whether a new model may replace an old one. `diff` and `repair` both ask this, and it passes only on evidence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from sorespot.core.costs import MistakeCosts
from sorespot.core.data.classes import Classes
from sorespot.core.errors import count, first_few
from sorespot.core.gate.classes import COLLAPSE, LOST_RECALL, ClassChange, class_changes
from sorespot.core.gate.versions import Versions
from sorespot.core.stats.clusters import FEWEST_CLUSTERS
from sorespot.core.stats.paired import PASSING, Change, Tally, Verdict
from sorespot.core.stats.weighted import Saving

__all__ = ["ClassChange", "Gate", "Versions"]

_FEWEST_TO_WIPE_OUT = 3
"""Among many classes of one or two inputs, any change wipes some out."""
_GROWTH_IF_UNPROVEN = 2  # the factor on the data that is asked for where a class has too few inputs to judge


@dataclass(frozen=True)
class Gate:
    versions: Versions
    classes: Classes
    tolerance: float
    """As a share of the inputs. With costs, it is that many of the cheapest mistake."""
    costs: MistakeCosts | None = None
    measured: Mapping[str, Change] | None = None
    """The changes to judge in place of accuracy's, the headline first."""
    judges_classes: bool = True
    """Not where the measure that is asked for has no threshold, as a class's recall has."""
    wants_gain: bool = False
    """A repair must be better, and not merely no worse."""
    objections: Sequence[str] = ()
    """What speaks against the new model, from other data than this."""

    NOUNS: ClassVar = ("class", "classes")
    DECISION: ClassVar = "input"
    """What each entry of the matches is about."""

    @cached_property
    def saving(self) -> Saving | None:
        return self.versions.saving(self.costs) if self.costs else None

    @cached_property
    def rates(self) -> dict[str, Change]:
        """The changes that must each be shown to lie within the tolerance. In all of them, higher is better."""
        if self.measured:
            return dict(self.measured)
        return {"saving": self.saving} if self.saving else {"accuracy": self.versions.accuracy, **self.further_rates()}

    @property
    def headline(self) -> Change:
        return next(iter(self.rates.values()))

    def further_rates(self) -> dict[str, Tally]:
        among_classes = self.versions.among_classes()
        return {"accuracy without the _other rows": among_classes} if among_classes else {}

    def margins(self) -> list[float]:
        """For each class, the fall in its recall that loses it. With costs, a cheap class may pay for a costly one."""
        costs = self.costs.by_class if self.costs else np.ones(len(self.classes.names))
        return [max(COLLAPSE if cost < costs.max() else LOST_RECALL, self.tolerance) for cost in costs]

    @cached_property
    def by_class(self) -> list[ClassChange]:
        return class_changes(self.versions, self.classes.names, self.margins())

    def loss_words(self) -> str:
        return f"it has lost {count(len(self.lost), *self.NOUNS)} ({first_few([one.name for one in self.lost], 5)})"

    @property
    def lost(self) -> list[ClassChange]:
        return [one for one in self.by_class if one.is_lost and self.judges_classes]

    @property
    def in_doubt(self) -> list[ClassChange]:
        return [one for one in self.by_class if len(one.in_doubt) and self.judges_classes]

    @cached_property
    def unproven(self) -> list[str]:
        """Classes that may be lost, and that have too few inputs to tell: those are all missing, or all regressed."""
        versions = self.versions
        unseen = self._sizes(versions.missing | versions.lacking)
        seen = self._sizes(versions.compared)
        unread = [name for name, gone, here in zip(self.classes.names, unseen, seen) if gone and not here]
        wiped = (one for one in self.by_class if one.is_wiped_out and not one.is_lost and self.judges_classes)
        return [one.name for one in wiped if one.recall.regressed >= _FEWEST_TO_WIPE_OUT] + unread

    def _sizes(self, inputs: np.ndarray) -> np.ndarray:
        return self.versions.old[inputs].class_counts(len(self.classes.names))[1]

    @cached_property
    def absent(self) -> list[str]:
        """Classes without an input. Where labels are lacking, the old model's answer stands in."""
        old = self.versions.old[self.versions.counted]
        called = old[~old.labelled & old.answered].class_counts(len(self.classes.names))[2]
        sizes = self._sizes(self.versions.counted) + called
        return [name for name, size in zip(self.classes.names, sizes) if not size]

    @property
    def untested_costs(self) -> list[str]:
        """Absent classes whose mistakes cost more than others."""
        return self.costs.dear_among(self.absent, self.classes.names) if self.costs else []

    def rates_that_are(self, verdict: Verdict) -> dict[str, Change]:
        return {name: tally for name, tally in self.rates.items() if tally.verdict(self.tolerance) == verdict}

    @cached_property
    def verdict(self) -> Verdict:
        if self.lost or self.rates_that_are("worse"):
            return "worse"
        if self.in_doubt or self.unproven or self.untested_costs or self.rates_that_are("undecided"):
            return "undecided"
        if self.versions.clusters.are_too_few:
            return "undecided"
        return self.headline.verdict(self.tolerance)

    @property
    def passed(self) -> bool:
        return self.verdict in PASSING and not self.lacks_gain and not self.objections

    @property
    def lacks_gain(self) -> bool:
        return self.wants_gain and self.headline.interval[0] <= 0

    @cached_property
    def needs(self) -> tuple[int, int] | None:
        """To decide, if the rates hold: labels for disagreements, and further inputs. None if no amount would do."""
        needs = [tally.to_decide(self.tolerance) for tally in self.rates_that_are("undecided").values()]
        if None in needs:
            return None
        share, factor = np.max([(0, 1), *filter(None, needs)], 0)
        whole = int(self.versions.differ.sum())
        unlabelled = int(self.versions.unlabelled.sum())
        doubted = {place for one in self.in_doubt for place in one.in_doubt.tolist()}
        short_of_share = math.ceil(share * whole) - (whole - unlabelled)
        labels = min(unlabelled, max(1, len(doubted), short_of_share))
        clusters = self.versions.clusters
        if clusters.are_too_few:
            factor = max(factor, FEWEST_CLUSTERS / clusters.count)
        if self.unproven:
            factor = max(factor, _GROWTH_IF_UNPROVEN)
        return labels, math.ceil((factor - 1) * len(clusters))
