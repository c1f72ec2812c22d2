"""A search inside a ball for costly models: one particle for each seed goes from one rival class to the next.

Most of the way to any rival is spent weakening the true class. The race pays for that once for each rival, and the
relay once for each seed.
"""

import torch
from torch import Tensor

from sorespot.core.search.state import SearchState
from sorespot.core.search.steering import RIVALS, ball_of, within_reach

PATIENCE = 20
_MISSES = 2
"""Rivals out of reach before a seed is left: the rest are further still."""


def relay(state: SearchState, steps: int = PATIENCE) -> None:
    """The next rival is the nearest that has not won yet, and gets `steps` at most. A seed stops at nine failures."""
    space = ball_of(state)
    head = state.head
    wanted = min(RIVALS, state.head.rival_count)
    owner = state.everyone
    x = state.seeds
    momentum = torch.zeros_like(state.seeds)
    target, age, misses = (torch.zeros_like(owner) for _ in range(3))
    settled = torch.zeros_like(state.found)

    def lead_of_target(logits: Tensor, rows: slice) -> Tensor:
        """The target is chosen between the forward and the backward pass, so none is spent on a rival that has won."""
        seeds = owner[rows]
        seen = logits.detach()
        y = state.y[seeds]
        settled[seeds, head.failure_mode(seen, y)] |= state.fails(seeds, seen)
        free = settled[seeds, target[seeds]] | (age[seeds] == 0)
        nearest = head.rivals(seen, y).masked_fill(settled[seeds], -torch.inf).max(1).indices
        target[seeds[free]] = nearest[free]
        age[seeds[free]] = 0
        return -head.log_odds(logits, head.aim(y, target[seeds]))

    for _ in state.steps((wanted + _MISSES) * (steps + 1)):
        rounded = space.on_grid(owner, x)
        logits, slope = state.subject.gradient(rounded, lead_of_target)
        state.offer(owner, rounded, logits)
        aimed = target[owner]
        tries = age[owner]
        missed = ~within_reach(state, owner, aimed, x, logits, slope, tries) | (tries >= steps)
        settled[owner[missed], aimed[missed]] = True
        misses[owner] += missed
        age[owner] += 1
        # Each new rival starts afresh: no momentum, and a step of the whole radius.
        tries = tries.view(-1, *[1] * (x.ndim - 1))
        momentum = slope + 0.5 * (tries > 0) * momentum
        x = space.step(owner, x, momentum, 0.1 + 0.9 * torch.exp(-tries / 4))
        going = (state.found.sum(1) < wanted) & (misses < _MISSES) & (settled.sum(1) < head.rival_count)
        owner, x, momentum = (t[going[owner]] for t in (owner, x, momentum))
        if not len(owner):
            return
