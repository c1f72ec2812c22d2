"""What every command may ask of a model under test, whatever its answers look like."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from sorespot.core.data import Source
from sorespot.core.task import Task

THRESHOLD_IN_USE = "threshold_in_use"
"""Its key in a run's summary."""


class Predictor(ABC):
    """A classifier, a verifier, a detector, or a file of predictions."""

    name: str
    task: Task
    card: BaseModel
    device: torch.device
    card_flags: tuple[str, ...] = ()
    """The flags that it was loaded with, for the commands that its reports suggest."""
    precision = "fp32"
    """What is asked of its passes over the data."""

    @property
    @abstractmethod
    def path(self) -> Path | None:
        """Of its card, or of its file."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Of what decides its predictions. Run folders store it, so it must not change between releases."""

    @property
    @abstractmethod
    def behaviour(self) -> str:
        """A stricter fingerprint, for the cache."""

    @property
    @abstractmethod
    def is_cacheable(self) -> bool:
        """Whether its answers are worth keeping, and would be the same next time."""

    @property
    @abstractmethod
    def is_large(self) -> bool:
        """Whether it costs so much that searches must be lean."""

    @property
    @abstractmethod
    def batch_size(self) -> int: ...

    @abstractmethod
    def halve_batch_size(self) -> None: ...

    @abstractmethod
    def require_running(self, purpose: str) -> None:
        """Refuse where only its predictions are known."""

    @property
    @abstractmethod
    def threshold(self) -> object:
        """The card's, or the one that it adopted. None where it has neither."""

    @abstractmethod
    def adopt_threshold(self, threshold: float) -> None: ...

    @property
    def trained_on(self) -> str | None:
        """The file that lists what a repair trained it on."""
        return None

    def reader_of(self, source: Source) -> Any:
        """The part of it that takes those rows."""
        return self

    def reading(self) -> dict[str, Any]:
        """What its card may leave open, and data settles. A run's summary keeps it."""
        return {THRESHOLD_IN_USE: self.threshold} if self.task.needs_threshold else {}

    def read_as(self, reading: Mapping[str, Any]) -> None:
        """Take an earlier model's `reading`. One that was fitted afresh would mend the faults that a gate looks for."""
        earlier = reading.get(THRESHOLD_IN_USE)
        if self.task.needs_threshold and self.threshold is None and earlier is not None:
            self.adopt_threshold(earlier)

    def tell_unused(self) -> None:  # noqa: B027
        """Say, once the work is done, which of its recorded predictions were for no input."""
