"""A detector's gate also sees a class for which the new model has no box at any score."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from sorespot.core.gate import ClassChange, Gate
from sorespot.core.stats.clusters import CHANCE
from sorespot.core.stats.paired import mcnemar
from sorespot.tasks.detection.scorecard import BoxScorecard

UNLISTED = "unlisted class"
"""Stands for all the classes that the data does not have."""
_FEWEST_SCENES = 3


def silenced_classes(old: BoxScorecard, new: BoxScorecard) -> dict[str, int]:
    """Those that only the old model has boxes of, and finds. For each, in how many scenes it has one."""
    floor = new.matched.found.score.min(initial=1)  # a file may have been cut there
    boxes = old.matched.found[old.matched.found.score >= floor]
    found = old.matched.objects.label[old.matched.found_at >= floor]
    return {
        old.class_names[label]: old.traits.clusters[boxes.photo[boxes.label == label]].count
        for label in np.setdiff1d(found, new.matched.found.label).tolist()
    }


@dataclass(frozen=True)
class BoxGate(Gate):
    silenced: Mapping[str, int] = field(default_factory=dict)

    DECISION: ClassVar = "object"

    def _is_surely_silenced(self, name: str) -> bool:
        return mcnemar(0, self.silenced.get(name, 0)) * len(self.classes.names) <= CHANCE

    @cached_property
    def by_class(self) -> list[ClassChange]:
        return [replace(one, is_lost=True) if self._is_surely_silenced(one.name) else one for one in super().by_class]

    @cached_property
    def unproven(self) -> list[str]:
        lost = {one.name for one in self.lost}
        doubted = [name for name, scenes in self.silenced.items() if scenes >= _FEWEST_SCENES and self.judges_classes]
        return [name for name in dict.fromkeys([*super().unproven, *doubted]) if name not in lost]

    @cached_property
    def absent(self) -> list[str]:
        return [name for name in super().absent if name != UNLISTED]
