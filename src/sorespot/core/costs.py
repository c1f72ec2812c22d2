"""What each kind of mistake costs, from `--cost`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sorespot.core.data.classes import Classes
from sorespot.core.data.entries import several
from sorespot.core.data.label_arrays import OTHER
from sorespot.core.data.values import as_number
from sorespot.core.errors import InputError

CostOption = str | Sequence[str] | Mapping[str, float]


@dataclass(frozen=True)
class MistakeCosts:
    by_class: np.ndarray
    """Of getting an input of each class wrong."""
    of_other: float
    """Of an input that is of no class, which is always a mistake."""
    words: tuple[str, ...]
    """As flags take them."""

    def of(self, truth: np.ndarray) -> np.ndarray:
        """NaN where the class is not known."""
        return np.select([truth >= 0, truth == OTHER], [self.by_class[truth.clip(0)], self.of_other], np.nan)

    @property
    def cheapest(self) -> float:
        """Of the mistakes that cost anything."""
        return float(self.by_class[self.by_class > 0].min())

    def dear_among(self, some: Sequence[str], names: Sequence[str]) -> list[str]:
        """Those of `some` classes whose mistakes cost more than the cheapest. `names` are all of them."""
        least = self.by_class.min()
        return [name for name, cost in zip(names, self.by_class) if cost > least and name in some]


def read_costs(given: CostOption | None, classes: Classes) -> MistakeCosts | None:
    words = [f"{kind}={x}" for kind, x in given.items()] if isinstance(given, Mapping) else several(given)
    costs: dict[int, float] = {}
    for word in map(str, words):
        kind, _, text = word.rpartition("=")
        cost = as_number(text.strip())
        where = f"--cost {word}"
        if not kind.strip() or cost is None or not 0 <= cost <= 1e12:
            raise InputError(f"{where}: give a class and what a mistake on it costs, as in {classes.names[-1]}=20.")
        position = classes.position(kind.strip(), where)
        if position < 0 and position != OTHER:
            raise InputError(f"{where}: name one of the model's classes, or _other.")
        if costs.setdefault(position, float(cost)) != float(cost):
            raise InputError(f"{where}: {classes.name(position)} is given two costs. Keep one.")
    if not costs:
        return None
    by_class = np.array([costs.get(position, 1.0) for position in range(len(classes.names))])
    if not by_class.any():
        raise InputError("--cost: no mistake costs anything, so no model could fail. Give one a cost above 0.")
    return MistakeCosts(by_class, costs.get(OTHER, 1.0), tuple(f"{classes.name(k)}={x:g}" for k, x in costs.items()))
