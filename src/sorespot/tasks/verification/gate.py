"""Trials share their speakers, and a verifier is judged on both of its error rates."""

from functools import cached_property

import numpy as np

from sorespot.core.gate import Gate
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.paired import Tally

_SAME_SPEAKERS = 0.15
"""The correlation between two trials of the same speakers, until errors show it."""
_ONE_SHARED_SPEAKER = 0.02
"""The same, for trials that share one."""
_USUAL_FALSE_ACCEPTS = 0.01
"""Below this rate the tolerance shrinks in proportion, or a tenfold rise from 0.1% would be within a point."""


def _sum_of_squares(groups: np.ndarray, values: np.ndarray) -> float:
    return float(np.square(np.bincount(groups, values)).sum())


class SpeakerClusters(Clusters):
    """A trial is in two, those of its speakers: `numbers` is (trials, 2)."""

    noun = "speaker"
    row_noun = "trial"
    are_disjoint = False

    @property
    def distinct_rows(self) -> int:
        return len(self)

    @cached_property
    def _pairs(self) -> np.ndarray:
        return np.unique(self.dense.min(1) * self.count + self.dense.max(1), return_inverse=True)[1]

    @cached_property
    def _of_two_speakers(self) -> np.ndarray:
        return self.dense[:, 0] != self.dense[:, 1]

    def sums(self, values: np.ndarray) -> np.ndarray:
        second = values * self._of_two_speakers
        return np.bincount(self.dense[:, 0], values, self.count) + np.bincount(self.dense[:, 1], second, self.count)

    def products(self, values: np.ndarray) -> float:
        return super().products(values) - _sum_of_squares(self._pairs, values * self._of_two_speakers)

    @cached_property
    def _assumed_effect(self) -> float:
        alike = _sum_of_squares(self._pairs, np.ones(len(self))) / len(self)
        return 1 + _SAME_SPEAKERS * (alike - 1) + _ONE_SHARED_SPEAKER * (self.largest_effect - alike)

    @property
    def _draws(self) -> float:
        return self.count


class TrialGate(Gate):
    def further_rates(self) -> dict[str, Tally]:
        of_kind = self.versions.of_kind
        return {"the share of impostors kept out": of_kind(0, 0), "the share of true pairs accepted": of_kind(1, 1)}

    def margins(self) -> list[float]:
        old = self.versions.old
        impostors = ~old.right[(old.truth == 0) & old.answered]
        usual = impostors.sum() / max(1, len(impostors)) / _USUAL_FALSE_ACCEPTS
        return [self.tolerance * min(1, usual), super().margins()[1]]

    def loss_words(self) -> str:
        kinds = ("false accepts" if one.name == "different" else "false rejects" for one in self.lost)
        return f"it has far more {' and '.join(kinds)}"
