"""Each label of an input is a decision of its own, and a new model is judged on both missed and false labels."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from sorespot.core.gate import Gate
from sorespot.core.matches import Matches
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.paired import Tally


class LabelMatches(Matches):
    @property
    def _labels_given(self) -> np.ndarray:
        return np.asarray(((self.truth == 1) == self.right_decisions) & (self.truth >= 0))

    def naming(self, decisions: np.ndarray, position: int) -> np.ndarray:
        return np.asarray(decisions[:, position] == 1)

    def lacking(self, position: int) -> list[np.ndarray]:
        return [self.truth[:, position] == 0]

    def class_counts(self, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        has = self.truth == 1
        return (has & self.right_decisions).sum(0), has.sum(0), self._labels_given.sum(0)

    def negatives(self, classes: int) -> np.ndarray:
        return np.asarray((self.truth == 0).sum(0))

    def having(self, classes: int) -> Iterator[tuple[np.ndarray, Clusters]]:
        return ((right[has], self.clusters[has]) for right, has in zip(self.right_decisions.T, self.truth.T == 1))

    def called(self, classes: int) -> Iterator[tuple[np.ndarray, Clusters]]:
        return ((own[at], self.clusters[at]) for own, at in zip(self.right_decisions.T, self._labels_given.T))


class LabelGate(Gate):
    NOUNS: ClassVar = ("label", "labels")

    def further_rates(self) -> dict[str, Tally]:
        of_kind = self.versions.of_kind
        return {"the share of labels found": of_kind(1, 1), "freedom from false labels": of_kind(0, 1)}
