"""The one table that every verdict reads: for each decision, the truth and the model's answer.

An input that could not be read, or that the model could not answer, has a row too. It is as wrong as it could be: a
miss of its own class, and a false alarm of every other.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from sorespot.core.data.label_arrays import OTHER, for_all
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import Rate, rate_of

NO_ANSWER = -1


def places_by_value(values: np.ndarray, count: int) -> list[np.ndarray]:
    """For each value from 0 up to `count`, where it occurs."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.searchsorted(values[order], np.arange(count + 1)))[1:-1]


def laid_out(records: Mapping[str, np.ndarray], name: str, rows: np.ndarray, blank: float = np.nan) -> np.ndarray:
    """One column of a pass's records for all of `rows`, with `blank` where the pass left a row out."""
    values = records[name]
    if len(values) == len(rows):
        return values
    whole = np.full((len(rows), *values.shape[1:]), blank, values.dtype)
    whole[np.searchsorted(rows, records["row"])] = values
    return whole


@dataclass(frozen=True, eq=False)
class Matches:
    """An input makes one decision, its class; or one for each label, and then `truth` and `answer` have two axes."""

    rows: np.ndarray
    """Of the source, in order."""
    truth: np.ndarray
    """Negative where it is not known, or is none of the classes."""
    answer: np.ndarray
    confidence: np.ndarray
    """In the input's whole answer. NaN where the model gives none."""
    clusters: Clusters
    score: np.ndarray | None = None
    """Where a decision is yes or no: higher says yes."""

    @classmethod
    def of(
        cls, rows: np.ndarray, truth: np.ndarray, records: Mapping[str, np.ndarray], clusters: Clusters
    ) -> "Matches":
        """`records` are a pass's, of those rows that it could answer."""
        answer = laid_out(records, "answer", rows, NO_ANSWER)
        confidence = laid_out(records, "confidence", rows)
        score = laid_out(records, "score", rows) if "score" in records else None
        return cls(rows, truth, answer, confidence, clusters, score)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: np.ndarray) -> "Matches":
        return replace(self, **{f.name: v[places] for f in fields(self) if (v := getattr(self, f.name)) is not None})

    @cached_property
    def answered(self) -> np.ndarray:
        return for_all(self.answer != NO_ANSWER)

    @cached_property
    def has_confidences(self) -> bool:
        return not np.isnan(self.confidence).all()

    @cached_property
    def labelled(self) -> np.ndarray:
        """Of a set of labels, some may be unknown. Those have no part in any measure."""
        return ~for_all((self.truth < 0) & (self.truth != OTHER))

    @cached_property
    def right_decisions(self) -> np.ndarray:
        return (self.answer == self.truth) & (self.truth >= 0)

    @cached_property
    def right(self) -> np.ndarray:
        return for_all(self.right_decisions | (self.truth < 0)) & ~for_all(self.truth < 0)

    def rate(self, hits: np.ndarray, among: np.ndarray | None = None) -> Rate:
        """The share of the inputs, or of those `among` them, that are `hits`."""
        return rate_of(hits, self.clusters) if among is None else rate_of(hits[among], self.clusters[among])

    @cached_property
    def accuracy(self) -> Rate:
        return self.rate(self.right)

    def worst_scores(self) -> np.ndarray:
        """A decision without an answer has the score that is most wrong."""
        assert self.score is not None
        if self.answered.all():
            return self.score
        beyond = np.nanmax(np.abs(self.score), initial=0) + 1
        return np.where(np.isnan(self.score), np.where(self.truth == 1, -beyond, beyond), self.score)

    def naming(self, decisions: np.ndarray, position: int) -> np.ndarray:
        """Which of these truths or answers name that class."""
        return np.asarray(decisions == position)

    def lacking(self, position: int) -> list[np.ndarray]:
        """Where naming a class falsely is an error of its own: the inputs that lack it."""
        return []

    def class_counts(self, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: the inputs rightly called it, those that have it, and those called it."""
        columns = self.truth[self.right], self.truth, self.answer, self.truth[~self.answered]
        hits, size, called, missed = (np.bincount(v[v >= 0], minlength=classes) for v in columns)
        return hits, size, called + ((~self.answered).sum() - missed) * (size + called > 0)

    def negatives(self, classes: int) -> np.ndarray:
        """For each class, the inputs that are known to lack it."""
        return np.asarray(self.labelled.sum() - self.class_counts(classes)[1])

    def having(self, classes: int) -> Iterator[tuple[np.ndarray, Clusters]]:
        """For each class, whether each input that has it was called it."""
        return ((self.right[at], self.clusters[at]) for at in places_by_value(self.truth, classes))

    def called(self, classes: int) -> Iterator[tuple[np.ndarray, Clusters]]:
        """For each class, whether each input that was called it has it."""
        unanswered = np.flatnonzero(~self.answered)
        for label, (said, counted) in enumerate(
            zip(places_by_value(self.answer, classes), self.class_counts(classes)[2])
        ):
            at = np.append(said, unanswered[self.truth[unanswered] != label]) if counted else said
            yield self.right[at], self.clusters[at]
