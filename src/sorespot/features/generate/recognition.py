"""Which tests a second opinion no longer recognises either. Those may be unfair to the model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.encoders import Pretrained, Reader
from sorespot.core.errors import count
from sorespot.core.stats.rates import wilson

MOST_EXAMPLES = 200
"""Labelled inputs that an encoder is shown, besides the seeds that broke."""
UNRECOGNISED = "a second opinion does not recognise it either"
_LEAST_SKILL = 0.3  # a lucky guess recognises some seeds too, and would mark their tests at random


@dataclass(frozen=True)
class Question:
    """What one encoder sees of some labelled inputs, and of tests that were made from them."""

    known: Tensor
    y: np.ndarray
    seeds: np.ndarray
    """For each test: its seed's place among the known."""
    tests: Callable[[], Tensor]
    """They are only embedded for the opinion that is used."""
    names: Sequence[str] = ()
    """Of the classes, where a name can describe an input."""


class _Opinion(NamedTuple):
    source: str
    question: Question
    classify: Callable[[Tensor, np.ndarray], np.ndarray]
    """Inputs, each with the place of the known one that it was made from."""

    @property
    def answers(self) -> np.ndarray:
        return self.classify(self.question.known, np.arange(len(self.question.y)))

    @property
    def skill(self) -> float:
        """The share of a guess's errors that it surely avoids on the known inputs."""
        y = self.question.y
        answers = self.answers
        by_luck = sum((y == label).mean() * (answers == label).mean() for label in np.unique(y))
        least = wilson((answers == y).sum(), len(y))[0]
        return float((least - by_luck) / max(1 - by_luck, 1e-9))


def _nearest_mean(question: Question) -> Callable[[Tensor, np.ndarray], np.ndarray]:
    """An input's own seed is left out of its class's mean, or every test would pass for its twin."""
    classes, place, sizes = map(torch.from_numpy, np.unique(question.y, return_inverse=True, return_counts=True))
    known = question.known
    sums = known.new_zeros(len(classes), known.shape[1]).index_add_(0, place, known)

    def classify(x: Tensor, seeds: np.ndarray) -> np.ndarray:
        own = place[seeds]
        distances = torch.cdist(x, sums / sizes[:, None])
        others = (sums[own] - known[seeds]) / (sizes[own, None] - 1).clamp_min(1)
        distances[torch.arange(len(x)), own] = (x - others).norm(dim=1).masked_fill(sizes[own] == 1, torch.inf)
        return classes[distances.argmin(1)].numpy()

    return classify


def _opinions(encoder: Pretrained, question: Question) -> Iterator[_Opinion]:
    yield _Opinion(f"{encoder.name}, by the labelled inputs", question, _nearest_mean(question))
    if question.names and isinstance(encoder, Reader):
        texts = encoder.read_classes(question.names)
        yield _Opinion(f"{encoder.name}, by the classes' names", question, lambda x, _: (x @ texts.T).argmax(1).numpy())


@dataclass(frozen=True)
class Recognition:
    is_judged: np.ndarray
    """For each test: whether a second opinion recognised its seed."""
    is_unrecognised: np.ndarray
    """Whether it did, and does not recognise the test."""
    sources: Sequence[str] = ()

    @classmethod
    def none(cls, tests: int) -> "Recognition":
        return cls(np.zeros(tests, bool), np.zeros(tests, bool))

    @classmethod
    def of(cls, asked: Sequence[tuple[Pretrained, Question]]) -> "Recognition":
        """By the opinion that knows the labelled inputs best, if it knows them well enough."""
        best = max((opinion for pair in asked for opinion in _opinions(*pair)), key=lambda opinion: opinion.skill)
        question = best.question
        if best.skill < _LEAST_SKILL:
            return cls.none(len(question.seeds))
        truth = question.y[question.seeds]
        is_judged = best.answers[question.seeds] == truth
        return cls(is_judged, is_judged & (best.classify(question.tests(), question.seeds) != truth), [best.source])

    @classmethod
    def joined(cls, parts: Sequence[tuple[np.ndarray, "Recognition"]]) -> "Recognition":
        """Each part comes with the places of its tests."""
        order = np.concatenate([places for places, _ in parts]).argsort()
        return cls(
            np.concatenate([part.is_judged for _, part in parts])[order],
            np.concatenate([part.is_unrecognised for _, part in parts])[order],
            list(dict.fromkeys(source for _, part in parts for source in part.sources)),
        )

    def told(self) -> "Recognition":
        """Itself, once it is on record if it could judge nothing."""
        if not self.is_judged.any():
            why = "it cannot be shown to recognise the seeds, by the classes' names or by the labelled inputs"
            notices.skip("--encoder", f"no test is marked, as {why}")
        return self

    def cells(self) -> list[str]:
        """For tests.csv. Empty where the seed was not recognised."""
        return [str(bool(lost)).lower() if judged else "" for judged, lost in zip(self.is_judged, self.is_unrecognised)]

    def summary(self) -> dict[str, Any] | None:
        if not self.sources:
            return None
        judged = int(self.is_judged.sum())
        return {"by": list(self.sources), "judged": judged, "unrecognised": int(self.is_unrecognised.sum())}

    def notes(self) -> list[str]:
        if not self.is_judged.any():
            return []
        seeds = (
            f"A second opinion ({'; '.join(self.sources)}) recognises the seed of {self.is_judged.sum():,} of the "
            f"{count(len(self.is_judged), 'failure')}"
        )
        if not self.is_unrecognised.any():
            return [f"{seeds}, and the test in each of those."]
        return [
            f"{seeds}. In {self.is_unrecognised.sum():,} of those it no longer recognises the test, "
            "so these may be unfair. They are marked `unrecognised`."
        ]
