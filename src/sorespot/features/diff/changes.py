"""Where two models disagree, and which of them is right there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sorespot.core.costs import MistakeCosts
from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.data.label_arrays import UNLABELLED, equal
from sorespot.core.gate import Versions
from sorespot.core.matches import Matches, laid_out
from sorespot.core.matching import answers, measured_with_clusters
from sorespot.core.runs.labelling import asking_order
from sorespot.features.diff.versions import Version


@dataclass(frozen=True)
class Changes(Versions):
    """Of every row of the source, in the old model's class order."""

    source: Source
    classes: Classes
    y: np.ndarray

    @classmethod
    def of(
        cls, old: Version, new: Version, y: np.ndarray, rows: np.ndarray, cluster: str | None, seed: int
    ) -> "Changes":
        """Only `rows` count. The ids and the `seed` order the disagreements, so a later run goes on with its sample."""
        source = old.source
        classes = old.subject.classes
        everything = np.arange(len(y))
        given = source.given_clusters(rows, cluster, y)
        records, clusters = measured_with_clusters(old.runner, source, answers, "the old model", rows, given, y)
        clusters = type(clusters)(laid_out({"row": rows, "cluster": clusters.numbers}, "cluster", everything, -1))
        # An input that cannot be read is no failure of the old model alone.
        newer = new.answers(rows, if_readable=len(records["row"]) < len(rows))
        before, after = (old.subject.task.matches.of(everything, y, found, clusters) for found in (records, newer))
        old.tell_failures(np.flatnonzero(after.answered & ~before.answered))
        new.tell_failures(np.flatnonzero(before.answered & ~after.answered))
        source.skipped |= new.source.skipped
        source.cut |= new.source.cut
        rows = rows[source.with_signal(rows)]
        turns = asking_order(source, seed)
        return cls(before, after, turns, np.isin(everything, rows), source, classes, y)

    @cached_property
    def disagreements(self) -> np.ndarray:
        return np.flatnonzero(self.differ)

    @cached_property
    def open(self) -> np.ndarray:
        """The rows to ask about, in order. Nobody is asked twice about one that they were unsure of."""
        rows = self.disagreements[np.argsort(self.turns[self.disagreements], kind="stable")]
        return rows[equal(self.y[rows], UNLABELLED)]

    def answer_name(self, side: Matches, row: int) -> str:
        return self.classes.name(side.answer[row])

    @cached_property
    def _scored(self) -> np.ndarray | None:
        """The inputs of each model's own figures. Those are known only where the agreements are labelled too."""
        scored = self.counted & ~self.lacking
        return scored if self.old.labelled[scored].all() else None

    def accuracy_of(self, side: Matches) -> float | None:
        return None if self._scored is None else float(side.right[self._scored].mean())

    def cost_of(self, side: Matches, costs: MistakeCosts) -> float | None:
        if self._scored is None:
            return None
        return float(costs.of(side.truth)[self._scored & ~side.right].sum() / self._scored.sum())
