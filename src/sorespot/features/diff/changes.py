"""Where two models disagree, and which of them is right there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sorespot.core import notices, randomness
from sorespot.core.costs import MistakeCosts
from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.data.label_arrays import UNLABELLED, equal
from sorespot.core.errors import first_few
from sorespot.core.gate import Versions
from sorespot.core.matches import Matches, laid_out
from sorespot.core.matching import answers, measured_with_clusters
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
        source, classes, everything = old.source, old.subject.classes, np.arange(len(y))
        given = source.given_clusters(rows, cluster, y)
        records, clusters = measured_with_clusters(old.runner, source, answers, "the old model", rows, given, y)
        clusters = type(clusters)(laid_out({"row": rows, "cluster": clusters.numbers}, "cluster", everything, -1))
        before, after = (
            old.subject.task.matches.of(everything, y, found, clusters) for found in (records, new.answers(rows))
        )
        old.tell_failures(np.flatnonzero(after.answered & ~before.answered))
        new.tell_failures(np.flatnonzero(before.answered & ~after.answered))
        source.skipped |= new.source.skipped
        source.cut |= new.source.cut
        rows = rows[source.with_signal(rows)]
        _, size, called = before[rows].class_counts(len(classes.names))
        if absent := [
            name for name, seen in zip(classes.names, size if before.labelled.all() else size + called) if not seen
        ]:
            notices.skip(
                "classes", f"{len(absent):,} have no input here, so their loss would not show ({first_few(absent, 3)})"
            )
        turns = randomness.salted(source.keys(everything, seed), "disagreements")
        return cls(before, after, turns, np.isin(everything, rows), source, classes, y)

    @cached_property
    def disagreements(self) -> np.ndarray:
        return np.flatnonzero(self.differ)

    @cached_property
    def open(self) -> np.ndarray:
        """The rows to ask about, in order. Nobody is asked twice about one that they were unsure of."""
        rows = self.disagreements[np.argsort(self.turns[self.disagreements], kind="stable")]
        return rows[equal(self.y[rows], UNLABELLED)]

    def said(self, side: Matches, row: int) -> str:
        return self.classes.name(side.answer[row])

    def accuracy_of(self, side: Matches) -> float | None:
        """Known only where the agreements are labelled too."""
        return float(side.right[self.counted].mean()) if side.labelled[self.counted].all() else None

    def cost_of(self, side: Matches, costs: MistakeCosts) -> float | None:
        if not side.labelled[self.counted].all():
            return None
        return float(costs.of(side.truth)[self.counted & ~side.right].sum() / self.size)
