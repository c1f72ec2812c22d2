"""The scorecard of a model with a head, where each input makes one decision. Each kind of head adds its measures."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from sorespot.core import notices
from sorespot.core.chance import Misfit, misfit_of
from sorespot.core.costs import MistakeCosts
from sorespot.core.data import Source
from sorespot.core.data.answers import read_answers, with_answers
from sorespot.core.data.classes import Classes
from sorespot.core.data.label_arrays import OTHER, equal, is_known, is_partly_known
from sorespot.core.data.labelled import no_labels
from sorespot.core.errors import count
from sorespot.core.matches import Matches, laid_out
from sorespot.core.matching import answers, measured_with_clusters
from sorespot.core.model import Subject
from sorespot.core.passes import Outputs, Runner
from sorespot.core.runs.report import Opens, Section
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import Count, Rate, below, rate_of
from sorespot.core.stats.thresholds import Sweep
from sorespot.core.stats.weighted import mean_cost
from sorespot.core.store import Records
from sorespot.features.evaluate.row_conditions import measured_conditions
from sorespot.features.evaluate.scorecard import Curve, Scorecard, Truth, ratio, with_interval


@dataclass(frozen=True)
class RowScorecard(Scorecard):
    subject: Subject
    source: Source
    matches: Matches
    records: Records
    """What else its measures need, for each input of the matches. It is NaN where there is no answer."""
    costs: MistakeCosts | None = None
    embeddings: np.ndarray | None = None
    """For each input of the matches: a short vector of how the model sees it."""

    MEASURES: ClassVar[Sequence[str]] = ("accuracy",)
    CLASS_MEASURES: ClassVar[Sequence[str]] = ("recall", "precision", "f1")
    WITH_INTERVALS: ClassVar[Sequence[str]] = ("accuracy", "recall", "precision")
    WITHOUT_THRESHOLD: ClassVar[Sequence[str]] = ("auroc", "average_precision")
    LOWER_IS_BETTER: ClassVar[Sequence[str]] = ("ece", "log_loss", "cost")
    TITLES: ClassVar[Mapping[str, str]] = {"auroc": "AUROC", "ece": "ECE", "f1": "mean F1", "micro_f1": "micro F1"}
    ON_CONDITIONS: ClassVar[str] = " Each is applied at the model's own input size."
    RECORDS: ClassVar[Sequence[str]] = ()
    NOUN: ClassVar[str] = "input"
    ROW_NOUN: ClassVar[str] = "input"
    CLASSES_TITLE: ClassVar[str | None] = "Classes"
    """None where the report has no section for each class."""

    @classmethod
    def judges(cls, y: np.ndarray) -> np.ndarray:
        """Which rows count. An input that is none of the classes is always an error."""
        return is_known(y) | is_partly_known(y) | equal(y, OTHER)

    @classmethod
    def recorded(cls, y: np.ndarray, seen: Outputs) -> dict[str, Tensor]:
        """A few numbers for each input. `y` is for the whole source."""
        return answers(seen)

    @classmethod
    def recorder(cls, subject: Subject, y: np.ndarray) -> Callable[[Outputs], dict[str, Tensor]]:
        """What gives those numbers for each batch."""
        return partial(cls.recorded, y)

    @classmethod
    def classes_of(cls, model: Subject, source: Source) -> Classes:
        return model.classes

    @classmethod
    def truth_of(cls, model: Subject, source: Source, files: list[Any]) -> Truth:
        classes = model.classes
        y = with_answers(source.labels(classes), read_answers(files, source, classes, in_part=True).labels)
        rows = np.flatnonzero(cls.judges(y))
        if not len(rows):
            raise no_labels(source, classes)
        if partly := int(is_partly_known(y).sum()):
            notices.skip("unknown labels", f"{partly:,} rows have some, and are judged on their other labels")
        return Truth(source, y, rows)

    @classmethod
    def measured(cls, runner: Runner, truth: Truth, cluster: str | None) -> Self:
        source = truth.source
        y = truth.y
        runner.subject.task.settle(runner, source, y)
        given = source.given_clusters(truth.rows, cluster, y)
        found, clusters = measured_with_clusters(
            runner, source, cls.recorder(runner.subject, y), "evaluating", truth.rows, given, y
        )
        kept = source.with_signal(truth.rows)
        rows = truth.rows[kept]
        matches = runner.subject.task.matches.of(rows, y[rows], found, clusters[kept])
        records = {name: laid_out(found, name, rows) for name in cls.RECORDS if name in found}
        embeddings = laid_out(found, "look", rows) if "look" in found else None
        return cls(runner.subject, source, matches, records, embeddings=embeddings)

    @property
    def clusters(self) -> Clusters:
        return self.matches.clusters

    @property
    def answered(self) -> np.ndarray:
        return self.matches.answered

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

    def __getitem__(self, chosen: np.ndarray) -> Self:
        records = {name: values[chosen] for name, values in self.records.items()}
        embeddings = None if self.embeddings is None else self.embeddings[chosen]
        return replace(self, matches=self.matches[chosen], records=records, embeddings=embeddings)

    def drawn(self, measure: str, label: int | None, draws: Iterable[np.ndarray]) -> np.ndarray:
        return Scorecard.drawn(replace(self, embeddings=None), measure, label, draws)

    def misfit(self) -> Misfit | None:
        return misfit_of(self.matches, self.class_names)

    def under_conditions(self, runner: Runner, effort: float) -> list[Curve]:
        return measured_conditions(runner, self.source, self.matches, partial(self.sample, runner), effort)

    def are_weak(self, parts: Sequence[Self]) -> list[bool]:
        counts = [Count.of(part.correct, part.clusters) for part in parts]
        return list(below(counts, self.accuracy().value).tolist())

    def accuracy(self) -> Rate:
        return self.matches.accuracy

    def cost(self) -> Rate:
        assert self.costs
        return mean_cost(self.costs.of(self.matches.truth), ~self.correct, self.matches.clusters)

    def interval(self, measure: str) -> Rate:
        return self.cost() if measure == "cost" else self.accuracy()

    def class_rates(self, measure: str) -> list[tuple[Rate, int]]:
        members = self.matches.called if measure == "precision" else self.matches.having
        # Without a row that lacks a class, nothing can be called it falsely.
        can_fail = self.matches.negatives(self.classes) > 0 if measure != "recall" else np.ones(self.classes, bool)
        return [
            (rate_of(hits, clusters), clusters.distinct_rows if is_tested else 0)
            for (hits, clusters), is_tested in zip(members(self.classes), can_fail)
        ]

    def evidence(self, measure: str) -> int:
        return self.matches.clusters.distinct_rows

    def label_and_answer(self, place: int) -> tuple[str, str]:
        """A row's label and the model's answer, in words."""
        name = self.subject.classes.name
        return name(self.matches.truth[place]), name(self.matches.answer[place])

    def caption(self, row: int) -> str:
        label, predicted = self.label_and_answer(place := int(np.searchsorted(self.rows, row)))
        return label if self.correct[place] else f"{label}, called {predicted}"

    def class_counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.matches.class_counts(self.classes)

    def by_class(self, measure: str) -> np.ndarray:
        hits, size, called = self.class_counts()
        return ratio(*{"recall": (hits, size), "precision": (hits, called), "f1": (2 * hits, size + called)}[measure])

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """Besides the accuracy."""

    @abstractmethod
    def figures(self) -> Sequence[tuple[str | Opens, str]]:
        """For the top of the report, after the accuracy."""

    @abstractmethod
    def sections(self) -> list[Section]: ...

    def wanting(self, rates: Sequence[float], prior: float, costs: MistakeCosts | None) -> Self:
        return replace(self, costs=costs)

    def columns(self) -> dict[str, Any]:
        """Further ones for predictions.csv, by row of the source."""
        return {}

    def viewed(self) -> tuple[dict[str, Any], Sequence[str]]:
        """The viewer's columns, by place; and those of them that hold several names."""
        name = self.subject.classes.name
        matches = self.matches
        columns = {
            "label": [name(label) for label in matches.truth],
            "predicted": [name(answer) for answer in matches.answer],
            "confidence": matches.confidence,
            "outcome": np.where(self.correct, "right", "wrong"),
        }
        return columns, ()

    def viewed_titles(self) -> dict[str, str]:
        """For those of the viewer's columns whose name says too little."""
        return {}

    def thresholds(self) -> dict[str, np.ndarray]:
        """For each least confidence: the share of the inputs that reach it, and their accuracy."""
        answered = self.matches[self.matches.answered]
        sweep = Sweep.of(answered.confidence, answered.right)
        return {"threshold": sweep.thresholds, "accepted": sweep.accepted / len(self), "accuracy": sweep.precision}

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
