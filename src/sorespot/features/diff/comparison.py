"""What `diff` asks of a task: both models' decisions on the same data, and then what to show of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from sorespot.core.chance import Misfit
from sorespot.core.costs import MistakeCosts
from sorespot.core.data import Source
from sorespot.core.encoders import Pretrained
from sorespot.core.gate import Gate
from sorespot.core.passes import ChunkRunner
from sorespot.core.predictor import Predictor
from sorespot.core.runs.folder import Files
from sorespot.core.runs.report import InRun, Opens, Section
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.slices import Phrases
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.paired import Change
from sorespot.features.diff.verdict import what_would_decide
from sorespot.features.evaluate import Measure


@dataclass(frozen=True)
class Side:
    """The old model or the new one."""

    role: str
    name: str
    runner: ChunkRunner[Any]
    new_rows: Callable[[Source, np.ndarray], np.ndarray]
    """Of some rows, those that no repair of it trained on."""

    @property
    def model(self) -> Predictor:
        model: Predictor = self.runner.subject
        return model


@dataclass(frozen=True)
class Request:
    old: Side
    new: Side
    source: Source
    files: list[Any]
    """Of answers that are still to be read."""
    cluster: str | None
    """A comparison looks the column up once it has read the answers, as they may bring it."""
    seed: int
    """It orders the sample to label, so a later run goes on with the same one."""
    tolerance: float
    costs: MistakeCosts | None
    phrases: Phrases | None
    encoders: Sequence[Pretrained]
    rows: np.ndarray
    """Those to compare on: all, or the ones that a repair held out."""


class Details(ABC):
    """A task's own account of what changed."""

    OUTCOMES: ClassVar = ("fixed", "regressed")
    """As its viewer names them."""
    LABELLING: ClassVar[str]
    """How the sample gets its labels."""

    asked: np.ndarray
    """The rows to label, in order."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """Under "old" and "new" is what it adds about each model."""

    @abstractmethod
    def notes(self) -> Iterable[str]: ...

    @abstractmethod
    def figures(self) -> Iterable[tuple[str | Opens, str]]: ...

    @abstractmethod
    def sections(self, by_class: list[Section]) -> list[Section]:
        """With those on the classes in their place."""

    @abstractmethod
    def files(self) -> Files: ...

    @abstractmethod
    def gallery(self) -> Gallery: ...

    @abstractmethod
    def labels_to_give(self, given: list[str]) -> list[str | InRun]:
        """The next run's `--labels`, beside `--from` this one. `given` were this run's."""

    def advice(self, gate: Gate) -> Iterable[str]:
        """On what would decide."""
        return what_would_decide(gate, 0)

    def actions(self) -> list[tuple[str, str]]:
        return []

    @property
    def layers(self) -> Mapping[str, float]:
        """Each one's share of the blame."""
        return {}


class Comparison(ABC):
    request: Request

    NO_SLICES: ClassVar[str | None] = None
    """Why its details have none."""

    @classmethod
    def of(cls, request: Request) -> Self:
        """The old model settles what the cards leave open, and the new one is read in the same way."""
        settled = cls.settled(request)
        request.new.runner.subject.read_as(request.old.runner.subject.reading())
        return cls.compared(request, settled)

    @classmethod
    @abstractmethod
    def settled(cls, request: Request) -> Any:
        """Settle the old model's reading. What this returns goes to `compared`."""

    @classmethod
    @abstractmethod
    def compared(cls, request: Request, settled: Any) -> Self: ...

    @property
    @abstractmethod
    def clusters(self) -> Clusters:
        """Of the inputs that count."""

    @abstractmethod
    def misfits(self) -> tuple[Misfit | None, Misfit | None]:
        """The old model's and the new one's, where the labels can show any."""

    @abstractmethod
    def gate(self) -> Gate:
        """On the task's usual measures."""

    @abstractmethod
    def change_in(self, measure: Measure) -> Change: ...

    @abstractmethod
    def details(self, gate: Gate, budget: int | str | None, effort: float) -> Details: ...
