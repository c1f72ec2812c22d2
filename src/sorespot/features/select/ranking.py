"""What a selection method is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.label_arrays import Label
from sorespot.core.data.labelled import Labelled
from sorespot.core.encoders import Pretrained
from sorespot.core.errors import InputError
from sorespot.core.model.head import Head
from sorespot.core.passes import Runner
from sorespot.core.passes.runner import Measure
from sorespot.core.passes.table import Column
from sorespot.core.store import Records
from sorespot.features.select.belief import Belief
from sorespot.features.select.opinions import NAMES


@dataclass(frozen=True)
class RankingRequest:
    runner: Runner
    pool: Source
    reference: Labelled | None = None
    originals: Source | None = None
    needed: int = 0
    """How many rows from the top of the ranking will be used, counting those answered."""
    encoders: Sequence[Pretrained] = ()
    """For a second opinion."""
    wants_all: bool = False
    """Whether every row's risk matters, as for a guess or an audit, and not only which are the highest."""

    @property
    def sources(self) -> list[Source]:
        return [self.pool, *([self.reference.source] if self.reference else [])]

    @property
    def sees_inputs(self) -> bool:
        """Whether there is an embedding of them, and not only the model's outputs."""
        return self.runner.subject.has_embedding or bool(self.encoders)

    @property
    def reference_is_answered(self) -> bool:
        """A file of predictions may not cover it."""
        known = self.reference
        return known is None or bool(self.runner.subject.answers(known.source)[known.rows].all())

    def key(self, *options: object) -> str | None:
        reference = self.reference
        sources = [self.pool, reference.source if reference else None, self.originals]
        return self.runner.cache_key(sources, reference and reference.y, *options)

    def over_pool(self, measure: Measure, name: str, column: Column = "logits") -> Records:
        return self.runner.measure(self.pool, measure, name, key=self.key(), column=column)

    def require_reference(self, method: str) -> Labelled:
        if self.reference is None:
            raise InputError(f"{method} compares the pool with labelled inputs. Give them with --reference.")
        return self.reference


@dataclass(frozen=True)
class EncoderUse:
    """What the encoders did for a ranking."""

    rows: np.ndarray
    """Those of the pool that they saw."""
    reads_names: bool
    flat: tuple[str, ...]
    """Their signals that said nothing."""
    has_labels: bool

    CHECKS: ClassVar = ("--encoder", "the classes' names", "the weight of the classes' names")

    @property
    def shown(self) -> int:
        return len(self.rows)

    def tell(self) -> None:
        whole, names, weight = self.CHECKS
        if len(self.flat) > self.reads_names:
            notices.skip(whole, "it cannot tell these classes apart, and counts for nothing")
        elif NAMES in self.flat:
            notices.skip(names, "they tell the encoder nothing here. Readable ones go under [names]")
        elif self.reads_names and not self.has_labels:
            notices.skip(weight, "without a --reference, it rests on the model's answers")


@dataclass(frozen=True)
class Ranking:
    """One entry for each readable row of the pool, in the pool's order."""

    rows: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    score: np.ndarray
    """Higher is more likely wrong."""
    suspected: np.ndarray
    """The likeliest class other than the predicted one."""
    group: np.ndarray | None = None
    """Near-duplicates share a number."""
    revise: "Callable[[Mapping[int, Label]], Ranking] | None" = None
    """Where the method can learn: the ranking after these answers, each a row's class."""
    weights: Mapping[str, float] | None = None
    """Where the method weighs several signals."""
    belief: Belief | None = None
    """Where the score is one minus a belief in the model's answer."""
    advice: EncoderUse | None = None

    @classmethod
    def of(cls, records: Records, score: np.ndarray) -> "Ranking":
        return cls(records["row"], records["predicted"], records["confidence"], score, records["runner_up"])

    def given(self, answers: Mapping[int, Label]) -> "Ranking":
        return self.revise(answers) if self.revise and answers else self

    def order(self, answered: Collection[int] = ()) -> np.ndarray:
        """The unanswered entries in the order to label. Repeats of a near-duplicate come last."""
        done = np.isin(self.rows, list(answered))
        order = np.argsort(-np.where(done, np.inf, self.score), kind="stable")
        if self.group is not None:
            first = np.zeros(len(order), bool)
            first[np.unique(self.group[order], return_index=True)[1]] = True
            order = np.concatenate([order[first], order[~first]])
        return order[~done[order]]


class Ranker(ABC):
    """A task's method `auto`."""

    @staticmethod
    @abstractmethod
    def rank(request: RankingRequest) -> Ranking: ...


def outcome(head: Head, logits: Tensor) -> dict[str, Tensor]:
    """The records that every method keeps."""
    if not logits.isfinite().all():
        raise InputError("the model's outputs are NaN or infinite, though not on any input alone. Try --batch-size 1.")
    predicted = head.decide(logits)
    decisions = {"predicted": predicted, "runner_up": head.aim(predicted, head.failure_mode(logits, predicted))}
    return {name: v.int() if v.ndim == 1 else v for name, v in decisions.items()} | {
        "confidence": head.confidence(logits)
    }
