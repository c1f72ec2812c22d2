"""A search inside a ball for costly models: one particle for each seed visits its likeliest rivals in turn.

Most of the way to any rival is spent weakening the true class. The race pays for that once for each rival, and the
relay once for each seed.
"""

import torch
from torch import Tensor

from sorespot.core.search.state import CLEAR_LEAD, SearchState
from sorespot.core.search.steering import RIVALS, ball_of

PATIENCE = 20
_MISSES = 2
"""Rivals out of reach before a seed is left: those after them are further still."""


def relay(state: SearchState, steps: int = PATIENCE) -> None:
    """`steps` is the most that one rival gets."""
    space, head, count = ball_of(state), state.head, min(RIVALS, state.head.rival_count)
    likely = head.rivals(state.subject.logits(state.seeds), state.y).topk(count).indices
    waiting = torch.zeros_like(state.found).scatter(1, likely, True)
    owner, x, momentum = state.everyone, state.seeds, torch.zeros_like(state.seeds)
    target, age, misses = likely[:, 0].clone(), torch.zeros_like(owner), torch.zeros_like(owner)

    def next_lead(logits: Tensor, rows: slice) -> Tensor:
        """The target is chosen between the forward and the backward pass, so none is spent on a rival that has won."""
        seeds, seen = owner[rows], logits.detach()
        y = state.y[seeds]
        waiting[seeds, head.way(seen, y)] &= head.margin(seen, y) >= -CLEAR_LEAD
        done = ~waiting[seeds, target[seeds]]
        nearest = head.rivals(seen, y).masked_fill(~waiting[seeds], -torch.inf).max(1).indices
        target[seeds[done]], age[seeds[done]] = nearest[done], 0
        return -head.log_odds(logits, head.aim(y, target[seeds]))

    for _ in state.steps(count * steps + 1):
        rounded = space.on_grid(owner, x)
        logits, slope = state.subject.gradient(rounded, next_lead)
        state.offer(owner, rounded, logits)
        aimed, tries = target[owner], age[owner]
        behind = -head.margin(logits, head.aim(state.y[owner], aimed))
        hope = space.room(owner, x, slope) * (1.25 + 1 / (1 + tries))
        lost = (hope <= behind) | (tries >= steps)
        waiting[owner[lost], aimed[lost]] = False
        misses[owner] += lost
        age[owner] += 1
        # Each new rival starts afresh: no momentum, and a step of the whole radius.
        tries = tries.view(-1, *[1] * (x.ndim - 1))
        momentum = slope + 0.5 * (tries > 0) * momentum
        x = space.step(owner, x, momentum, 0.1 + 0.9 * torch.exp(-tries / 4))
        going = (waiting[owner].any(1) & (misses[owner] < _MISSES)).nonzero()[:, 0]
        if not len(going):
            return
        owner, x, momentum = (t.index_select(0, going) for t in (owner, x, momentum))
