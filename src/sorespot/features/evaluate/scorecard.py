"""A model's results on labelled data, as rules, groups and gates read them. Each task gives its own scorecard."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from sorespot.core.chance import Misfit
from sorespot.core.costs import MistakeCosts
from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.matches import Matches
from sorespot.core.medium.conditions import Condition
from sorespot.core.runs.report import Section
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import Rate


def ratio(hits: Any, size: Any) -> Any:
    """NaN where there is nothing to count."""
    return np.where(size > 0, hits / np.maximum(size, 1), np.nan)[()]


def mean_of_known(values: np.ndarray) -> float:
    return float(ratio(np.nansum(values, dtype=float), (~np.isnan(values)).sum()))


def percent(share: float) -> str:
    return "–" if np.isnan(share) else f"{share:.1%}"


def with_interval(rate: float, low: float, high: float) -> str:
    return "–" if np.isnan(rate) else f"{rate:.1%} ({low:.1%} to {high:.1%})"


@dataclass(frozen=True)
class Truth:
    """The labels of some data."""

    source: Source
    y: np.ndarray
    """For every row, where a label is an array."""
    rows: np.ndarray
    """Those that have one, and count."""


@dataclass(frozen=True)
class Curve:
    condition: Condition
    size: int
    rates: Sequence[Rate]
    """Of the headline measure, on a sample: as it is, and then at each strength."""


class Scorecard(ABC):
    """Its rows are inputs, and its `matches` are decisions. An input makes one decision, or any number."""

    source: Source
    matches: Matches
    costs: MistakeCosts | None

    MEASURES: ClassVar[Sequence[str]]
    """The headline first."""
    CLASS_MEASURES: ClassVar[Sequence[str]]
    WITH_INTERVALS: ClassVar[Sequence[str]]
    GROUP_MEASURES: ClassVar[Sequence[str]] = ()
    """Given for each group, besides the headline."""
    WITHOUT_THRESHOLD: ClassVar[Sequence[str]] = ()
    """Those that read only the order of the scores."""
    LOWER_IS_BETTER: ClassVar[Sequence[str]] = ()
    TITLES: ClassVar[Mapping[str, str]] = {}
    """Of the measures whose names would not do in a sentence."""
    NOUN: ClassVar[str]
    """What a decision is about."""
    ROW_NOUN: ClassVar[str]
    RANKS_GROUPS: ClassVar[bool] = True
    """Not where each group's headline is over classes of its own."""
    ON_GROUPS: ClassVar[str] = ""
    ON_CONDITIONS: ClassVar[str] = ""
    LISTS_UNCHANGED: ClassVar[bool] = False
    """Whether conditions.csv opens with a row for no condition."""

    @classmethod
    def knows(cls, measure: str) -> bool:
        return measure in cls.MEASURES

    @classmethod
    def has_interval(cls, measure: str) -> bool:
        return measure in cls.WITH_INTERVALS

    @classmethod
    def title(cls, measure: str) -> str:
        return cls.TITLES.get(measure, measure.replace("_", " "))

    @classmethod
    @abstractmethod
    def classes_of(cls, model: Any, source: Source) -> Classes:
        """Those that a rule may name, before the model has run."""

    @classmethod
    @abstractmethod
    def truth_of(cls, model: Any, source: Source, files: list[Any]) -> Truth:
        """With the answers in those files. Data without a label is refused."""

    @classmethod
    @abstractmethod
    def measured(cls, runner: Any, truth: Truth, cluster: str | None) -> Self:
        """Run the model over the labelled rows. If it needs a threshold and has none, it takes one from them."""

    @property
    @abstractmethod
    def rows(self) -> np.ndarray:
        """Of the source."""

    @property
    @abstractmethod
    def clusters(self) -> Clusters:
        """For each row."""

    @property
    @abstractmethod
    def answered(self) -> np.ndarray:
        """For each row."""

    @property
    @abstractmethod
    def class_names(self) -> Sequence[str]: ...

    def __len__(self) -> int:
        return len(self.rows)

    @abstractmethod
    def __getitem__(self, chosen: np.ndarray) -> Self:
        """Some of its rows, by place or by a mask."""

    @abstractmethod
    def measure(self, name: str) -> float:
        """NaN where these rows cannot tell."""

    @abstractmethod
    def interval(self, measure: str) -> Rate:
        """Of a measure that has one."""

    @abstractmethod
    def evidence(self, measure: str) -> int:
        """How many distinct observations the measure is a share of."""

    @abstractmethod
    def by_class(self, measure: str) -> np.ndarray: ...

    @abstractmethod
    def class_rates(self, measure: str) -> list[tuple[Rate, int]]:
        """For each class: the measure, and how many distinct observations are behind it."""

    @abstractmethod
    def class_counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: the right answers, the decisions that have it, and those that name it."""

    @abstractmethod
    def misfit(self) -> Misfit | None:
        """Where the model is at chance, or its answers fit the labels only if they are read otherwise."""

    @abstractmethod
    def under_conditions(self, runner: Any, effort: float) -> list[Curve]: ...

    def drawn(self, measure: str, label: int | None, draws: Iterable[np.ndarray]) -> np.ndarray:
        """A measure, of one class or of all, for each draw. A draw says how often each row counts."""
        parts = (self[np.arange(len(self)).repeat(counts)] for counts in draws)
        return np.array([part.measure(measure) if label is None else part.by_class(measure)[label] for part in parts])

    def wanting(self, rates: Sequence[float], prior: float, costs: MistakeCosts | None) -> Self:
        """With `--far`, `--target-prior` and `--cost`, for a task that takes them."""
        return self

    def are_weak(self, parts: Sequence[Self]) -> list[bool]:
        """Which of these groups of its rows are shown to do worse than all."""
        return [False] * len(parts)

    def group_sections(self, column: str, parts: Mapping[str, Self]) -> list[Section]:
        """Besides the table of each group's measures."""
        return []

    @property
    def main_rate(self) -> Rate:
        return self.interval(self.MEASURES[0])

    @property
    def absent_classes(self) -> list[str]:
        return [name for name, size in zip(self.class_names, self.class_counts()[1]) if not size]


S = TypeVar("S", bound=Scorecard)


def split_by(scorecard: S, column: str) -> Iterator[tuple[str, S]]:
    values = scorecard.source.column(column)
    found = defaultdict(list)
    for place, row in enumerate(scorecard.rows.tolist()):
        found[values[row]].append(place)
    for value, places in found.items():
        yield value, scorecard[np.array(places)]
