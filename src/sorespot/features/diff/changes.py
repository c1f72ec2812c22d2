"""Where two models disagree, and which of them is right there."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sorespot.core import randomness
from sorespot.core.data import Source
from sorespot.core.data.classes import UNLABELLED, UNSURE
from sorespot.core.data.trials import Trials
from sorespot.core.model.heads import Head
from sorespot.features.diff.paired import Tally, design_effect, tally_of
from sorespot.features.diff.versions import Said, Version


def compared_rows(old: Version, new: Version, before: Said, after: Said) -> np.ndarray:
    """Those that both models could read, and at least one answered."""
    kept = before.answered & after.answered
    kept[old.failed_on(np.flatnonzero(after.answered & ~before.answered))] = True
    kept[new.failed_on(np.flatnonzero(before.answered & ~after.answered))] = True
    old.source.skipped |= new.source.skipped
    old.source.cut |= new.source.cut
    if not kept.any():
        raise old.source.nothing_readable()
    return np.flatnonzero(kept)


@dataclass(frozen=True)
class Changes:
    """Its masks have a bool for every row of the source."""

    source: Source
    head: Head
    rows: np.ndarray
    old: Said
    new: Said
    y: np.ndarray
    seed: int
    """Of the order in which labels are asked for."""

    @cached_property
    def labelled(self) -> np.ndarray:
        return (self.y != UNLABELLED) & (self.y != UNSURE)

    @cached_property
    def disagreements(self) -> np.ndarray:
        """Rows, in order."""
        differ = (self.new.decided != self.old.decided) | (self.old.answered != self.new.answered)
        return self.rows[differ[self.rows]]

    def is_right(self, said: Said) -> np.ndarray:
        return self.labelled & said.answered & (said.decided == self.y)

    def _won_by(self, winner: Said) -> np.ndarray:
        won = np.zeros(len(self.y), bool)
        won[self.disagreements] = self.is_right(winner)[self.disagreements]
        return won

    @cached_property
    def fixed(self) -> np.ndarray:
        return self._won_by(self.new)

    @cached_property
    def regressed(self) -> np.ndarray:
        return self._won_by(self.old)

    @cached_property
    def shuffled(self) -> np.ndarray:
        """The disagreements in an order that their ids decide, so that a later run goes on with the same sample."""
        keys = randomness.salted(self.source.keys(self.disagreements, self.seed), "disagreements")
        return self.disagreements[np.argsort(keys, kind="stable")]

    @cached_property
    def tally(self) -> Tally:
        tally = tally_of(len(self.rows), *(mask[self.shuffled] for mask in (self.fixed, self.regressed, self.labelled)))
        if not isinstance(self.source, Trials) or not (self.fixed | self.regressed).any():
            return tally
        speakers = self.source.speakers(self.y).speaker[self.source.pairs[self.rows]]
        return replace(tally, widening=design_effect((1.0 * self.fixed - self.regressed)[self.rows], speakers) ** 0.5)

    @cached_property
    def unanswered(self) -> int:
        """How many disagreements lack a label."""
        return int((~self.labelled[self.disagreements]).sum())

    @property
    def open(self) -> np.ndarray:
        """The rows to ask about, in order. Nobody is asked twice about one that they were unsure of."""
        return self.shuffled[self.y[self.shuffled] == UNLABELLED]

    def accuracy(self, said: Said) -> float | None:
        """Known only where the agreements are labelled too."""
        return float(self.is_right(said)[self.rows].mean()) if self.labelled[self.rows].all() else None
