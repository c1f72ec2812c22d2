"""What a selection method is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sorespot.data import Source
from sorespot.data.labelled import Labelled
from sorespot.errors import InputError
from sorespot.passes import Runner
from sorespot.passes.runner import Measure
from sorespot.store import Records


@dataclass(frozen=True)
class Task:
    runner: Runner
    pool: Source
    reference: Labelled | None = None
    originals: Source | None = None
    answers: Mapping[int, int] = field(default_factory=dict)
    """Pool row to the class that the user gave it."""
    needed: int = 0
    """How many rows from the top of the ranking will be used, counting those answered."""

    def key(self, *options: object) -> str | None:
        reference = self.reference
        sources = [self.pool, reference and reference.source, self.originals]
        return self.runner.cache_key(sources, reference and reference.y, *options)

    def over_pool(self, measure: Measure, name: str) -> Records:
        return self.runner.measure(self.pool, measure, name, key=self.key())

    def require_reference(self, method: str) -> Labelled:
        if self.reference is None:
            raise InputError(f"{method} compares the pool with labelled inputs. Give them with --reference.")
        return self.reference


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
    embedded: np.ndarray | None = None
    """The entries that have an embedding, from which near-duplicates are found."""
    embedding: np.ndarray | None = None

    @classmethod
    def of(cls, records: Records, score: np.ndarray) -> "Ranking":
        return cls(records["row"], records["predicted"], records["confidence"], score, records["runner_up"])


def outcome(logits: Tensor) -> dict[str, Tensor]:
    """The records that every method keeps."""
    if not logits.isfinite().all():
        raise InputError("the model's outputs are NaN or infinite on some inputs. Run `sorespot check`.")
    predicted = logits.argmax(1)
    runner_up = logits.scatter(1, predicted[:, None], -torch.inf).argmax(1)
    return {"predicted": predicted.int(), "runner_up": runner_up.int(), "confidence": logits.softmax(1).amax(1)}
