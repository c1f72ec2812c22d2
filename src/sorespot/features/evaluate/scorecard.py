"""A model's results on labelled rows. Each kind of head has its own scorecard, with its own measures."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from sorespot.core.costs import MistakeCosts
from sorespot.core.data import Source
from sorespot.core.data.label_arrays import OTHER, equal, is_known, is_partly_known
from sorespot.core.errors import count
from sorespot.core.matches import Matches, laid_out
from sorespot.core.matching import answers, measured_with_clusters
from sorespot.core.model import Subject
from sorespot.core.passes import Outputs, Runner
from sorespot.core.runs.report import Section
from sorespot.core.stats.rates import Rate, rate_of
from sorespot.core.stats.thresholds import Sweep
from sorespot.core.stats.weighted import mean_cost
from sorespot.core.store import Records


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
class Scorecard(ABC):
    subject: Subject
    source: Source
    matches: Matches
    records: Records
    """What else its measures need, for each input of the matches. It is NaN where there is no answer."""
    costs: MistakeCosts | None = None

    MEASURES: ClassVar[Sequence[str]] = ("accuracy",)
    CLASS_MEASURES: ClassVar[Sequence[str]] = ("recall", "precision", "f1")
    WITH_INTERVALS: ClassVar[Sequence[str]] = ("accuracy", "recall", "precision")
    GROUP_MEASURES: ClassVar[Sequence[str]] = ()
    """Given for each group, besides its accuracy."""
    RECORDS: ClassVar[Sequence[str]] = ()
    NOUN: ClassVar[str] = "input"
    CLASSES_TITLE: ClassVar[str | None] = "Classes"
    """None where the report has no section for each class."""
    ON_CONDITIONS: ClassVar[str] = ""

    @classmethod
    def judges(cls, y: np.ndarray) -> np.ndarray:
        """Which rows count. An input that is none of the classes is always an error."""
        return is_known(y) | is_partly_known(y) | equal(y, OTHER)

    @classmethod
    def recorded(cls, y: np.ndarray, seen: Outputs) -> dict[str, Tensor]:
        """A few numbers for each input. `y` is for the whole source."""
        return answers(seen)

    @classmethod
    def measured(
        cls, runner: Runner, source: Source, y: np.ndarray, rows: np.ndarray, cluster: str | None
    ) -> tuple[Self, np.ndarray | None]:
        """With the look of each input that was answered."""
        measure, given = partial(cls.recorded, y), source.given_clusters(rows, cluster, y)
        found, clusters = measured_with_clusters(runner, source, measure, "evaluating", rows, given, y)
        rows, clusters = rows[kept := source.with_signal(rows)], clusters[kept]
        matches = runner.subject.task.matches.of(rows, y[rows], found, clusters)
        records = {name: laid_out(found, name, rows) for name in cls.RECORDS if name in found}
        return cls(runner.subject, source, matches, records), found.get("look")

    @classmethod
    def knows(cls, measure: str) -> bool:
        return measure in cls.MEASURES

    @classmethod
    def has_interval(cls, measure: str) -> bool:
        return measure in cls.WITH_INTERVALS

    @property
    def rows(self) -> np.ndarray:
        return self.matches.rows

    @property
    def correct(self) -> np.ndarray:
        return self.matches.right

    @property
    def classes(self) -> int:
        return len(self.subject.classes.names)

    @property
    def class_names(self) -> Sequence[str]:
        return self.subject.classes.names

    def strata(self, decisions: np.ndarray) -> np.ndarray:
        """A number for each row, from its truth or its answer. Errors that these explain make no slice."""
        return decisions

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        records = {name: values[chosen] for name, values in self.records.items()}
        return replace(self, matches=self.matches[chosen], records=records)

    def accuracy(self) -> Rate:
        return self.matches.accuracy

    def cost(self) -> Rate:
        assert self.costs
        return mean_cost(self.costs.of(self.matches.truth), ~self.correct, self.matches.clusters)

    def interval(self, measure: str) -> Rate:
        """Of a measure of all rows that has one."""
        return self.cost() if measure == "cost" else self.accuracy()

    def class_rates(self, measure: str) -> list[tuple[Rate, int]]:
        """For each class: its recall or precision, and how many distinct observations are behind that."""
        members = self.matches.called if measure == "precision" else self.matches.having
        return [(rate_of(hits, clusters), clusters.distinct_rows) for hits, clusters in members(self.classes)]

    def evidence(self, measure: str) -> int:
        """How many distinct observations the measure is a share of."""
        return self.matches.clusters.distinct_rows

    def said(self, place: int) -> tuple[str, str]:
        """A row's label and the model's answer, in words."""
        name = self.subject.classes.name
        return name(self.matches.truth[place]), name(self.matches.answer[place])

    def caption(self, row: int) -> str:
        label, predicted = self.said(place := int(np.searchsorted(self.rows, row)))
        return label if self.correct[place] else f"{label}, called {predicted}"

    def class_counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.matches.class_counts(self.classes)

    def by_class(self, measure: str) -> np.ndarray:
        hits, size, called = self.class_counts()
        return ratio(*{"recall": (hits, size), "precision": (hits, called), "f1": (2 * hits, size + called)}[measure])

    @abstractmethod
    def measure(self, name: str) -> float:
        """NaN where these rows cannot tell."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """Besides the accuracy."""

    @abstractmethod
    def figures(self) -> list[tuple[str, str]]:
        """For the top of the report, after the accuracy."""

    @abstractmethod
    def sections(self) -> list[Section]: ...

    def wanting(self, rates: Sequence[float], prior: float) -> Self:
        """With the thresholds for `--far`, and with `--target-prior`."""
        return self

    def columns(self) -> dict[str, Any]:
        """Further ones for predictions.csv, by row of the source."""
        return {}

    def viewed(self) -> tuple[dict[str, Any], Sequence[str]]:
        """The viewer's columns, by place; and those of them that hold several names."""
        name, matches = self.subject.classes.name, self.matches
        columns = {
            "label": [name(label) for label in matches.truth],
            "predicted": [name(answer) for answer in matches.answer],
            "confidence": matches.confidence,
            "outcome": np.where(self.correct, "right", "wrong"),
        }
        return columns, ()

    def thresholds(self) -> dict[str, np.ndarray]:
        """For each least confidence: the share of the inputs that reach it, and their accuracy."""
        answered = self.matches[self.matches.answered]
        sweep = Sweep.of(answered.confidence, answered.right)
        return {"threshold": sweep.thresholds, "accepted": sweep.accepted / len(self), "accuracy": sweep.precision}

    def group_sections(self, column: str, parts: Mapping[str, Self]) -> list[Section]:
        """Besides the table of each group's accuracy."""
        return []

    def notes(self) -> list[str]:
        return []

    def sample(self, runner: Runner, size: int) -> np.ndarray:
        return runner.sample(self.source, size, "conditions", self.rows[self.matches.answered])

    def headline(self) -> str:
        text = f"Accuracy is {with_interval(*self.accuracy())} on {count(len(self), 'input')}."
        if 0 < (others := equal(self.matches.truth, OTHER)).sum() < len(self):
            rest = self.correct[~others].mean()
            text += f" {others.sum():,} are of no class, and count as errors; on the rest it is {rest:.1%}."
        return text
