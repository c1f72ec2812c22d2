"""An embedding model as a judge of trials: its one output is the cosine of a pair's two embeddings."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.card import Card
from sorespot.core.data.source import Source
from sorespot.core.errors import InputError
from sorespot.core.model.encoder import Encoder, Reduce, Traced
from sorespot.core.model.layers import Edit, Layer
from sorespot.core.model.subject import Subject
from sorespot.tasks.verification.pairs import Pairs
from sorespot.tasks.verification.trials import Trials

_REMEMBERED = 4096


def unit_embeddings(encoder: Encoder, outputs: Tensor) -> Tensor:
    """A final squash is taken off a classifier, but it is part of an embedding."""
    if encoder.ending_removed and encoder.ending:
        outputs = outputs.sigmoid() if encoder.ending == "sigmoid" else getattr(outputs, encoder.ending)(1)
    return F.normalize(outputs, dim=1)


@cache
def _multipliers(count: int, device: torch.device) -> Tensor:
    return (2 * torch.randint(2**62, (count,), generator=torch.Generator().manual_seed(0)) + 1).to(device)


def _hashes(x: Tensor) -> list[int]:
    """Of each input's bits, by multiplying and adding modulo 2**64. Only these leave the device."""
    bits = x.float().flatten(1).contiguous().view(torch.int16)
    return (bits * _multipliers(bits.shape[1], x.device)).sum(1).tolist()


class Comparer(Encoder):
    """Neurons, edits and gradients are those of the pair's first half. The second is embedded once, and remembered."""

    def __init__(self, embedder: Encoder) -> None:
        if embedder.probed.shape[1] < 2:
            raise InputError(f"{embedder.name}: gives one number, and verification needs an embedding. Check its task.")
        vars(self).update(vars(embedder))
        self.embedder = embedder
        self.medium = Pairs(embedder.medium)
        self._against: dict[int, Tensor] = {}

    @property
    def batch_size(self) -> int:
        return self.embedder.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self.embedder.batch_size = size

    @cached_property
    def key_layers(self) -> tuple[Layer, ...]:
        return self.embedder.key_layers

    @cached_property
    def default_layer(self) -> Layer:
        return self.embedder.default_layer

    def with_card(self, card: Card) -> Self:
        return type(self)(self.embedder.with_card(card))

    def copy(self) -> Self:
        return type(self)(self.embedder.copy())

    def weights_fingerprint(self) -> str:
        return self.embedder.weights_fingerprint()

    def unseen_by_format_1(self) -> Sequence[str]:
        return self.embedder.unseen_by_format_1()

    def _embedded(self, x: Tensor) -> Tensor:
        keys = _hashes(x.detach())
        if len(self._against) > _REMEMBERED:
            self._against.clear()
        if new := {key: row for row, key in enumerate(keys) if key not in self._against}:
            outputs = self.embedder.outputs(x[list(new.values())].detach())
            self._against |= dict(zip(new, unit_embeddings(self.embedder, outputs)))
        return torch.stack([self._against[key] for key in keys])

    def _cosines(self, outputs: Tensor, x: Tensor) -> Tensor:
        if not len(x):
            return outputs[:, :1]
        against = self._embedded(x[:, 1]).repeat(len(outputs) // len(x), 1)
        return (unit_embeddings(self.embedder, outputs) * against).sum(1, keepdim=True)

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
            outputs, values = self.embedder.trace(x[:, 0], read, edits, reduce, grad)
            return self._cosines(outputs, x), values

    def outputs_given(self, x: Tensor, layer: Layer, values: Tensor, grad: bool = False) -> Tensor:
        with torch.set_grad_enabled(grad):
            return self._cosines(self.embedder.outputs_given(x[:, 0], layer, values, grad), x)


class Verifier(Subject):
    def __init__(self, encoder: Encoder) -> None:
        self._embedding = encoder.embedder if isinstance(encoder, Comparer) else encoder
        super().__init__(Comparer(self._embedding))

    @cached_property
    def embedder(self) -> Subject:
        """It takes one image or clip, and its logits are unit embeddings, whatever the threshold."""
        return Subject(self._embedding.with_card(self.card.model_copy(update={"threshold": None})))

    def reader_of(self, source: Source) -> Subject:
        return self if isinstance(source, Trials) else self.embedder


def embedder_of(subject: Subject) -> Subject:
    return subject.embedder if isinstance(subject, Verifier) else subject
