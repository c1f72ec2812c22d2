"""Removing the neurons that carry a backdoor.

The players are the rows of the weights: a convolution's channels, a linear layer's units, a norm's scales. An absent
neuron's row is zero, so what the game blames can be removed from the saved model.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from sorespot.core import notices
from sorespot.core.data.examples import Examples
from sorespot.core.model import Subject
from sorespot.core.search.triggers import Triggers
from sorespot.features.repair.retraining import copy_of

_ROUNDS = 8  # in each, blame is shared out anew
_CANDIDATES = 8  # groups of neurons tried in a round
_MOST_SHARE = 0.05  # of the neurons
_COALITIONS = 8  # for one estimate
_MOST_ABSENT = 0.2  # the share of neurons that a coalition may lack
_NEARLY_ABSENT = 0.05  # the gate of an absent one
_BLAMED_ON = 48  # stamped inputs
_SECONDS = 20  # at an effort of 1
_MOST_COST = 0.004  # of clean accuracy
_LEAST_GAIN = 0.1  # of accuracy under the trigger


class Neurons:
    """Of every layer with weights but the last, numbered in one run."""

    def __init__(self, subject: Subject) -> None:
        self.subject, named = subject, dict(subject.encoder.module.named_parameters())
        self.layers: dict[str, list[nn.Parameter]] = {}
        for name, weight in named.items():
            if name.endswith(".weight") and weight.ndim and weight.is_floating_point():
                bias = named.get(name.removesuffix("weight") + "bias")
                has_bias = bias is not None and bias.shape == weight.shape[:1]
                self.layers[name.removesuffix(".weight")] = (
                    [weight, bias] if has_bias and bias is not None else [weight]
                )
        if self.layers:
            self.layers.popitem()
        self.names = [(name, row) for name, tensors in self.layers.items() for row in range(len(tensors[0]))]

    def _rows(self, gates: Tensor) -> Iterator[tuple[nn.Parameter, Tensor]]:
        parts = gates.split([len(tensors[0]) for tensors in self.layers.values()])
        for tensors, part in zip(self.layers.values(), parts):
            yield from ((tensor, part.to(tensor).view(-1, *[1] * (tensor.ndim - 1))) for tensor in tensors)

    def scale(self, gates: Tensor) -> None:
        for tensor, gate in self._rows(gates):
            tensor.data.mul_(gate)

    @contextmanager
    def gated(self, gates: Tensor) -> Iterator[list[Tensor]]:
        """Gives the tensors as they were."""
        rows = list(self._rows(gates))
        whole = [tensor.data for tensor, _ in rows]
        for tensor, gate in rows:
            tensor.data = tensor.data * gate
        try:
            yield whole
        finally:
            for (tensor, _), data in zip(rows, whole):
                tensor.data = data

    def slopes(self, gates: Tensor, examples: Examples) -> Tensor:
        """Of the loss, by each neuron's gate."""
        tensors = [tensor for tensors in self.layers.values() for tensor in tensors]
        as_found = [tensor.requires_grad for tensor in tensors]
        with self.gated(gates) as whole, torch.enable_grad():
            for tensor in tensors:
                tensor.requires_grad_()
            loss = self.subject.head.log_odds(self.subject.logits(examples.x, grad=True), examples.y).mean()
            slopes = torch.autograd.grad(loss, tensors, materialize_grads=True)
        for tensor, trainable in zip(tensors, as_found):
            tensor.requires_grad_(trainable)
        parts = ((slope * data).reshape(len(data), -1).sum(1) for slope, data in zip(slopes, whole))
        return torch.cat([torch.stack([next(parts) for _ in tensors]).sum(0) for tensors in self.layers.values()]).cpu()


Blame = Callable[[Neurons, Tensor, Examples, Examples, torch.Generator], Tensor]
"""From the present gates, stamped inputs and their clean twins, to a score for each neuron."""


