"""Searches inside a ball that follow the gradient: PGD, and a race of particles towards each rival class."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sorespot.core.search.spaces import Ball, Box, Natural
from sorespot.core.search.state import SearchState

RIVALS = 9
PGD_STEPS = 20
RACE_STEPS = 30  # more find a few more failures, in proportionately more time
MOMENTUM = 0.5  # the share of its last direction that a particle keeps
_PGD_STEP = 0.25  # as a share of the radius
_LAST_STEP = 0.08  # a race's steps shrink from the whole radius towards this share, to cross the ball and then settle
_STEP_DECAY = 6  # the steps in which they shrink by a factor of e
_OPTIMISM = 1.25  # a particle goes on while it could reach its target with this many times the gain that it expects
_PROBE_STEPS = (0.05, 1)  # shares of the radius at which a gradient is held against a random direction
_LEAST_HELPED = 0.7  # the share of the seeds on which honest gradients must do better
_NEAR_MISS = 0.15
"""The share of a seed's margin that is left, beyond what its last gradient promised."""

Slope = Callable[[SearchState, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""From particles' owners, target classes and inputs to their logits and the gradient that steers them."""


def ball_of(state: SearchState) -> Box | Ball:
    assert not isinstance(state.space, Natural)
    return state.space


def _loss_slope(state: SearchState, owner: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    y = state.y[owner]
    return state.subject.gradient(x, lambda logits, rows: state.head.log_odds(logits, y[rows]))


def pgd(state: SearchState, steps: int = PGD_STEPS, among: Tensor | None = None) -> None:
    """Run untargeted projected gradient descent from a random start. A seed stops at its first failure."""
    space = ball_of(state)
    owner = state.everyone if among is None else among
    x = space.inputs(owner, state.scatter(state.generators("pgd"), 1)[owner, 0])
    for _ in state.steps(steps + 1):
        rounded = space.on_grid(owner, x)
        logits, slope = _loss_slope(state, owner, rounded)
        state.offer(owner, rounded, logits)
        going = ~state.found[owner].any(1)
        if not going.any():
            return
        x = space.step(owner, x, slope, _PGD_STEP)[going]
        owner = owner[going]


def target_slope(state: SearchState, owner: Tensor, target: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    aim = state.head.aim(state.y[owner], target)
    return state.subject.gradient(x, lambda logits, rows: -state.head.log_odds(logits, aim[rows]))


def within_reach(
    state: SearchState, owner: Tensor, target: Tensor, x: Tensor, logits: Tensor, slope: Tensor, age: Tensor | int
) -> Tensor:
    """Whether the room left in its ball could get each particle to its target."""
    behind = -state.head.margin(logits, state.head.aim(state.y[owner], target))
    # Early on, the gradient understates what a particle can reach, since its neurons have yet to switch.
    return ball_of(state).room(owner, x, slope) * (_OPTIMISM + 1 / (1 + age)) > behind


def race(state: SearchState, steps: int = RACE_STEPS, slope_of: Slope = target_slope) -> None:
    """One particle for each of a seed's likeliest rival classes. Each retires as it succeeds or falls behind."""
    space = ball_of(state)
    count = min(RIVALS, state.head.rival_count)
    target = state.head.rivals(state.subject.logits(state.seeds), state.y).topk(count).indices.flatten()
    owner = state.everyone.repeat_interleave(count)
    x = state.seeds[owner]
    momentum = torch.zeros_like(x)
    for step in state.steps(steps):
        rounded = space.on_grid(owner, x)
        logits, slope = slope_of(state, owner, target, rounded)
        state.offer(owner, rounded, logits)
        hopeful = within_reach(state, owner, target, x, logits, slope, step)
        going = (hopeful & ~state.found[owner, target]).nonzero()[:, 0]
        if not len(going):
            return
        owner, target, x, slope, momentum = (t.index_select(0, going) for t in (owner, target, x, slope, momentum))
        momentum = slope.add_(momentum, alpha=MOMENTUM)
        x = space.step(owner, x, momentum, _LAST_STEP + (1 - _LAST_STEP) * math.exp(-step / _STEP_DECAY))


def duel(state: SearchState, steps: int = RACE_STEPS) -> None:
    """Race against a single rival, and then run PGD from a second start for each seed that came close."""
    first_margin, best_case = (state.seeds.new_full((len(state.y),), torch.nan) for _ in range(2))

    def watched(state: SearchState, owner: Tensor, target: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        logits, slope = target_slope(state, owner, target, x)
        margin = state.head.margin(logits, state.y[owner])
        first_margin[owner] = first_margin[owner].where(~first_margin[owner].isnan(), margin)
        best_case[owner] = margin - ball_of(state).room(owner, x, slope)
        return logits, slope

    race(state, steps, watched)
    came_close = ~state.found.any(1) & (best_case < _NEAR_MISS * first_margin)
    if came_close.any():
        pgd(state, among=came_close.nonzero()[:, 0])


def gradients_mislead(state: SearchState) -> bool:
    """Whether gradients are masked: along them, the loss rises no more than it does in a random direction."""
    space = ball_of(state)
    owner = state.everyone
    loss = state.head.log_odds
    logits, slope = _loss_slope(state, owner, state.seeds)
    guess = state.scatter(state.generators("masking"), 1).view_as(slope)

    def best_gain(direction: Tensor) -> Tensor:
        tried = [state.subject.logits(space.step(owner, state.seeds, direction, share)) for share in _PROBE_STEPS]
        return torch.stack([loss(after, state.y) - loss(logits, state.y) for after in tried]).amax(0)

    is_helped = best_gain(slope) > best_gain(guess).clamp_min(0)
    return bool(is_helped.float().mean() < _LEAST_HELPED)
