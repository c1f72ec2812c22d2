"""Which natural changes the failures need."""

from dataclasses import dataclass

import numpy as np

from sorespot.features.generate.campaign import Suite


@dataclass(frozen=True)
class Weakness:
    change: str
    """Its name in the card."""
    seeds: int
    """Those with a failure that needs it."""
    alone: int
    """Those with a failure that needs nothing else."""
    mildest: str
    """The simplest and mildest of those failures, in words."""


def sizes(suite: Suite) -> np.ndarray:
    """How many natural changes each test is made of."""
    return np.array([len(parts.split()) for parts in suite.tests["parts"]], int)


def simplest_first(suite: Suite) -> np.ndarray:
    return np.lexsort((suite.tests["strength"], sizes(suite)))


def weaknesses(suite: Suite) -> list[Weakness]:
    """The changes that some failure needs. The one that breaks most seeds comes first."""
    tests = suite.tests
    size = sizes(suite)
    members: dict[str, list[int]] = {}
    for test in simplest_first(suite).tolist():
        for name in tests["parts"][test].split():
            members.setdefault(name, []).append(test)
    found = [
        Weakness(
            name,
            len(set(tests["row"][rows])),
            len(set(tests["row"][rows][size[rows] == 1])),
            str(tests["change"][rows[0]]),
        )
        for name, rows in members.items()
    ]
    return sorted(found, key=lambda weakness: (-weakness.seeds, -weakness.alone))
