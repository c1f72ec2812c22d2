"""What `diagnose` asks of a task."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from sorespot.core.runs.session import Session

if TYPE_CHECKING:
    from sorespot.features.diagnose import Diagnosis


class Diagnoser(ABC):
    @staticmethod
    @abstractmethod
    def diagnose(session: Session, data: Any, train: Any, effort: float, cluster: str | None) -> "Diagnosis": ...
