"""Two models' matches on the same inputs, and the change in each rate between them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sorespot.core.costs import MistakeCosts
from sorespot.core.data.label_arrays import OTHER, equal
from sorespot.core.matches import Matches
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.paired import Missing, Tally, tally_of
from sorespot.core.stats.weighted import Saving


@dataclass(frozen=True)
class Versions:
    """The matches of an old and a new model on the same inputs. Its masks have a bool for each input."""

    old: Matches
    new: Matches
    turns: np.ndarray
    """A random number for each input. Labels are asked for in that order."""
    counted: np.ndarray
    """The others have no answer from either model, and no part in any rate."""

    @property
    def size(self) -> int:
        return int(self.counted.sum())

    @cached_property
    def clusters(self) -> Clusters:
        return self.old.clusters[self.counted]

    @property
    def compared(self) -> np.ndarray:
        """Those that the old model answered. If the new one did not, that is its error."""
        return self.old.answered

    @cached_property
    def missing(self) -> np.ndarray:
        """Neither model answered, so they could hide any difference."""
        return self.counted & ~self.old.answered & ~self.new.answered

    @cached_property
    def lacking(self) -> np.ndarray:
        """Only the new model answered. The old one may have been right, so they never count for the new."""
        return self.counted & ~self.old.answered & self.new.answered

    @cached_property
    def differ(self) -> np.ndarray:
        return ~equal(self.old.answer, self.new.answer) & self.compared

    def _unseen(self, possible: np.ndarray, is_right: np.ndarray) -> Missing:
        """The `possible` decisions that the old model left unanswered. `is_right` marks the new model's."""
        missing = int(possible[self.missing].sum())
        lacking = possible[self.lacking]
        lacking_and_wrong = lacking & ~is_right[self.lacking]
        return Missing(rows=missing + int(lacking.sum()), losses=missing + int(lacking_and_wrong.sum()), gains=missing)

    @cached_property
    def unlabelled(self) -> np.ndarray:
        """The disagreements without a label."""
        return self.differ & ~self.old.labelled

    @cached_property
    def fixed(self) -> np.ndarray:
        return self.new.right & ~self.old.right & self.compared

    @cached_property
    def regressed(self) -> np.ndarray:
        return self.old.right & ~self.new.right

    def _tally(self, inputs: np.ndarray, worst: np.ndarray, best: np.ndarray, differ: np.ndarray) -> Tally:
        """The tally of some decisions. `inputs` has the input of each."""
        order = np.flatnonzero(differ)
        order = order[np.argsort(self.turns[inputs[order]], kind="stable")]
        return tally_of(worst, best, order, self.old.labelled[inputs], self.old.clusters[inputs])

    @cached_property
    def accuracy(self) -> Tally:
        gains = self.fixed.astype(np.int8) - self.regressed
        inputs = np.flatnonzero(self.compared)
        worst = gains - (self.unlabelled & self.old.answered)
        best = gains + (self.unlabelled & self.new.answered)
        tally = self._tally(inputs, worst[inputs], best[inputs], self.differ[inputs])
        return replace(tally, missing=self._unseen(self.counted, self.new.right))

    def saving(self, costs: MistakeCosts) -> Saving:
        """The fall in the cost of mistakes.

        A disagreement without a label is at worst of the old answer's class, and at best of the new one's.
        """
        inputs = np.flatnonzero(self.compared)
        levels = np.unique(costs.by_class[costs.by_class > 0])
        true, old, new = (costs.of(classes) for classes in (self.old.truth, self.old.answer, self.new.answer))

        def of_cost(cost: float) -> Tally:
            gains = np.where(true == cost, self.fixed.astype(np.int8) - self.regressed, 0)
            worst = gains - (self.unlabelled & (old == cost))
            best = gains + (self.unlabelled & (new == cost))
            tally = self._tally(inputs, worst[inputs], best[inputs], self.differ[inputs])
            missing = self._unseen((true == cost) | ~self.old.labelled, self.new.right)
            return replace(tally, missing=missing, scale=(len(inputs) + missing.rows) / self.size)

        return Saving([of_cost(cost) for cost in levels], levels, costs.cheapest)

    def unseen_shares(self, classes: int) -> tuple[float, float]:
        """How far the inputs that the old model did not answer may move any measure: down, and up."""
        sizes = self.old[self.counted].class_counts(classes)[1]

        def share(marked: np.ndarray) -> float:
            by_class = self.old[marked].class_counts(classes)[1][sizes > 0] / sizes[sizes > 0]
            return float(max(marked.sum() / max(1, self.size), by_class.mean() if len(by_class) else 0))

        return -share(self.missing | (self.lacking & ~self.new.right)), share(self.missing)

    def among_classes(self) -> Tally | None:
        """The change in accuracy without the inputs that are of no class, if any. Those would water it down."""
        if not (others := int((self.old.truth[self.counted] == OTHER).sum())):
            return None
        size = self.size
        return replace(self.accuracy, scale=size / (size - others) if others < size else 0)

    def of_kind(self, truth: int, among: int) -> Tally:
        """The change in the right decisions with that truth, as a share of the decisions with the truth `among`.

        Without a label, the old model's answer stands in for the truth, to count the latter.
        """
        old, new, known = (v.reshape(len(self.old), -1) for v in (self.old.answer, self.new.answer, self.old.truth))
        labelled = self.old.labelled[:, None]
        differ = (old != new) & self.compared[:, None]
        is_base = np.where(labelled, known, old) == among
        possible = (known == truth) | ~labelled
        # A sample of the disagreements stands for all of them, whatever their kind.
        differ &= possible | self.unlabelled.any()
        at = np.nonzero((is_base | differ) & self.compared[:, None])
        inputs = at[0]
        lost = (possible & differ & (old == truth))[at].astype(np.int8)
        won = (possible & differ & (new == truth))[at].astype(np.int8)
        is_known = self.old.labelled[inputs]
        worst = np.where(is_known, won - lost, -lost)
        best = np.where(is_known, won - lost, won)
        tally = self._tally(inputs, worst, best, differ[at])
        missing = self._unseen(possible & (is_base | ~labelled), new == known)
        base = int(is_base[at].sum()) + missing.rows
        return replace(tally, missing=missing, scale=(tally.rows + missing.rows) / base if base else 0)
