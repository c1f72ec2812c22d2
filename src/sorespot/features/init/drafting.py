"""What `init` asks of a task: a model under the card that suits its data best."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from sorespot.core.model import Recipe
from sorespot.core.notices import Notices
from sorespot.core.predictor import Predictor


class Drafted(ABC):
    model: Predictor
    score: float | None
    """The check's measure under that card, where the data has labels."""
    notes: Sequence[str]

    @classmethod
    @abstractmethod
    def of(cls, recipe: Recipe, data: Any, seed: int, noticed: Notices) -> Self: ...

    @abstractmethod
    def card_bytes(self, folder: Path | None) -> bytes:
        """With a `folder`, the paths near it are written relative to it."""
