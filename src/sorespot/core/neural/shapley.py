"""Each neuron's share of the change in loss between a seed and its perturbed twin.

The players are one layer's channels. A coalition's worth is the loss when its members take their
values under the twin, and the others keep their values under the seed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import comb

import torch
from torch import Tensor

from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.model.layers import Edit, Layer, channel_sums

MAX_EXACT_PLAYERS = 16
PATH_STEPS = 4

Loss = Callable[[Tensor, Tensor], Tensor]
"""From logits and the truth to one value for each input; higher is worse."""
Worth = Callable[[Tensor], Tensor]
"""From coalitions, as a (coalitions, players) mask, to the worth of each."""


def exact_values(worth: Worth, players: int) -> Tensor:
    if players > MAX_EXACT_PLAYERS:
        raise InputError(
            f"exact Shapley values take 2^{players} passes for a layer of {players} neurons; the limit is "
            f"{MAX_EXACT_PLAYERS} neurons. Choose a smaller --layer, or --estimator sampling."
        )
    codes = torch.arange(2**players)
    bits = 1 << torch.arange(players)
    members = (codes[:, None] & bits) > 0
    worths = worth(members).double().cpu()
    weights = torch.tensor(
        [1 / (players * comb(players - 1, size)) for size in range(players)] + [0], dtype=torch.double
    )
    gains = worths[codes[:, None] | bits] - worths[:, None]  # zero where the player is in already
    return (weights[members.sum(1), None] * gains).sum(0).float()


def sampled_values(worth: Worth, players: int, permutations: int, generator: torch.Generator) -> Tensor:
    """Unbiased. Every second order is the reverse of the one before, which cancels much of the noise."""
    total = torch.zeros(players)
    arrival = torch.arange(players)
    for index in range(permutations):
        arrival = players - 1 - arrival if index % 2 else torch.randperm(players, generator=generator)
        total += worth(arrival < torch.arange(players + 1)[:, None]).diff().cpu()[arrival]
    return total / permutations


@dataclass(frozen=True)
class Games:
    """One game for each row of `seeds`, `twins` and the true classes `y`."""

    subject: Subject
    seeds: Tensor
    twins: Tensor
    y: Tensor
    other_loss: Loss | None = None

    @property
    def loss(self) -> Loss:
        return self.other_loss or self.subject.head.log_odds

    def worth(self, layer: Layer, row: int) -> Worth:
        seed = self.seeds[row : row + 1]
        subject = self.subject
        calm, moved = subject.trace(torch.cat([seed, self.twins[row : row + 1]]), [layer]).values[0]

        def of_batch(members: Tensor) -> Tensor:
            mask = members.to(calm.device).view(*members.shape, *[1] * (calm.ndim - 1))
            logits = subject.logits_given(seed, layer, torch.where(mask, moved, calm))
            return self.loss(logits, self.y[row].expand(len(members)))

        return lambda members: torch.cat([of_batch(part) for part in members.split(subject.encoder.batch_size)])

    def exact(self, layer: Layer) -> Tensor:
        """(inputs, channels), like every estimator here."""
        return torch.stack([exact_values(self.worth(layer, row), layer.channels) for row in range(len(self.y))])

    def sampled(self, layer: Layer, permutations: int, keys: Sequence[int]) -> Tensor:
        generators = (torch.Generator().manual_seed(key) for key in keys)
        return torch.stack(
            [
                sampled_values(self.worth(layer, row), layer.channels, permutations, g)
                for row, g in enumerate(generators)
            ]
        )

    def path(self, layer: Layer, steps: int = PATH_STEPS) -> Tensor:
        """Integrated gradients, or the Aumann-Shapley value: each neuron's move times its mean gradient on the way."""
        return self.paths([layer], steps)

    def paths(self, layers: Sequence[Layer], steps: int) -> Tensor:
        """The same for the channels of several layers in turn, which share the passes of the seeds and the twins."""
        parts = []
        for seeds, twins, y in self._batches(max(1, self.subject.encoder.batch_size // steps)):
            ends = self.subject.trace(torch.cat([seeds, twins]), layers).values
            parts.append(torch.cat([self._integral(one, seeds, y, both, steps) for one, both in zip(layers, ends)], 1))
        return torch.cat(parts)

    def _integral(self, layer: Layer, seeds: Tensor, y: Tensor, ends: Tensor, steps: int) -> Tensor:
        before, after = ends.chunk(2)
        with torch.enable_grad():
            points = torch.cat([before.lerp(after, (step + 0.5) / steps) for step in range(steps)])
            logits = self.subject.logits_given(seeds, layer, points.requires_grad_(), grad=True)
            (slopes,) = slopes_of(self.loss(logits, torch.cat([y] * steps)), [points])
        return channel_sums((after - before) * sum(slopes.chunk(steps))) / steps

    def midpoint(self, layers: Sequence[Layer]) -> tuple[Tensor, list[Tensor]]:
        """The twins' logits, and a rough value for every layer at once from one gradient between the inputs."""
        logits = []
        parts = []
        for seeds, twins, y in self._batches(self.subject.encoder.batch_size):
            # A swarm's particles share a seed, which then needs only one pass.
            fresh = torch.cat([y.new_ones(1), (seeds[1:] != seeds[:-1]).flatten(1).any(1)]).bool()
            before = self.subject.trace(seeds[fresh], layers).values
            after = self.subject.trace(twins, layers)
            with torch.enable_grad():
                nudges = [torch.zeros_like(values, requires_grad=True) for values in after.values]
                edits = [Edit(layer, nudge) for layer, nudge in zip(layers, nudges)]
                middle = self.subject.trace((seeds + twins) / 2, edits=edits, grad=True).logits
                slopes = slopes_of(self.loss(middle, y), nudges)
            owner = fresh.cumsum(0) - 1
            logits.append(after.logits)
            parts.append([channel_sums((a - b[owner]) * slope) for a, b, slope in zip(after.values, before, slopes)])
        return torch.cat(logits), [torch.cat(column) for column in zip(*parts)]

    def _batches(self, size: int) -> "zip[tuple[Tensor, ...]]":
        return zip(*(tensor.split(size) for tensor in (self.seeds, self.twins, self.y)))


def slopes_of(loss: Tensor, points: Sequence[Tensor]) -> list[Tensor]:
    if not loss.requires_grad:  # nothing after these layers leads to the output
        return [torch.zeros_like(point) for point in points]
    return [s.detach().nan_to_num(0, 0, 0) for s in torch.autograd.grad(loss.sum(), points, materialize_grads=True)]
