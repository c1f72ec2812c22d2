"""The one wrapper around a model under test."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from sorespot import notices, store
from sorespot.card import Card
from sorespot.data.classes import Classes
from sorespot.errors import InputError, UnsupportedError, suggestion
from sorespot.media import Medium, medium_of
from sorespot.model import roles, tasks
from sorespot.model.layers import Edit, Layer, override

Capability = Literal["neurons", "overrides", "gradients", "training"]
Reduce = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Trace:
    logits: Tensor
    values: list[Tensor]
    """One for each layer that was read."""


@dataclass(frozen=True)
class Origin:
    """Where a model came from, and how to run it."""

    card: Card
    name: str
    path: Path | None = None
    device: str = "cpu"
    batch_size: int | None = None


class Subject(ABC):
    """Takes inputs in input units, on any device, and gives logits and neurons on its own device."""

    layers: tuple[Layer, ...] = ()
    embedding: Layer | None = None
    """The input of the last linear layer."""
    fixed_batch: int | None = None
    smallest_batch = 1
    largest_batch: int | None = None
    random_outputs = False
    batch_dependent = False
    """Whether the model's answer depends on the rest of its batch. If so, each input is run alone."""
    _rounding = 1e-3
    """How far, as a share of the largest, scores may move with the order of the arithmetic."""

    def __init__(self, origin: Origin) -> None:
        self.origin, self.card, self.name = origin, origin.card, origin.name
        self.device = torch.device(origin.device)
        self.medium: Medium = medium_of(origin.card)
        self.lacks: dict[Capability, str] = {}
        """What the model cannot do, and why."""

    @abstractmethod
    def _forward(self, x: Tensor, read: Sequence[Layer], edits: Sequence[Edit], reduce: Reduce | None) -> Trace:
        """One batch. Its `logits` are the model's scores, with a final softmax removed where possible."""

    @abstractmethod
    def _weights_fingerprint(self) -> str: ...

    def _unseen_by_format_1(self) -> Sequence[str]:
        """Digests of whatever else decides its predictions. They must be the same on every machine."""
        return ()

    def _finish(self, scores: Tensor, ending: str | None = None) -> None:
        """Settle the classes and the batch size from the model's scores on the probes.

        `ending` is the model's last operation, if that is "sigmoid", "softmax" or "log_softmax".
        """
        if not scores.isfinite().all():
            raise InputError(f"{self.name}: its outputs are NaN or infinite. Check its weights, mean and std.")
        headless = bool(self.layers) and self.embedding is None
        tasks.require_classifier(self.name, self.card, scores, ending, headless)
        count = max(2, scores.shape[1])
        names = self.card.classes or tuple(map(str, range(count)))
        if len(names) != count:
            raise InputError(
                f"{self.name}: the model tells {count} classes apart, but {len(names)} are named. "
                "Name one for each output, in order."
            )
        self.classes = Classes(names)
        sums_to_one = tasks.are_probabilities(scores)
        self._probabilities = self.card.output == "probabilities" or (self.card.output == "auto" and sums_to_one)
        self.batch_size: int = self.origin.batch_size or self._fastest_batch()
        if not self.layers:
            self.lacks.setdefault("neurons", "no layer of it can be read")
            self.lacks.setdefault("overrides", self.lacks["neurons"])
        self._check_repeatability()

    def _check_repeatability(self) -> None:
        """The same probe must get the same answer twice, and also in another place and in other company."""
        strong, middle, weak = self.medium.probes(3)
        x = torch.stack([weak, strong])
        plain = self.logits(x)
        self.random_outputs = not torch.allclose(plain, self.logits(x), atol=1e-4, rtol=1e-3)
        if self.random_outputs:
            notices.warn(f"{self.name} gives random outputs even in eval mode, so results will not repeat.")
            # Under one seed, the same place gets the same noise.
            here, there = (self._seeded_logits(torch.stack([other, weak]))[1] for other in (strong, middle))
            if not torch.equal(there, self._seeded_logits(torch.stack([middle, weak]))[1]):
                return
        else:
            here, there = plain[0], self.logits(torch.stack([middle, weak]))[1]
        if (here - there).abs().max() <= self._rounding * here.abs().max() + 1e-6:
            return
        cause = (
            f"{self.name}: its answer for an input depends on the other inputs in the batch, as it does with "
            "statistics over the batch, dynamic quantisation, or an export in training mode"
        )
        if (self.fixed_batch or self.smallest_batch) > 1:
            raise UnsupportedError(
                f"{cause}, and it cannot run one input alone. Export it after model.eval(), or for a batch of one."
            )
        self.batch_dependent, self.fixed_batch = True, 1
        notices.warn(f"{cause}. Each input is run alone, which is slower, and results hold for a batch of one.")

    def _seeded_logits(self, x: Tensor) -> Tensor:
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            torch.manual_seed(0)
            return self.logits(x)

    def _fastest_batch(self) -> int:
        """On a CPU, one whose widest layer fits in the cache."""
        widest = max(prod(shape) for shape in [self.medium.shape, *(layer.shape for layer in self.layers)])
        room = 2**20 if self.device.type == "cpu" else 2**25
        return min(max(room // widest, 4), 4096)

    @property
    def read_size(self) -> int:
        """Several batches are read at once: mutation and bookkeeping cost less in bulk."""
        return self.batch_size * (8 if self.device.type == "cpu" else 4)

    def can(self, capability: Capability) -> bool:
        return capability not in self.lacks

    def require(self, capability: Capability, purpose: str, cure: str = "") -> None:
        if not self.can(capability):
            raise UnsupportedError(
                f"{self.name}: {purpose} needs {capability}, but {self.lacks[capability]}. "
                f"{cure or 'Give the model as a PyTorch class with its weights.'}"
            )

    def trace(
        self,
        x: Tensor,
        read: Sequence[Layer] = (),
        edits: Sequence[Edit] = (),
        reduce: Reduce | None = None,
        grad: bool = False,
    ) -> Trace:
        """Run `x` in batches. `reduce` shrinks each layer's values as soon as they appear."""
        parts = []
        size = self.fixed_batch or max(self.smallest_batch, min(self.batch_size, self.largest_batch or self.batch_size))
        fewest = self.fixed_batch or self.smallest_batch
        with torch.set_grad_enabled(grad):
            for start in range(0, len(x), size):
                rows: slice | Tensor = slice(start, start + size)
                if start + fewest > len(x):
                    rows = torch.arange(start, start + fewest).clamp_max(len(x) - 1)
                parts.append(self._forward(x[rows].to(self.device), read, [edit[rows] for edit in edits], reduce))
            if not parts:
                one = self.trace(self.medium.probes(1), read, (), reduce)
                return Trace(one.logits[:0], [values[:0] for values in one.values])
            columns = zip(*([part.logits, *part.values] for part in parts))
            scores, *values = ((torch.cat(c) if len(c) > 1 else c[0])[: len(x)] for c in columns)
            return Trace(self._as_logits(scores), values)

    def logits(self, x: Tensor, grad: bool = False) -> Tensor:
        return self.trace(x, grad=grad).logits

    def logits_given(self, x: Tensor, layer: Layer, values: Tensor, grad: bool = False) -> Tensor:
        """With `layer` overridden. `values` may hold several batches for `x`, one after another."""
        inputs = x.repeat(len(values) // len(x), *[1] * (x.ndim - 1))
        return self.trace(inputs, edits=[override(layer, values)], grad=grad).logits

    def predict(self, x: Tensor) -> Tensor:
        return self.logits(x).argmax(1)

    def embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and embeddings. Where neurons cannot be read, the logits stand in."""
        if self.embedding is None:
            logits = self.logits(x)
            return logits, logits - logits.mean(1, keepdim=True)
        trace = self.trace(x, [self.embedding])
        return trace.logits, trace.values[0].flatten(1)

    def gradient(self, x: Tensor, objective: Callable[[Tensor, slice], Tensor]) -> tuple[Tensor, Tensor]:
        """Logits, and each input's gradient of `objective(logits, rows)`, a value for each row."""
        logits, slopes = [], []
        for start in range(0, len(x), self.batch_size):
            rows = slice(start, start + self.batch_size)
            with torch.enable_grad():
                point = x[rows].detach().to(self.device).requires_grad_()
                scores = self.logits(point, grad=True)
                slopes.append(torch.autograd.grad(objective(scores, rows).sum(), point)[0].nan_to_num(0, 0, 0))
            logits.append(scores.detach())
        return torch.cat(logits), torch.cat(slopes)

    def _as_logits(self, scores: Tensor) -> Tensor:
        if scores.shape[1] > 1:
            return scores.clamp_min(1e-38).log() if self._probabilities else scores
        lead = scores.logit(1e-7) if self._probabilities else scores
        return torch.cat([torch.zeros_like(lead), lead], 1)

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
        return self._unseen_by_format_1()

    @cached_property
    def format_1_fingerprint(self) -> str:
        """As run folders of format 1 store it: of the plain weights, the classes and the preprocessing."""
        inputs = self.card.image or self.card.audio
        assert inputs
        settings = sorted(inputs.model_dump(exclude_defaults=True, exclude={"crop_rounding"}).items())
        return store.fingerprint(self._weights_fingerprint(), self.classes.names, settings)

    @cached_property
    def behaviour(self) -> str:
        """Stricter, for the cache: outputs on probes catch a change of code that leaves the weights alone."""
        card = self.card.model_dump(exclude={"model", "weights", "trained_on"})
        return store.fingerprint(self.fingerprint, card, self.logits(self.medium.probes(1)).cpu().numpy())

    def passes_in(self, seconds: float) -> int:
        """Roughly how many inputs it runs in that time. Judged by size and never timed, so results repeat."""
        inputs = prod(self.medium.shape)
        values = sum(prod(layer.shape) for layer in self.layers) + 4 * inputs if self.layers else 100 * inputs
        return max(1, int(seconds * (5e8 if self.device.type == "cpu" else 1e10) / values))

    def layer(self, name: str) -> Layer:
        """By its full name, or by a module's path, which means the last layer inside that module."""
        self.require("neurons", "--layer", "Leave it out.")
        inside = [layer for layer in self.layers if layer.name.startswith((f"{name}:", f"{name}."))]
        if found := [layer for layer in self.layers if layer.name == name] or inside:
            return found[-1]
        raise InputError(
            f'{self.name}: has no layer "{name}"; `sorespot check` lists them. '
            f"{suggestion(name, (layer.name for layer in self.layers))}"
        )

    @cached_property
    def activations(self) -> tuple[Layer, ...]:
        """The layers that are neurons in the usual sense, or failing those, any."""
        return tuple(layer for layer in self.layers if layer.kind == "activation") or self.layers

    @cached_property
    def key_layers(self) -> tuple[Layer, ...]:
        """The players of Shapley games."""
        layers = (self.layer(self.card.layer),) if self.card.layer else roles.crossed_activations(self)
        roles.warn_if_idle(self, layers)
        return layers

    @cached_property
    def default_layer(self) -> Layer:
        """The one whose sensitivity is measured."""
        return self.layer(self.card.layer) if self.card.layer else roles.last_spread_layer(self)
