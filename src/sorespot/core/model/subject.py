"""The model under test: an encoder, and the head that says what its outputs mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sorespot.core import store
from sorespot.core.card import Card
from sorespot.core.data.source import Source
from sorespot.core.model.budget import Budget
from sorespot.core.model.encoder import Encoder, Reduce
from sorespot.core.model.layers import Edit, Layer
from sorespot.core.predictor import Predictor
from sorespot.core.task import HeadTask


@dataclass(frozen=True)
class Trace:
    logits: Tensor
    values: list[Tensor]
    """One for each layer that was read."""


class Subject(Predictor):
    task: HeadTask
    card: Card

    def __init__(self, encoder: Encoder) -> None:
        """It takes what `encoder` takes. `subject_of` gives the subject that its task calls for."""
        self.encoder = encoder
        self.task = encoder.task
        self.head = encoder.task.head(encoder)
        self.budget = Budget.of(encoder)
        self.card = encoder.card
        self.name = encoder.name
        self.device = encoder.device
        self.medium = encoder.medium
        self.classes = self.head.classes
        self.viewer: Subject = self
        """What looks at the inputs. For a model that cannot be run, it is another."""
        self.has_embedding = encoder.embedding is not None

    @property
    def path(self) -> Path | None:
        return self.encoder.origin.path

    @property
    def is_cacheable(self) -> bool:
        return not self.encoder.random_outputs

    @property
    def is_large(self) -> bool:
        return self.budget.is_large

    @property
    def batch_size(self) -> int:
        return self.encoder.batch_size

    def halve_batch_size(self) -> None:
        self.encoder.batch_size //= 2

    def require_running(self, purpose: str) -> None:
        self.encoder.require("new inputs", purpose, "Give the model itself.")

    @property
    def threshold(self) -> object:
        return self.card.threshold

    @property
    def trained_on(self) -> str | None:
        return self.card.trained_on

    def reader_of(self, source: Source) -> "Subject":
        """The part of it that takes those rows."""
        return self

    def answers(self, source: Source) -> np.ndarray:
        """Which rows it may have an answer for."""
        return np.ones(len(source), bool)

    def adopt_threshold(self, threshold: float) -> None:
        self.card = self.card.model_copy(update={"threshold": threshold})
        self.encoder = self.encoder.with_card(self.card)
        self.head = self.task.head(self.encoder)
        for stale in ("fingerprint", "format_1_fingerprint", "behaviour"):
            vars(self).pop(stale, None)

    def trace(
        self,
        x: Tensor,
        read: Sequence[Layer] = (),
        edits: Sequence[Edit] = (),
        reduce: Reduce | None = None,
        grad: bool = False,
    ) -> Trace:
        outputs, values = self.encoder.trace(x, read, edits, reduce, grad)
        return Trace(self.head.logits(outputs), values)

    def logits(self, x: Tensor, grad: bool = False) -> Tensor:
        return self.trace(x, grad=grad).logits

    def logits_given(self, x: Tensor, layer: Layer, values: Tensor, grad: bool = False) -> Tensor:
        return self.head.logits(self.encoder.outputs_given(x, layer, values, grad))

    def predict(self, x: Tensor) -> Tensor:
        return self.head.decide(self.logits(x))

    def embed(self, x: Tensor, grad: bool = False) -> tuple[Tensor, Tensor]:
        """Logits and embeddings. Where neurons cannot be read, the logits stand in."""
        if self.encoder.embedding is None:
            logits = self.logits(x, grad)
            return logits, logits - logits.mean(1, keepdim=True)
        trace = self.trace(x, [self.encoder.embedding], grad=grad)
        return trace.logits, trace.values[0].flatten(1)

    def gradient(self, x: Tensor, objective: Callable[[Tensor, slice], Tensor]) -> tuple[Tensor, Tensor]:
        """Logits, and each input's gradient of `objective(logits, rows)`, a value for each row."""
        logits = []
        slopes = []
        for start in range(0, len(x), self.encoder.batch_size):
            rows = slice(start, start + self.encoder.batch_size)
            with torch.enable_grad():
                point = x[rows].detach().to(self.device).requires_grad_()
                scores = self.logits(point, grad=True)
                slopes.append(torch.autograd.grad(objective(scores, rows).sum(), point)[0].nan_to_num(0, 0, 0))
            logits.append(scores.detach())
        return torch.cat(logits), torch.cat(slopes)

    @cached_property
    def fingerprint(self) -> str:
        """Of what decides its predictions. Run folders store it, so it must not change between releases."""
        if not self.format_1_is_ambiguous:
            return self.format_1_fingerprint
        return store.fingerprint(self.format_1_fingerprint, *self._unseen)

    @property
    def format_1_is_ambiguous(self) -> bool:
        """Whether a model that predicts otherwise could have the same `format_1_fingerprint`."""
        return bool(self._unseen)

    @cached_property
    def _unseen(self) -> Sequence[str]:
        return self.encoder.unseen_by_format_1()

    @cached_property
    def format_1_fingerprint(self) -> str:
        """As run folders of format 1 store it: of the plain weights, the classes and the preprocessing."""
        settings = sorted(self.card.inputs.model_dump(exclude_defaults=True, exclude={"crop_rounding"}).items())
        if self.card.features:
            settings.append(("features", sorted(self.card.features.model_dump(exclude_defaults=True).items())))
        if self.card.threshold is not None:
            settings.append(("threshold", self.card.threshold))
        settings += self.card.model_dump(include={"task"}, exclude_defaults=True).items()
        if self.classes.are_some:
            settings.append(("keep", self.classes.outputs))
        return store.fingerprint(self.encoder.weights_fingerprint(), self.classes.own_names, settings)

    @cached_property
    def behaviour(self) -> str:
        """The model's key in the cache: its fingerprint, its card, the user's code, and its outputs on a probe."""
        card = self.card.model_dump(exclude={"model", "weights", "trained_on"})
        probed = self.logits(self.medium.probes(1)).cpu().numpy()
        return store.fingerprint(self.fingerprint, card, probed, self.encoder.code_key())


def subject_of(encoder: Encoder) -> Subject:
    return encoder.task.subject(encoder)
