"""Searches inside a ball that follow the gradient: PGD, and a race of particles towards each rival class."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sorespot.generation.hunt import Hunt
from sorespot.generation.spaces import Ball, Box, Natural
from sorespot.neural.losses import lead, log_odds, rivals

RIVALS = 9
PGD_STEPS, RACE_STEPS = 20, 30

Slope = Callable[[Hunt, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""From particles' owners, target classes and inputs to their logits and the gradient that steers them."""


def _ball(hunt: Hunt) -> Box | Ball:
    assert not isinstance(hunt.space, Natural)
    return hunt.space


def _loss_slope(hunt: Hunt, owner: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    y = hunt.y[owner]
    return hunt.subject.gradient(x, lambda logits, rows: log_odds(logits, y[rows]))


def pgd(hunt: Hunt, steps: int = PGD_STEPS) -> None:
    """Untargeted, from a random start, with steps of a quarter of the radius. A seed stops at its first failure."""
    space, owner = _ball(hunt), hunt.everyone
    x = space.inputs(owner, hunt.scatter(hunt.generators("pgd"), 1)[:, 0])
    for _ in hunt.steps(steps + 1):
        rounded = space.on_grid(owner, x)
        logits, slope = _loss_slope(hunt, owner, rounded)
        hunt.offer(owner, rounded, logits)
        going = ~hunt.found[owner].any(1)
        if not going.any():
            return
        owner, x = owner[going], space.step(owner, x, slope, 0.25)[going]


def target_slope(hunt: Hunt, owner: Tensor, target: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    return hunt.subject.gradient(x, lambda logits, rows: -log_odds(logits, target[rows]))


def race(hunt: Hunt, steps: int = RACE_STEPS, slope_of: Slope = target_slope) -> None:
    """One particle for each of a seed's likeliest rival classes. Each retires as it succeeds or falls behind."""
    space, count = _ball(hunt), min(RIVALS, hunt.found.shape[1] - 1)
    target = rivals(hunt.subject.logits(hunt.seeds), hunt.y).topk(count).indices.flatten()
    owner = hunt.everyone.repeat_interleave(count)
    x = hunt.seeds[owner]
    momentum = torch.zeros_like(x)
    for step in hunt.steps(steps):
        rounded = space.on_grid(owner, x)
        logits, slope = slope_of(hunt, owner, target, rounded)
        hunt.offer(owner, rounded, logits)
        behind = lead(logits, target)
        # Early on, the gradient understates what a particle can reach, since its neurons have yet to switch.
        hope = space.room(owner, x, slope) * (1.25 + 1 / (1 + step))
        going = ((hope > behind) & ~hunt.found[owner, target]).nonzero()[:, 0]
        if not len(going):
            return
        owner, target, x, slope, momentum = (t.index_select(0, going) for t in (owner, target, x, slope, momentum))
        momentum = slope.add_(momentum, alpha=0.5)
        x = space.step(owner, x, momentum, 0.08 + 0.92 * math.exp(-step / 6))


def gradients_mislead(hunt: Hunt) -> bool:
    """Masked gradients: along them, the loss rises no more than it does in a random direction."""
    space, owner = _ball(hunt), hunt.everyone
    logits, slope = _loss_slope(hunt, owner, hunt.seeds)
    guess = hunt.scatter(hunt.generators("masking"), 1).view_as(slope)

    def best_gain(direction: Tensor) -> Tensor:
        tried = [hunt.subject.logits(space.step(owner, hunt.seeds, direction, share)) for share in (0.05, 1)]
        return torch.stack([log_odds(after, hunt.y) - log_odds(logits, hunt.y) for after in tried]).amax(0)

    return bool((best_gain(slope) > best_gain(guess).clamp_min(0)).float().mean() < 0.7)
