"""Finding natural failures, and shrinking each to the mildest change that still fails."""

import torch
from torch import Tensor

from sorespot.core.search.greedy import WIDTH, forward_selection
from sorespot.core.search.state import Find, SearchState

STEPS = 10
_CORNERS = 32  # combinations of extreme changes that a search starts from
_BROOD = 4  # children of each candidate in a step
_TARGETS = 3  # wrong classes that it climbs towards at once
_FEW_DIMENSIONS = 8
"""With more, a random corner piles up so many changes that shrinking seldom gets back to one or two."""


def climb(state: SearchState, steps: int = STEPS) -> None:
    """Failures gather at the ends of the ranges, so start at corners; then climb towards each near rival."""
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

        targets = best_lead.masked_fill(state.found, -1e9).topk(min(_TARGETS, state.head.rival_count)).indices
        # The nearest rival gets a double share.
        targets = torch.cat([targets[:, :1], targets], 1).repeat_interleave(_BROOD, 1)
        parents = best[state.everyone[:, None], targets]
        moved = state.draw(generators, targets.shape[1]) < min(1, 2 / len(space.upper))
        jump = (state.draw(generators, targets.shape[1]) * 2 - 1) * 2.5 * 0.8**step
        # From a wall, half of all jumps would go nowhere.
        jump = torch.where(parents >= space.upper, -jump.abs(), torch.where(parents <= space.lower, jump.abs(), jump))
        positions = (parents + jump * moved).clamp(space.lower, space.upper)


class _Shrinking:
    """Moves each failure towards its seed, for as long as it fails in the same way."""

    def __init__(self, state: SearchState) -> None:
        self.state = state
        self.owner, self.mode = torch.tensor(list(state.finds), device=state.subject.device).T
        self.position = torch.stack([find.position for find in state.finds.values() if find.position is not None])
        self.axes = torch.eye(self.position.shape[1], device=self.position.device)

    def adopt(self, trial: Tensor, among: Tensor | bool = True) -> None:
        state = self.state
        pairs = list(self.state.finds)
        rows = ((trial != self.position).any(1) & trial.any(1) & among).nonzero()[:, 0]
        if not len(rows):
            return
        owner = self.owner[rows]
        logits = state.subject.logits(x := state.space.inputs(owner, trial[rows]))
        state.evaluations += len(rows)
        fails = (state.head.failure_mode(logits, state.y[owner]) == self.mode[rows]) & state.fails(owner, logits)
        self.position[rows[fails]] = trial[rows[fails]]
        for row, milder in zip(rows[fails].tolist(), x[fails]):
            state.finds[pairs[row]] = Find(milder, trial[row].clone())

    def drop(self, among: Tensor) -> None:
        """Until none of these failures has a part that it can do without."""
        while among.any():
            before = self.position.clone()
            for axis in self.state.steps(len(self.axes)):
                self.adopt(self.position * (1 - self.axes[axis]), among)
            among = (self.position != before).any(1)

    def bisect(self, columns: Tensor, halvings: int) -> None:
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
    failures.bisect(failures.axes.sum(0), 4)
    for axis in state.steps(len(failures.axes)):
        failures.adopt(failures.position * (1 - failures.axes[axis]))
        failures.bisect(failures.axes[axis], 3)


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
    """For costly models. Each part of a failure is needed, and is trimmed in quarters of its range."""
    forward_selection(state, steps)
    if not state.finds:
        return
    failures = _Shrinking(state)
    failures.drop(failures.position.count_nonzero(1) > 2)  # the parts of a pair were tried alone
    untrimmed = failures.position.clone()
    for axis in failures.axes:
        failures.bisect(axis, 2)
    failures.drop((failures.position != untrimmed).any(1))
