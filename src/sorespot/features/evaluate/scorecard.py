"""A model's results on labelled rows. Each kind of head has its own scorecard, with its own measures."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.intervals import wilson
from sorespot.core.model import Subject
from sorespot.core.passes import Outputs, Runner
from sorespot.core.runs.report import Section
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
    records: Records
    """Each has an entry for every row that was scored."""

    MEASURES: ClassVar[Sequence[str]] = ("accuracy",)
    CLASS_MEASURES: ClassVar[Sequence[str]] = ("recall", "precision", "f1")
    GROUP_MEASURES: ClassVar[Sequence[str]] = ()
    """Given for each group, besides its accuracy."""
    NOUN: ClassVar[str] = "input"
    UNANSWERED: ClassVar[Mapping[str, float]] = {"correct": False, "predicted": -1}
    """The records of a row that the model gave no answer to. The others are NaN."""

    @classmethod
    def recorded(cls, y: np.ndarray, seen: Outputs) -> dict[str, Tensor]:
        """A few numbers for each input. `y` is for the whole source."""
        head, truth = seen.subject.head, seen.subject.classes.tensor(y[seen.rows]).to(seen.logits.device)
        decided = head.decide(seen.logits)
        correct, confidence = ~head.is_wrong(decided, truth), head.confidence(seen.logits)
        return {"y": truth, "predicted": decided, "correct": correct, "confidence": confidence}

    @classmethod
    def measured(cls, runner: Runner, source: Source, y: np.ndarray, rows: np.ndarray) -> Self:
        # Slices are sought in the profiles, which would otherwise cost a second pass.
        return cls(
            runner.subject,
            source,
            runner.measure(source, partial(cls.recorded, y), "evaluating", rows, column="profile"),
        )

    @classmethod
    def knows(cls, measure: str) -> bool:
        return measure in cls.MEASURES

    @property
    def rows(self) -> np.ndarray:
        return self.records["row"]

    @property
    def correct(self) -> np.ndarray:
        return self.records["correct"]

    @property
    def strata(self) -> np.ndarray:
        """A number for each row. Errors that these explain make no slice."""
        return self.records["y"]

    @cached_property
    def codes(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels and the answers, as one number for each row."""
        return Classes.codes(self.records["y"]), Classes.codes(self.records["predicted"])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return replace(self, records={name: values[chosen] for name, values in self.records.items()})

    def with_unanswered(self, rows: np.ndarray, y: np.ndarray) -> Self:
        """Those rows count as errors."""
        given = {"row": rows, "y": self.subject.classes.tensor(y[rows]).numpy()}

        def added(name: str, like: np.ndarray) -> np.ndarray:
            blank = self.UNANSWERED.get(name, np.nan)
            return given[name] if name in given else np.full((len(rows), *like.shape[1:]), blank, like.dtype)

        return replace(self, records={k: np.concatenate([v, added(k, v)]) for k, v in self.records.items()})

    def accuracy(self) -> tuple[float, float, float]:
        """With its 95% interval."""
        hits = self.correct.sum()
        low, high = wilson(hits, len(self))
        return float(ratio(hits, len(self))), float(low), float(high)

    def said(self, place: int) -> tuple[str, str]:
        """A row's label and the model's answer, in words."""
        name, (y, predicted) = self.subject.classes.name, self.codes
        return name(y[place]), name(predicted[place])

    def caption(self, row: int) -> str:
        label, predicted = self.said(place := int(np.searchsorted(self.rows, row)))
        return label if self.correct[place] else f"{label}, called {predicted}"

    @abstractmethod
    def class_counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: the rows rightly called it, those that have it, and those called it."""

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

    def notes(self) -> list[str]:
        return []

    def sample(self, runner: Runner, size: int) -> np.ndarray:
        return runner.sample(self.source, size, "conditions", self.rows)

    def headline(self) -> str:
        return f"Accuracy is {with_interval(*self.accuracy())} on {len(self):,} inputs."
