"""The network under test: from inputs to raw outputs and neurons. What the outputs mean is the head's business."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Literal, Self

import torch
from torch import Tensor, nn

from sorespot.core import notices, randomness
from sorespot.core.card import Card
from sorespot.core.errors import InputError, UnsupportedError, suggestion
from sorespot.core.medium import Medium, medium_of
from sorespot.core.model import roles
from sorespot.core.model.exported import Loaded
from sorespot.core.model.layers import Edit, Layer, override
from sorespot.core.model.user_code import user_code_key
from sorespot.core.task import task_named

Capability = Literal[
    "neurons", "overrides", "gradients", "training", "new inputs", "every class's score", "confidences"
]
Reduce = Callable[[Tensor], Tensor]
Traced = tuple[Tensor, list[Tensor]]
"""The outputs, and the values of each layer that was read."""


@dataclass(frozen=True)
class Origin:
    """Where a model came from, and how to run it."""

    card: Card
    name: str
    path: Path | None = None
    device: str = "cpu"
    batch_size: int | None = None


class Encoder(ABC):
    """Takes inputs in input units, on any device, and gives outputs and neurons on its own device."""

    layers: tuple[Layer, ...] = ()
    embedding: Layer | None = None
    """The input of the last linear layer."""
    module: nn.Module = nn.Identity()
    """The user's own, where torch runs it."""
    fixed_batch: int | None = None
    smallest_batch = 1
    largest_batch: int | None = None
    random_outputs = False
    names_an_embedding = False
    """Whether the model itself calls its output so."""
    batch_dependent = False
    """Whether the model's answer depends on the rest of its batch. If so, each input is run alone."""
    _loaded = Loaded(module)
    rounding = 1e-3
    """How far, as a share of the largest, scores may move with the order of the arithmetic."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.card = origin.card
        self.name = origin.name
        self.task = task_named(origin.card.task)
        self.device = torch.device(origin.device)
        self.medium: Medium = medium_of(origin.card)
        self.lacks: dict[Capability, str] = {}
        """What the model cannot do, and why."""

    @abstractmethod
    def _forward(self, x: Tensor, read: Sequence[Layer], edits: Sequence[Edit], reduce: Reduce | None) -> Traced:
        """One batch. A final softmax or sigmoid is removed where possible."""

    @abstractmethod
    def weights_fingerprint(self) -> str: ...

    def unseen_by_format_1(self) -> Sequence[str]:
        """Digests of whatever else decides its predictions. They must be the same on every machine."""
        return ()

    def code_key(self) -> str:
        """Of the user's code and settings behind it. It is for the cache, and is never stored."""
        return user_code_key(replace(self._loaded, module=self.module))

    def imports(self) -> AbstractContextManager[None]:
        """Inside it, the model's code finds the modules beside it."""
        return self._loaded.imports()

    def copy(self) -> Self:
        """With weights of its own, where torch runs it."""
        raise NotImplementedError

    def with_card(self, card: Card) -> Self:
        """The same network, not examined again.

        So `card` may differ only in class names and in pixel values. At another size, only its outputs can be trusted.
        """
        twin = copy.copy(self)
        twin.origin = replace(self.origin, card=card)
        twin.card = card
        twin.medium = medium_of(card)
        return twin

    @property
    def _shape_advice(self) -> str:
        if self.card.image:
            return "Check the card's channels, size and layout."
        if self.card.features:
            return "Check bands, layout, channel and frames under [features], and the card's seconds."
        return (
            "Check the card's sample_rate and seconds. A model that takes a spectrogram needs [features], "
            "which `sorespot init MODEL DATA` writes."
        )

    def _finish(self, outputs: Tensor, ending: str | None, ending_removed: bool) -> None:
        """`outputs` are those on the probes. `ending` is "sigmoid", "softmax" or "log_softmax", if it ends in one."""
        if not outputs.isfinite().all():
            raise InputError(f"{self.name}: its outputs are NaN or infinite. Check its weights, mean and std.")
        self.probed = outputs
        self.ending = ending
        self.ending_removed = ending_removed
        self.batch_size: int = self.origin.batch_size or self._fastest_batch()
        if not self.layers:
            self.lacks.setdefault("neurons", "no layer of it can be read")
            self.lacks.setdefault("overrides", self.lacks["neurons"])
        self._check_repeatability()

    def _check_repeatability(self) -> None:
        """The same probe must get the same answer twice, and also in another place and in other company."""
        strong, middle, weak = self.medium.probes(3)
        x = torch.stack([weak, strong])
        plain = self.outputs(x)
        self.random_outputs = not torch.allclose(plain, self.outputs(x), atol=1e-4, rtol=1e-3)
        if self.random_outputs:
            notices.warn(f"{self.name} gives random outputs even in eval mode, so results will not repeat.")
            # Under one seed, the same place gets the same noise.
            here, there = (self._seeded_outputs(torch.stack([other, weak]))[1] for other in (strong, middle))
            if not torch.equal(there, self._seeded_outputs(torch.stack([middle, weak]))[1]):
                return
        else:
            here = plain[0]
            there = self.outputs(torch.stack([middle, weak]))[1]
        if (here - there).abs().max() <= self.rounding * here.abs().max() + 1e-6:
            return
        cause = (
            f"{self.name}: its answer for an input depends on the other inputs in the batch, as it does with "
            "statistics over the batch, dynamic quantisation, or an export in training mode"
        )
        if (self.fixed_batch or self.smallest_batch) > 1:
            raise UnsupportedError(
                f"{cause}, and it cannot run one input alone. Export it after model.eval(), or for a batch of one."
            )
        self.batch_dependent = True
        self.fixed_batch = 1
        notices.warn(f"{cause}. Each input is run alone, which is slower, and results hold for a batch of one.")

    def _seeded_outputs(self, x: Tensor) -> Tensor:
        with randomness.seeded(0, self.device):
            return self.outputs(x)

    def _fastest_batch(self, start: Layer | None = None) -> int:
        """On a CPU, one whose widest layer fits in the cache: of them all, or of those from `start` on."""
        shapes = [layer.shape for layer in self.layers if not start or layer.call >= start.call]
        widest = max(map(prod, [start.shape if start else self.medium.shape, *shapes]))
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
    ) -> Traced:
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
                parts.append(self.trace(self.medium.probes(1), read, (), reduce))
            columns = zip(*([outputs, *values] for outputs, values in parts))
            outputs, *values = ((torch.cat(c) if len(c) > 1 else c[0])[: len(x)] for c in columns)
            return outputs, values

    def outputs(self, x: Tensor, edits: Sequence[Edit] = (), grad: bool = False) -> Tensor:
        return self.trace(x, edits=edits, grad=grad)[0]

    def outputs_given(self, x: Tensor, layer: Layer, values: Tensor, grad: bool = False) -> Tensor:
        """With `layer` overridden. `values` may hold several batches for `x`, one after another."""
        return self.outputs(x.repeat(len(values) // len(x), *[1] * (x.ndim - 1)), [override(layer, values)], grad)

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
        return tuple(layer for layer in self.layers if layer.kind in ("activation", "recurrent")) or self.layers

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
