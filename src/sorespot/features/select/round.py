"""What `select` asks of a task: one round of inputs to label."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from sorespot.core.data import Source
from sorespot.core.runs.folder import Files
from sorespot.core.runs.report import InRun, Next, Report
from sorespot.core.runs.session import Session


@dataclass(frozen=True)
class RoundRequest:
    session: Session
    runner: Any
    """The session's, or one that works on a cluster."""
    pool: Source
    wanted: int
    """How many inputs to pick."""
    audited: int
    """How many more to draw for an audit."""
    method: str
    reference: Any
    originals: Any
    labels: Any
    cluster: str | None
    """A round looks the column up once it has read the answers, as they may bring it."""
    out: Path | None


class Round(ABC):
    LABELLING: ClassVar[str]
    """How the picks get their labels."""

    cluster: str | None
    ids: Sequence[str]
    """In the order to label, as are the next three."""
    predicted: Sequence[str]
    suspected: Sequence[str]
    scores: Sequence[float]
    audit_ids: Sequence[str] = ()

    @classmethod
    @abstractmethod
    def of(cls, request: RoundRequest) -> Self: ...

    @abstractmethod
    def labels_to_give(self, given: list[str]) -> list[str | InRun]:
        """The next command's `--labels`. `given` were this one's."""

    @abstractmethod
    def summary(self) -> dict[str, Any]: ...

    @abstractmethod
    def files(self) -> Files: ...

    @abstractmethod
    def report(self, step: Next) -> Report: ...
