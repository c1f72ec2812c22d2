"""What `generate` asks of a task: a search from some seeds, and the tests that it finds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sorespot.core.data import Source
from sorespot.core.encoders import Pretrained
from sorespot.core.medium import Medium
from sorespot.core.runs.folder import Files
from sorespot.core.runs.report import Next, Report
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import Stop
from sorespot.features.generate.mildness import Mildness
from sorespot.features.generate.recognition import Recognition


@dataclass(frozen=True)
class SearchRequest:
    runner: Any
    seeds: Source
    rows: np.ndarray
    bound: Bound
    method: str
    steps: int | None
    stop: Stop
    cluster: str | None
    encoders_for: Callable[[Medium], Sequence[Pretrained]]


class Searched(ABC):
    x: np.ndarray
    """For each test, as are the next five."""
    y: np.ndarray
    ids: Sequence[str]
    seed_ids: Sequence[str]
    predicted: Sequence[str]
    strengths: np.ndarray
    unrecognised: Sequence[str]
    """The ids of the tests that a second opinion no longer recognises."""
    recognition: Recognition
    mildness: Mildness | None
    """Of a natural search."""
    stopped_after: tuple[int, int] | None
    """Where time ran out, or it was interrupted: the seeds that it reached, and all."""

    @classmethod
    @abstractmethod
    def strata(cls, model: Any, seeds: Source) -> np.ndarray:
        """A number for each row. Seeds are spread over these."""

    @classmethod
    @abstractmethod
    def usual_seeds(cls, model: Any, seeds: Source) -> tuple[int | None, int | None]:
        """The `limit` and the `sample` where neither is given."""

    @classmethod
    @abstractmethod
    def seeds_of_a_scan(cls, model: Any, seeds: Source, effort: float) -> int: ...

    @classmethod
    @abstractmethod
    def of(cls, request: SearchRequest) -> Self: ...

    @abstractmethod
    def summary(self) -> dict[str, Any]: ...

    @abstractmethod
    def files(self) -> Files: ...

    @abstractmethod
    def report(self, step: Next) -> Report: ...
