"""Searches that need no gradient to move: DeepSensor's particle swarm, and random search."""

from collections.abc import Callable

import torch
from torch import Tensor

from sorespot.generation.hunt import Hunt
from sorespot.model.layers import channel_means
from sorespot.neural import excitable
from sorespot.neural.coverage import switched_on
from sorespot.neural.losses import log_odds
from sorespot.neural.shapley import Games

PARTICLES, STEPS = 20, 10
_PULL = 2.0
_FIRST_INERTIA, _LAST_INERTIA = 0.9, 0.4

Fitness = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From candidates' owners and inputs, grouped by seed, to their logits and their fitness."""


def excitable_count(hunt: Hunt) -> Fitness:
    """The thresholds come from the first swarm, and then stay."""
    limits: list[Tensor] = []

    def fitness(owner: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        logits, values = Games(hunt.subject, hunt.seeds[owner], x, hunt.y[owner]).midpoint(hunt.subject.key_layers)
        values = [layer.unflatten(0, (len(hunt.y), -1)) for layer in values]
        limits[:] = limits or excitable.thresholds(values)
        return logits, excitable.excited(values, limits).sum(2).flatten().float()

    return fitness


def neuron_coverage(hunt: Hunt) -> Fitness:
    """How many neurons a candidate switches on that its seed leaves off."""
    subject = hunt.subject
    already = switched_on(subject.trace(hunt.seeds, subject.activations, reduce=channel_means).values)

    def fitness(owner: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        trace = subject.trace(x, subject.activations, reduce=channel_means)
        return trace.logits, (switched_on(trace.values) & ~already[owner]).sum(1).float()

    return fitness


def loss(hunt: Hunt) -> Fitness:
    def fitness(owner: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = hunt.subject.logits(x)
        return logits, log_odds(logits, hunt.y[owner])

    return fitness


def swarm(make_fitness: Callable[[Hunt], Fitness], hunt: Hunt, steps: int = STEPS) -> None:
    fitness, space, generators = make_fitness(hunt), hunt.space, hunt.generators("swarm")
    owner = hunt.everyone.repeat_interleave(PARTICLES)
    position = hunt.scatter(generators, PARTICLES)
    velocity, best = torch.zeros_like(position), position
    best_fitness = position.new_full((len(hunt.y), PARTICLES), -torch.inf)
    for step in hunt.steps(steps):
        x = space.inputs(owner, position.flatten(0, 1))
        logits, scores = fitness(owner, x)
        hunt.offer(owner, x, logits, position.flatten(0, 1))
        scores = scores.view_as(best_fitness)
        best = torch.where((scores > best_fitness)[..., None], position, best)
        best_fitness = best_fitness.maximum(scores)
        leader = best[hunt.everyone, best_fitness.argmax(1)][:, None]
        inertia = _FIRST_INERTIA + (_LAST_INERTIA - _FIRST_INERTIA) * step / max(1, steps - 1)
        own_pull, leader_pull = (_PULL * hunt.draw(generators, PARTICLES) for _ in range(2))
        velocity = inertia * velocity + own_pull * (best - position) + leader_pull * (leader - position)
        position = (position + velocity).clamp(space.lower, space.upper)


def random_search(hunt: Hunt, steps: int = STEPS) -> None:
    """As many candidates as the swarm has, and the same first ones."""
    generators, owner = hunt.generators("swarm"), hunt.everyone.repeat_interleave(PARTICLES)
    for _ in hunt.steps(steps):
        hunt.evaluate(owner, hunt.scatter(generators, PARTICLES).flatten(0, 1))
