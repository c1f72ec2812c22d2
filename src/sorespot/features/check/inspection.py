"""What `check` asks of a task: a trial of the model's card on data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sorespot.core.data import Source
from sorespot.core.preflight import Finding, Problem
from sorespot.core.runs.report import Section


@dataclass(frozen=True)
class CheckedData:
    role: str
    source: Source
    found: Finding


class Inspection(ABC):
    measure: str
    """That of a finding's score, for a sentence."""
    next: tuple[str, str]
    """What to do once the card is sound, and the command."""

    def __init__(self, runner: Any) -> None:
        self.runner = runner

    def problems_of_the_model(self) -> list[Problem]:
        """Those that show without data."""
        return []

    @abstractmethod
    def examined(self, source: Source, use_labels: bool) -> Finding: ...

    @abstractmethod
    def scores(self, score: float | None, threshold: object) -> dict[str, object]:
        """A finding's figures, under the summary's names."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """Of the model itself."""

    def notes(self) -> list[str]:
        return []

    def figures(self) -> list[tuple[str, str]]:
        return []

    @abstractmethod
    def sections(self, checked: Sequence[CheckedData]) -> list[Section]: ...
