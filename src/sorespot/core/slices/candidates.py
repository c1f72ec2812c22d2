"""A group that may be a slice, and the rule that gives its members beyond the sample."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

Origin = Literal["metadata", "property", "neurons", "words"]
FEWEST_ROWS = 10


@dataclass(frozen=True)
class Cut:
    """The inputs whose profile, along `weights`, exceeds the threshold."""

    weights: np.ndarray
    threshold: float
    within_class: bool
    """Whether the profile is first measured against those of its stratum."""


@dataclass(frozen=True)
class Candidate:
    name: str
    source: Origin
    inside: np.ndarray
    """A mask over the sample."""
    rule: Cut | Callable[[], np.ndarray]
    """For a column of the table, it gives the mask over all the rows."""
    worth: float
    """What its evidence is multiplied by in choosing, never in testing: more for a plain name or a clear edge."""
    column: str | None = None


def edge_worth(beyond: np.ndarray) -> float:
    """From how far each member lies beyond a cut: 1 for a mere tail, and up to 1.6 for a group of its own kind."""
    near = np.count_nonzero(beyond < np.median(beyond) / 2) if len(beyond) else 0
    near_in_a_tail = 1 - 2**-0.5
    return 1 + 0.6 * max(0.0, 1 - (near / near_in_a_tail + FEWEST_ROWS) / (len(beyond) + FEWEST_ROWS))
