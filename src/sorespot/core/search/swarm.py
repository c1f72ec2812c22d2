"""Searches that need no gradient to move: DeepSensor's particle swarm, and random search."""

from collections.abc import Callable

import torch
from torch import Tensor

from sorespot.core.model.layers import channel_means
from sorespot.core.neural import excitable
from sorespot.core.neural.coverage import switched_on
from sorespot.core.neural.shapley import Games
from sorespot.core.search.state import SearchState

PARTICLES = 20  # for each seed
STEPS = 10
_ACCELERATION = 2.0  # towards a particle's own best position, and towards its swarm's
_FIRST_INERTIA = 0.9  # it falls evenly, so the swarm first explores and then settles
_LAST_INERTIA = 0.4

Fitness = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From candidates' owners and inputs, grouped by seed, to their logits and their fitness."""


def excitable_count(state: SearchState) -> Fitness:
    """How many neurons a candidate excites. The thresholds come from the first swarm, and then stay."""
    limits: list[Tensor] = []

    def fitness(owner: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        logits, values = Games(state.subject, state.seeds[owner], x, state.y[owner]).midpoint(
            state.subject.encoder.key_layers
        )
        values = [layer.unflatten(0, (len(state.y), -1)) for layer in values]
        limits[:] = limits or excitable.thresholds(values)
        return logits, excitable.excited(values, limits).sum(2).flatten().float()

    return fitness


def neuron_coverage(state: SearchState) -> Fitness:
    """How many neurons a candidate switches on that its seed leaves off."""
    subject = state.subject
    already = switched_on(subject.trace(state.seeds, subject.encoder.activations, reduce=channel_means).values)

    def fitness(owner: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        trace = subject.trace(x, subject.encoder.activations, reduce=channel_means)
        return trace.logits, (switched_on(trace.values) & ~already[owner]).sum(1).float()

    return fitness


def loss(state: SearchState) -> Fitness:
    def fitness(owner: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = state.subject.logits(x)
        return logits, state.head.log_odds(logits, state.y[owner])

    return fitness


def swarm(make_fitness: Callable[[SearchState], Fitness], state: SearchState, steps: int = STEPS) -> None:
    fitness = make_fitness(state)
    space = state.space
    generators = state.generators("swarm")
    owner = state.everyone.repeat_interleave(PARTICLES)
    position = state.scatter(generators, PARTICLES)
    velocity = torch.zeros_like(position)
    best = position
    best_fitness = position.new_full((len(state.y), PARTICLES), -torch.inf)
    for step in state.steps(steps):
        x = space.inputs(owner, position.flatten(0, 1))
        logits, scores = fitness(owner, x)
        state.offer(owner, x, logits, position.flatten(0, 1))
        scores = scores.view_as(best_fitness)
        best = torch.where((scores > best_fitness)[..., None], position, best)
        best_fitness = best_fitness.maximum(scores)
        leader = best[state.everyone, best_fitness.argmax(1)][:, None]
        inertia = _FIRST_INERTIA + (_LAST_INERTIA - _FIRST_INERTIA) * step / max(1, steps - 1)
        cognitive, social = (_ACCELERATION * state.draw(generators, PARTICLES) for _ in range(2))
        velocity = inertia * velocity + cognitive * (best - position) + social * (leader - position)
        position = (position + velocity).clamp(space.lower, space.upper)


def random_search(state: SearchState, steps: int = STEPS) -> None:
    """As many candidates as the swarm has, and the same first ones."""
    generators = state.generators("swarm")
    owner = state.everyone.repeat_interleave(PARTICLES)
    for _ in state.steps(steps):
        state.evaluate(owner, state.scatter(generators, PARTICLES).flatten(0, 1))
