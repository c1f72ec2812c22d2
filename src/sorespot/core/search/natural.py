"""Finding natural failures, and shrinking each to the mildest change that still fails."""

import numpy as np
import torch
from torch import Tensor

from sorespot.core.search.greedy import WIDTH, forward_selection
from sorespot.core.search.state import Find, SearchState

STEPS = 10
_CORNERS = 32  # combinations of extreme changes that a search starts from
_BROOD = 4  # children of each candidate in a step
_TARGETS = 3  # wrong classes that it climbs towards at once
_CHANGES_MOVED = 2  # in a child, on average
_FIRST_JUMP = 2.5  # over the width of a range, so that early children often land at its other end
_JUMP_DECAY = 0.8  # at each step
_JOINT_HALVINGS = 4  # in shrinking all the parts of a failure together
_SINGLE_HALVINGS = 3  # and then each part alone
_FEW_DIMENSIONS = 8
"""With more, a random corner piles up so many changes that shrinking seldom gets back to one or two."""


def _targets(state: SearchState, best_lead: Tensor) -> Tensor:
    """For each child of each seed, the near rival that it climbs towards. The nearest gets a double share."""
    open_leads = best_lead.masked_fill(state.found, -1e9)
    nearest = open_leads.topk(min(_TARGETS, state.head.rival_count)).indices
    return torch.cat([nearest[:, :1], nearest], 1).repeat_interleave(_BROOD, 1)


def _children(state: SearchState, parents: Tensor, generators: list[np.random.Generator], step: int) -> Tensor:
    """The parents, each with a few of its changes moved at random."""
    space = state.space
    count = parents.shape[1]
    is_moved = state.draw(generators, count) < min(1, _CHANGES_MOVED / len(space.upper))
    jump = (state.draw(generators, count) * 2 - 1) * _FIRST_JUMP * _JUMP_DECAY**step
    # From a wall, half of all jumps would go nowhere, so all go inwards.
    jump = torch.where(parents <= space.lower, jump.abs(), jump)
    jump = torch.where(parents >= space.upper, -jump.abs(), jump)
    return torch.where(is_moved, parents + jump, parents).clamp(space.lower, space.upper)


def climb(state: SearchState, steps: int = STEPS) -> None:
    """Climb towards each seed's near rivals. It starts at corners, since failures gather at the ends of the ranges."""
    space = state.space
    generators = state.generators("climb")
    seeds, modes = state.found.shape
    best_lead = state.seeds.new_full((seeds, modes), -torch.inf)
    best = state.seeds.new_zeros(seeds, modes, len(space.upper))
    upward = state.draw(generators, _CORNERS // 2) < 0.5
    positions = torch.where(torch.cat([upward, ~upward], 1), space.upper, space.lower)
    for step in state.steps(steps):
        owner = state.everyone.repeat_interleave(positions.shape[1])
        logits = state.evaluate(owner, positions.flatten(0, 1))
        leads, winner = state.head.rivals(logits, state.y[owner]).unflatten(0, (seeds, -1)).max(1)
        winners = positions[state.everyone[:, None], winner]
        best = torch.where((leads > best_lead)[..., None], winners, best)
        best_lead = best_lead.maximum(leads)
        parents = best[state.everyone[:, None], _targets(state, best_lead)]
        positions = _children(state, parents, generators, step)


class _Shrinking:
    """Moves each failure towards its seed, for as long as it fails in the same way."""

    def __init__(self, state: SearchState) -> None:
        self.state = state
        self.owner, self.mode = torch.tensor(list(state.finds), device=state.subject.device).T
        self.position = torch.stack([find.position for find in state.finds.values() if find.position is not None])
        self.axes = torch.eye(self.position.shape[1], device=self.position.device)

    def adopt(self, trial: Tensor, among: Tensor | bool = True) -> None:
        """Move each failure to its trial position, if it still fails there in the same way."""
        state = self.state
        pairs = list(self.state.finds)
        rows = ((trial != self.position).any(1) & trial.any(1) & among).nonzero()[:, 0]
        if not len(rows):
            return
        owner = self.owner[rows]
        x = state.space.inputs(owner, trial[rows])
        logits = state.subject.logits(x)
        state.evaluations += len(rows)
        fails = (state.head.failure_mode(logits, state.y[owner]) == self.mode[rows]) & state.fails(owner, logits)
        self.position[rows[fails]] = trial[rows[fails]]
        for row, milder in zip(rows[fails].tolist(), x[fails]):
            state.finds[pairs[row]] = Find(milder, trial[row].clone())

    def drop(self, among: Tensor) -> None:
        """Drop parts until none of these failures has one that it can do without."""
        while among.any():
            before = self.position.clone()
            for axis in self.state.steps(len(self.axes)):
                self.adopt(self.position * (1 - self.axes[axis]), among)
            among = (self.position != before).any(1)

    def bisect(self, columns: Tensor, halvings: int) -> None:
        """Scale the parts in `columns` down by bisection."""
        start = self.position * columns
        for halving in self.state.steps(halvings):
            self.adopt(self.position - start * 0.5 ** (halving + 1))


def shrink(state: SearchState) -> None:
    """Drop the parts that are not needed, scale the rest down together, then trim each alone."""
    if not state.finds:
        return
    failures = _Shrinking(state)
    for axis in state.steps(len(failures.axes)):
        failures.adopt(failures.position * (1 - failures.axes[axis]))
    failures.bisect(failures.axes.sum(0), _JOINT_HALVINGS)
    for axis in state.steps(len(failures.axes)):
        failures.adopt(failures.position * (1 - failures.axes[axis]))
        failures.bisect(failures.axes[axis], _SINGLE_HALVINGS)


def simplify(state: SearchState) -> None:
    """Shrink in few passes: drop the parts that are not needed, and try the rest at half."""
    if not state.finds:
        return
    failures = _Shrinking(state)
    failures.bisect(failures.axes.sum(0), 1)
    failures.drop(failures.position.any(1))


def mildest_failures(state: SearchState, steps: int = STEPS) -> None:
    if len(state.space.upper) > _FEW_DIMENSIONS:
        forward_selection(state)
    climb(state, steps)
    shrink(state)


def simplest_failures(state: SearchState, steps: int = WIDTH) -> None:
    """Find failures in few passes, for costly models. Each part is needed, and is trimmed in quarters of its range."""
    forward_selection(state, steps)
    if not state.finds:
        return
    failures = _Shrinking(state)
    failures.drop(failures.position.count_nonzero(1) > 2)  # the parts of a pair were tried alone
    untrimmed = failures.position.clone()
    for axis in failures.axes:
        failures.bisect(axis, 2)
    failures.drop((failures.position != untrimmed).any(1))
