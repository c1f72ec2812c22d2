"""A search inside a ball for costly models: one particle for each seed goes from one rival class to the next.

Most of the way to any rival is spent weakening the true class. The race pays for that once for each rival, and the
relay once for each seed.
"""

import torch
from torch import Tensor

from sorespot.core.search.state import SearchState
from sorespot.core.search.steering import MOMENTUM, RIVALS, ball_of, within_reach

PATIENCE = 20  # steps for each rival
_LAST_STEP = 0.1  # as a share of the radius. Steps shrink towards it, first to cross the ball and then to settle
_STEP_DECAY = 4  # the steps in which they shrink by a factor of e
_MISSES = 2
"""Rivals out of reach before a seed is left: the rest are further still."""


class _Relay:
    """Which rival each seed is heading for, and how it has fared so far."""

    def __init__(self, state: SearchState) -> None:
        self.state = state
        self.owner = state.everyone  # the seeds that are still going
        self.target = torch.zeros_like(state.everyone)
        self.age = torch.zeros_like(state.everyone)  # steps spent on that target
        self.misses = torch.zeros_like(state.everyone)
        self.settled = torch.zeros_like(state.found)  # the rivals that have won, or were given up

    def lead_of_target(self, logits: Tensor, rows: slice) -> Tensor:
        """The objective to climb. It first gives a new target to each seed that needs one.

        That is done between the forward and the backward pass, so that none is spent on a rival that has won.
        """
        head = self.state.head
        seeds = self.owner[rows]
        seen = logits.detach()
        y = self.state.y[seeds]
        self.settled[seeds, head.failure_mode(seen, y)] |= self.state.fails(seeds, seen)
        is_free = self.settled[seeds, self.target[seeds]] | (self.age[seeds] == 0)
        nearest = head.rivals(seen, y).masked_fill(self.settled[seeds], -torch.inf).max(1).indices
        self.target[seeds[is_free]] = nearest[is_free]
        self.age[seeds[is_free]] = 0
        return -head.log_odds(logits, head.aim(y, self.target[seeds]))

    def give_up_hopeless(self, x: Tensor, logits: Tensor, slope: Tensor, patience: int) -> None:
        """Settle each target that is out of reach, or has had all its steps."""
        target = self.target[self.owner]
        age = self.age[self.owner]
        missed = ~within_reach(self.state, self.owner, target, x, logits, slope, age) | (age >= patience)
        self.settled[self.owner[missed], target[missed]] = True
        self.misses[self.owner] += missed

    def retire(self, wanted: int) -> Tensor:
        """Drop the seeds that are done, and return the mask of the particles that go on."""
        wants_more = self.state.found.sum(1) < wanted
        has_rivals = self.settled.sum(1) < self.state.head.rival_count
        going = (wants_more & has_rivals & (self.misses < _MISSES))[self.owner]
        self.owner = self.owner[going]
        return going


def relay(state: SearchState, steps: int = PATIENCE) -> None:
    """Send each seed to its nearest rival that has not won yet, for `steps` at most, until it has `RIVALS` failures."""
    space = ball_of(state)
    wanted = min(RIVALS, state.head.rival_count)
    progress = _Relay(state)
    x = state.seeds
    momentum = torch.zeros_like(state.seeds)
    for _ in state.steps((wanted + _MISSES) * (steps + 1)):
        owner = progress.owner
        rounded = space.on_grid(owner, x)
        logits, slope = state.subject.gradient(rounded, progress.lead_of_target)
        state.offer(owner, rounded, logits)
        progress.give_up_hopeless(x, logits, slope, steps)

        # Each new rival starts afresh: no momentum, and a step of the whole radius.
        age = progress.age[owner].view(-1, *[1] * (x.ndim - 1))
        momentum = slope + torch.where(age > 0, MOMENTUM, 0.0) * momentum
        x = space.step(owner, x, momentum, _LAST_STEP + (1 - _LAST_STEP) * torch.exp(-age / _STEP_DECAY))
        progress.age[owner] += 1

        going = progress.retire(wanted)
        if not going.any():
            return
        x = x[going]
        momentum = momentum[going]
