"""The photos that `diff` asks labels for, and the weights that let them stand for all."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sorespot.core.stats.clusters import Z

_OVERSAMPLING = 3
"""A photo on which the models differ is so many times likelier to be asked for. The others are needed too, as AP
ranks each box among all."""


@dataclass(frozen=True)
class PhotoSample:
    differing: np.ndarray
    alike: np.ndarray
    """Both are rows, in a random order whose every beginning is a fair sample."""
    is_labelled: np.ndarray
    """For every photo."""

    @classmethod
    def of(cls, differing: np.ndarray, among: np.ndarray, is_labelled: np.ndarray, seed: int) -> "PhotoSample":
        strata = np.intersect1d(differing, among), np.setdiff1d(among, differing)
        first, second = (np.random.default_rng(seed).permutation(rows) for rows in strata)
        return cls(first, second, is_labelled)

    def to_label(self) -> np.ndarray:
        """Those without labels, in the order to ask."""
        turns = [
            np.arange(len(self.differing)) / max(1, _OVERSAMPLING * len(self.differing)),
            (np.arange(len(self.alike)) + 0.5) / max(1, len(self.alike)),
        ]
        rows = np.append(self.differing, self.alike)[np.argsort(np.concatenate(turns), kind="stable")]
        return np.asarray(rows[~self.is_labelled[rows]])

    def _beginning(self, rows: np.ndarray) -> np.ndarray:
        """The one whose length and gaps promise the narrowest interval. Labels beyond it were chosen otherwise."""
        sizes = np.arange(1, len(rows) + 1)
        doubt = (~self.is_labelled[rows]).cumsum() / sizes + Z / np.sqrt(sizes)
        return rows[: int(doubt.argmin()) + 1] if self.is_labelled[rows].any() else rows[:0]

    @cached_property
    def _drawn(self) -> list[np.ndarray]:
        return [self._beginning(rows) for rows in (self.differing, self.alike)]

    @cached_property
    def weights(self) -> np.ndarray:
        """For every photo: how many it stands for, or 0."""
        weights = np.zeros(len(self.is_labelled))
        for rows, drawn in zip((self.differing, self.alike), self._drawn):
            labelled = drawn[self.is_labelled[drawn]]
            weights[labelled] = len(rows) / max(1, len(labelled))
        return weights

    @property
    def has_differences(self) -> bool:
        """Whether it holds a labelled photo on which the models differ."""
        return bool(self.weights[self.differing].any())

    @property
    def overstates(self) -> bool:
        """Whether the photos on which the models agree have no part in it."""
        return bool(len(self.alike) and not self.weights[self.alike].any())

    @property
    def gap_share(self) -> float:
        """Of all photos, those that differ, and whose stand-ins were passed over."""
        passed_over = (~self.is_labelled[self._drawn[0]]).sum() / max(1, len(self._drawn[0]))
        return float(passed_over * len(self.differing) / (len(self.differing) + len(self.alike)))

    @property
    def in_proportion(self) -> np.ndarray:
        """As large a share of the alike photos, with labels or without, as it holds of the others."""
        share = (self.weights[self.differing] > 0).mean()
        return self.alike[: round(share * len(self.alike))]
