"""How mild the natural failures are: the share of seeds that break within each part of the ranges."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sorespot.core.runs.report import Bar, Section, Table
from sorespot.core.search.spaces import REACHES
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import Rate, rate_of

_NAMES = dict(zip(REACHES, ("a quarter", "a half", "all"), strict=True))


def _interval(share: Rate) -> str:
    return f"{100 * share.low:.0f} to {share.high:.0%}"


@dataclass(frozen=True)
class Mildness:
    strengths: np.ndarray
    """For each seed that was searched: that of its mildest test, or infinity."""
    clusters: Clusters

    @classmethod
    def of(cls, seeds: np.ndarray, clusters: Clusters, broken: np.ndarray, strengths: np.ndarray) -> "Mildness":
        """`seeds` are rows, in order. `broken` has each test's row, and `strengths` its strength."""
        least = np.full(len(seeds), np.inf)
        np.minimum.at(least, np.searchsorted(seeds, broken), strengths)
        return cls(least, clusters)

    @cached_property
    def shares(self) -> dict[float, Rate]:
        return {reach: rate_of(self.strengths <= reach, self.clusters) for reach in REACHES}

    def _broken(self, reach: float) -> int:
        return int((self.strengths <= reach).sum())

    def summary(self) -> list[dict[str, Any]]:
        return [
            {"strength": reach, "seeds": self._broken(reach), "share": share, "share_low": low, "share_high": high}
            for reach, (share, low, high) in self.shares.items()
        ]

    def sentence(self) -> str:
        quarter, half, whole = (f"{share.value:.0%} ({_interval(share)})" for share in self.shares.values())
        return f"Within a quarter of the ranges {quarter} break, within a half {half}, and within all {whole}."

    def figures(self) -> list[tuple[str, str]]:
        """Of the milder parts."""
        return [
            (f"{self.shares[reach].value:.0%}", f"broke within {_NAMES[reach]} of the ranges") for reach in REACHES[:-1]
        ]

    def section(self) -> Section:
        rows = [
            [f"{_NAMES[reach]} of the ranges", self._broken(reach), Bar(share.value), _interval(share)]
            for reach, share in self.shares.items()
        ]
        return Section(
            "How mild a change breaks it?",
            "Each part of the ranges was searched by itself. Most models break at the ends of the ranges, so compare "
            "them by the milder parts. A longer search may break more seeds.",
            table=Table(["Within", "Seeds broken", "Share", "95% interval"], rows),
        )
