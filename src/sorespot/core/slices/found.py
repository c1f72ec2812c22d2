"""A slice that was confirmed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sorespot.core.slices.candidates import Origin
from sorespot.core.slices.describing import Neuron
from sorespot.core.stats.rates import rate_of
from sorespot.core.stats.strata import Errors


@dataclass(frozen=True, eq=False)
class Slice:
    name: str
    source: Origin
    rows: np.ndarray
    """Its members, in order."""
    wrong: np.ndarray
    """A bool for each member."""
    error: float
    """Over all its members."""
    low: float
    high: float
    """A 95% interval, from the half of the rows that had no part in choosing the slice, widened to hold `error`."""
    expected: float
    """The error that its strata explain."""
    contrasts: np.ndarray
    """(pairs, 2): a typical member, and a row of its stratum that is outside."""
    neurons: tuple[Neuron, ...] = ()
    """Those that set it apart most."""
    description: str = ""
    """A phrase that fits its members, where one was confirmed."""

    @classmethod
    def of(
        cls, name: str, source: Origin, inside: np.ndarray, fresh: np.ndarray, errors: Errors, contrasts: np.ndarray
    ) -> Self:
        """Its rows are places among the `errors`. `fresh` marks the half that confirmed it."""
        whole = rate_of(errors.wrong[inside], errors.clusters[inside])
        half = rate_of(errors.wrong[inside & fresh], errors.clusters[inside & fresh])
        return cls(
            name,
            source,
            rows=np.flatnonzero(inside),
            wrong=errors.wrong[inside],
            error=float(errors.wrong[inside].mean()),
            low=float(min(whole.low, half.low)),
            high=float(max(whole.high, half.high)),
            expected=errors.expected(inside),
            contrasts=contrasts,
        )

    def among(self, rows: np.ndarray) -> Self:
        """The same slice, with each place turned into its row."""
        return replace(self, rows=rows[self.rows], contrasts=rows[self.contrasts])

    @property
    def title(self) -> str:
        return titled(self.name, self.description)


def titled(name: str, description: str) -> str:
    """A group's name, with its description if that adds to it."""
    if not description or f'"{description}"' in name:
        return name
    return f'{name}, described as "{description}"' if name else f'described as "{description}"'
