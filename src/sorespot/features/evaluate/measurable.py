"""What a rule may ask of a model's results on some data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import ClassVar, Protocol, Self, TypeVar

import numpy as np

from sorespot.core.data import Source
from sorespot.core.stats.rates import Rate


class Measurable(Protocol):
    MEASURES: ClassVar[Sequence[str]]
    """The main one first."""
    CLASS_MEASURES: ClassVar[Sequence[str]]
    WITH_INTERVALS: ClassVar[Sequence[str]]
    NOUN: ClassVar[str]

    @classmethod
    def knows(cls, measure: str) -> bool: ...

    @classmethod
    def has_interval(cls, measure: str) -> bool: ...

    @property
    def source(self) -> Source: ...

    @property
    def rows(self) -> np.ndarray: ...

    @property
    def class_names(self) -> Sequence[str]: ...

    def __getitem__(self, chosen: np.ndarray) -> Self: ...

    def measure(self, name: str) -> float: ...

    def interval(self, measure: str) -> Rate: ...

    def evidence(self, measure: str) -> int: ...

    def by_class(self, measure: str) -> np.ndarray: ...

    def class_rates(self, measure: str) -> list[tuple[Rate, int]]: ...

    def class_counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...


M = TypeVar("M", bound=Measurable)


def split_by(scorecard: M, column: str) -> Iterator[tuple[str, M]]:
    values, found = scorecard.source.column(column), defaultdict(list)
    for place, row in enumerate(scorecard.rows.tolist()):
        found[values[row]].append(place)
    for value, places in found.items():
        yield value, scorecard[np.array(places)]
