"""Whether a new model may replace an old one. `diff` and `repair` both ask this, and it passes only on evidence."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sorespot.core.data.classes import Classes
from sorespot.core.gate.classes import LOST_RECALL, ClassChange, class_changes
from sorespot.core.gate.versions import Versions
from sorespot.core.stats.clusters import FEWEST_CLUSTERS
from sorespot.core.stats.paired import PASSING, Tally, Verdict

__all__ = ["ClassChange", "Gate", "Versions"]

_FEWEST_TO_WIPE_OUT = 3
"""Among many classes of one or two inputs, any change wipes some out."""
_USUAL_FALSE_ACCEPTS = 0.01
"""Below this rate the tolerance shrinks in proportion, or a tenfold rise from 0.1% would be within a point."""


@dataclass(frozen=True)
class Gate:
    versions: Versions
    classes: Classes
    tolerance: float
    """As a share."""

    @cached_property
    def rates(self) -> dict[str, Tally]:
        """The changes that must each be shown to lie within the tolerance. In all of them, higher is better."""
        versions, rates = self.versions, {"accuracy": self.versions.accuracy}
        if versions.old.clusters.are_speakers:
            rates["the share of impostors kept out"] = versions.of_kind(0, 0)
            rates["the share of true pairs accepted"] = versions.of_kind(1, 1)
        elif versions.old.has_label_sets:
            rates["the share of labels found"] = versions.of_kind(1, 1)
            rates["freedom from false labels"] = versions.of_kind(0, 1)
        elif among_classes := versions.among_classes():
            rates["accuracy without the _other rows"] = among_classes
        return rates

    @cached_property
    def by_class(self) -> list[ClassChange]:
        old, margins = self.versions.old, [max(LOST_RECALL, self.tolerance)] * len(self.classes.names)
        if old.clusters.are_speakers:
            impostors = ~old.right[(old.truth == 0) & old.answered]
            margins[0] = self.tolerance * min(1, impostors.sum() / max(1, len(impostors)) / _USUAL_FALSE_ACCEPTS)
        return class_changes(self.versions, self.classes.names, margins)

    @property
    def lost(self) -> list[ClassChange]:
        return [one for one in self.by_class if one.is_lost]

    @property
    def in_doubt(self) -> list[ClassChange]:
        return [one for one in self.by_class if len(one.in_doubt)]

    @cached_property
    def unproven(self) -> list[str]:
        """Classes that may be lost, and that have too few inputs to tell: those are all missing, or all regressed."""
        names, versions = self.classes.names, self.versions
        missing, answered = (
            versions.old[rows].class_counts(len(names))[1] for rows in (versions.missing, versions.answered)
        )
        unread = [name for name, gone, seen in zip(names, missing, answered) if gone and not seen]
        wiped = (one for one in self.by_class if one.is_wiped_out and not one.is_lost)
        return [one.name for one in wiped if one.recall.regressed >= _FEWEST_TO_WIPE_OUT] + unread

    def rates_that_are(self, verdict: Verdict) -> dict[str, Tally]:
        return {name: tally for name, tally in self.rates.items() if tally.verdict(self.tolerance) == verdict}

    @cached_property
    def verdict(self) -> Verdict:
        if self.lost or self.rates_that_are("worse"):
            return "worse"
        if self.in_doubt or self.unproven or self.rates_that_are("undecided") or self.versions.clusters.are_too_few:
            return "undecided"
        return self.versions.accuracy.verdict(self.tolerance)

    @property
    def passed(self) -> bool:
        return self.verdict in PASSING

    @cached_property
    def needs(self) -> tuple[int, int] | None:
        """To decide, if the rates hold: labels for disagreements, and further inputs. None if no amount would do."""
        needs = [tally.to_decide(self.tolerance) for tally in self.rates_that_are("undecided").values()]
        if None in needs:
            return None
        share, factor = np.max([(0, 1), *filter(None, needs)], 0)
        whole, unlabelled = int(self.versions.differ.sum()), int(self.versions.unlabelled.sum())
        doubted = {place for one in self.in_doubt for place in one.in_doubt.tolist()}
        labels = min(unlabelled, max(1, len(doubted), math.ceil(share * whole) - (whole - unlabelled)))
        clusters = self.versions.clusters
        factor = max(factor, FEWEST_CLUSTERS / clusters.count if clusters.are_too_few else 1, 2 if self.unproven else 1)
        return labels, math.ceil((factor - 1) * len(clusters))
