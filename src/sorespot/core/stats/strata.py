"""Whether a group of rows holds more errors than its strata explain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import gammaln, ndtr, ndtri, xlogy

from sorespot.core.stats.clusters import Clusters

_NEGLIGIBLE_LOG = 50  # a count whose log chance is this far below the likeliest one's is left out
_LEAST_SKEW = 0.01  # a Poisson count needs some; with this little it is as good as normal


def _summed(values: np.ndarray, by: np.ndarray) -> np.ndarray:
    """The sums of the rows of `values`, for each number in `by`."""
    return sparse.csr_array((np.ones(len(by), np.float32), (by, np.arange(len(by))))) @ values


def _hypergeometric(size: int, errors: int, drawn: int) -> tuple[int, np.ndarray]:
    """The fewest errors that are worth counting among those drawn, and the chances from there on."""
    k = np.arange(max(0, drawn + errors - size), min(drawn, errors) + 1)
    logs = -gammaln([k + 1, errors - k + 1, drawn - k + 1, size - errors - drawn + k + 1]).sum(0)
    kept = logs > logs.max() - _NEGLIGIBLE_LOG
    chances = np.exp(logs[kept] - logs.max())
    return int(k[kept][0]), chances / chances.sum()


@dataclass(frozen=True)
class Errors:
    """Groups are masks over these rows: one, or a column for each."""

    wrong: np.ndarray
    strata: np.ndarray
    """Numbered from 0."""
    clusters: Clusters

    def __getitem__(self, rows: np.ndarray) -> "Errors":
        return Errors(self.wrong[rows], self.strata[rows], self.clusters[rows])

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.strata)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.strata, self.wrong).astype(int)

    @property
    def excess(self) -> np.ndarray:
        """Each row's error, less the rate of its stratum."""
        return self.wrong - (self.counts / np.maximum(self.sizes, 1))[self.strata]

    def _design_effects(self, groups: np.ndarray) -> np.ndarray:
        """Each group's design effect, by Moulton's formula.

        It grows with how alike a cluster's errors are, and with how alike its rows' membership is.
        """
        if self.clusters.largest_effect == 1:
            return np.ones(groups.shape[1])
        share_of_stratum = _summed(groups, self.strata) / np.maximum(self.sizes, 1)[:, None]
        contrasts = groups - share_of_stratum.astype(np.float32)[self.strata]
        by_cluster = _summed(contrasts, self.clusters.dense)
        together = np.square(by_cluster).sum(0) / (np.square(contrasts).sum(0) + 1e-9)
        return np.maximum(1, 1 + self._correlation * (together - 1))

    @cached_property
    def _correlation(self) -> float:
        return self.clusters.correlation(self.wrong)

    def z_scores(self, groups: np.ndarray) -> np.ndarray:
        """Each group's excess of errors, in standard errors.

        It is Mantel and Haenszel's, as the signed root of a deviance, so that a few rare errors do not look like many.
        """
        drawn = _summed(groups, self.strata)
        sizes = np.maximum(self.sizes, 1)[:, None]
        rates = self.counts[:, None] / sizes
        excess = groups[self.wrong].sum(0) - (drawn * rates).sum(0)
        spreads = drawn * (sizes - drawn) / np.maximum(sizes - 1, 1) * rates * (1 - rates)
        variance = spreads.sum(0) + 1e-9
        third_moment = (spreads * (1 - 2 * rates) * (1 - 2 * drawn / sizes)).sum(0)
        skew = np.maximum(third_moment / variance, _LEAST_SKEW)
        # A Poisson count with the same variance and skew.
        mean = variance / skew**2
        seen = np.maximum(mean + excess / skew, 0)
        deviance = 2 * np.maximum(xlogy(seen, seen / mean) - seen + mean, 0)
        return np.sign(excess) * np.sqrt(deviance / self._design_effects(groups))

    def p_value(self, group: np.ndarray) -> float:
        """The chance of as many errors in the group, if each stratum's errors fell on its rows at random.

        It is exact for independent rows. For clusters, its normal score is shrunk by the design effect; and since
        errors then come a cluster at a time, it loses half of one such step.
        """
        drawn = np.bincount(self.strata[group], minlength=len(self.sizes))
        fewest = 0
        chances = np.ones(1)
        for stratum in np.flatnonzero((drawn > 0) & (self.counts > 0)):
            least, own = _hypergeometric(self.sizes[stratum], self.counts[stratum], drawn[stratum])
            fewest = fewest + least
            chances = np.convolve(chances, own)
        effect = self._design_effects(group[:, None])[0]
        errors = int(self.wrong[group].sum()) - int((effect - 1) / 2)
        tail = chances[max(0, errors - fewest) :].sum()
        normal_score = ndtri(np.clip(tail, 1e-300, 1))
        return float(ndtr(normal_score / effect**0.5))

    def expected(self, group: np.ndarray) -> float:
        """The group's error rate, if each of its rows had that of its stratum."""
        return float((self.wrong - self.excess)[group].mean())