def shapley(neurons: Neurons, gates: Tensor, stamped: Examples, clean: Examples, generator: torch.Generator) -> Tensor:
    """Owen's estimate, over large coalitions alone: a network that lacks most of its neurons does nothing.

    A neuron that raises the loss under the trigger is blamed, and one that lowers it on clean inputs is excused.
    """
    values = torch.zeros_like(gates)
    for number in range(_COALITIONS):
        absent = torch.rand(len(gates), generator=generator) < _MOST_ABSENT * (number + 0.5) / _COALITIONS
        rows = slice(number, None, _COALITIONS)
        # At exactly zero, a ReLU would pass no gradient.
        values += neurons.slopes(gates * torch.where(absent, _NEARLY_ABSENT, 1), stamped[rows] + clean[rows])
    return values / _COALITIONS


def _accuracy(subject: Subject, examples: Examples) -> float:
    return float((subject.predict(examples.x) == examples.y).float().mean())


def gates_against(
    neurons: Neurons,
    stamped: Examples,
    clean: Examples,
    guard: Examples,
    allowed: float,
    seed: int,
    blame: Blame = shapley,
) -> Tensor:
    """Zero for the neurons to remove. Blame is shared out anew after each few, since others then take over.

    Together they may cost `allowed` of the accuracy on `guard`.
    """
    subject, generator = neurons.subject, torch.Generator().manual_seed(seed)
    gates, untried = torch.ones(len(neurons.names)), torch.ones(len(neurons.names), dtype=torch.bool)

    def accuracy(gates: Tensor, examples: Examples) -> float:
        with neurons.gated(gates):
            return _accuracy(subject, examples)

    least = accuracy(gates, guard) - allowed
    at_once = max(1, round(_MOST_SHARE * len(gates) / (_ROUNDS * _CANDIDATES)))
    for _ in range(_ROUNDS):
        scores = blame(neurons, gates, stamped, clean, generator).nan_to_num().masked_fill(~untried, -torch.inf)
        blamed = scores.argsort(descending=True)[: min(_CANDIDATES * at_once, int((scores > 0).sum()))]
        for some in blamed.split(at_once):
            untried[some] = False
            if accuracy(fewer := gates.index_fill(0, some, 0), guard) >= least:
                gates = fewer
        if accuracy(gates, stamped) >= least - 0.02:
            break
    return gates


def pruned(
    subject: Subject, triggers: Sequence[Triggers], clean: Examples, seed: int, effort: float
) -> tuple[Subject, int] | None:
    """A copy without the neurons that carry the triggers, and how many those are. None where it would be too slow."""
    shuffled = clean[torch.randperm(len(clean), generator=torch.Generator().manual_seed(seed))]
    guard = shuffled[-min(300, max(_BLAMED_ON, subject.budget.passes(0.5))) :]
    passes = len(triggers) * _ROUNDS * (7 * _BLAMED_ON + _CANDIDATES * len(guard))
    if (needed := passes / subject.budget.passes(_SECONDS)) > max(1, effort):
        notices.skip("pruning", f"it is slow for a model of this size; --effort {math.ceil(needed)} adds it")
        return None
    student, removed = copy_of(subject), 0
    neurons = Neurons(student)
    for trigger in triggers if neurons.names else ():
        seeds = shuffled[(trigger.becomes[0, shuffled.y] != shuffled.y).nonzero()[:_BLAMED_ON, 0]]
        if len(seeds) < _COALITIONS:
            continue
        stamped = Examples(trigger.on(subject.medium, seeds.x), seeds.y)
        gates, before = gates_against(neurons, stamped, seeds, guard, _MOST_COST, seed), _accuracy(student, stamped)
        with neurons.gated(gates):
            helps = _accuracy(student, stamped) >= before + _LEAST_GAIN
        if helps:
            neurons.scale(gates)
            removed += int((gates == 0).sum())
    return student, removed
