"""An embedding model as a judge of trials: its one output is the cosine of a pair's two embeddings."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import store
from sorespot.core.card import Card
from sorespot.core.errors import InputError
from sorespot.core.medium.pairs import Pairs
from sorespot.core.model.encoder import Encoder, Reduce, Traced
from sorespot.core.model.layers import Edit, Layer

_REMEMBERED = 4096


def unit_embeddings(encoder: Encoder, outputs: Tensor) -> Tensor:
    """A final squash is taken off a classifier, but it is part of an embedding."""
    if encoder.ending_removed and encoder.ending:
        outputs = outputs.sigmoid() if encoder.ending == "sigmoid" else getattr(outputs, encoder.ending)(1)
    return F.normalize(outputs, dim=1)


class Comparer(Encoder):
    """Neurons, edits and gradients are those of the pair's first half. The second is embedded once, and remembered."""

    def __init__(self, single: Encoder) -> None:
        if single.probed.shape[1] < 2:
            raise InputError(f"{single.name}: gives one number, and verification needs an embedding. Check its task.")
        vars(self).update(vars(single))
        self.single, self.medium = single, Pairs(single.medium)
        self._against: dict[str, Tensor] = {}

    @property
    def batch_size(self) -> int:
        return self.single.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self.single.batch_size = size

    @cached_property
    def key_layers(self) -> tuple[Layer, ...]:
        return self.single.key_layers

    @cached_property
    def default_layer(self) -> Layer:
        return self.single.default_layer

    def with_card(self, card: Card) -> Self:
        return type(self)(self.single.with_card(card))

    def weights_fingerprint(self) -> str:
        return self.single.weights_fingerprint()

    def unseen_by_format_1(self) -> Sequence[str]:
        return self.single.unseen_by_format_1()

    def _embedded(self, x: Tensor) -> Tensor:
        keys = [store.fingerprint(row) for row in x.detach().cpu().numpy()]
        if len(self._against) > _REMEMBERED:
            self._against.clear()
        if new := {key: row for row, key in enumerate(keys) if key not in self._against}:
            outputs = self.single.outputs(x[list(new.values())].detach())
            self._against |= dict(zip(new, unit_embeddings(self.single, outputs)))
        return torch.stack([self._against[key] for key in keys])

    def _cosines(self, outputs: Tensor, x: Tensor) -> Tensor:
        if not len(x):
            return outputs[:, :1]
        against = self._embedded(x[:, 1]).repeat(len(outputs) // len(x), 1)
        return (unit_embeddings(self.single, outputs) * against).sum(1, keepdim=True)

    def _forward(self, x: Tensor, read: Sequence[Layer], edits: Sequence[Edit], reduce: Reduce | None) -> Traced:
        return self.trace(x, read, edits, reduce, torch.is_grad_enabled())

    def trace(
        self,
        x: Tensor,
        read: Sequence[Layer] = (),
        edits: Sequence[Edit] = (),
        reduce: Reduce | None = None,
        grad: bool = False,
    ) -> Traced:
        with torch.set_grad_enabled(grad):
            outputs, values = self.single.trace(x[:, 0], read, edits, reduce, grad)
            return self._cosines(outputs, x), values

    def outputs_given(self, x: Tensor, layer: Layer, values: Tensor, grad: bool = False) -> Tensor:
        with torch.set_grad_enabled(grad):
            return self._cosines(self.single.outputs_given(x[:, 0], layer, values, grad), x)
