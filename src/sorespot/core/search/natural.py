"""Finding natural failures, and shrinking each to the mildest change that still fails."""

import torch
from torch import Tensor

from sorespot.core.search.state import Find, SearchState

STEPS = 10
_CORNERS, _BROOD, _TARGETS = 32, 4, 3


def climb(state: SearchState, steps: int = STEPS) -> None:
    """Failures gather at the ends of the ranges, so start at corners; then climb towards each near rival."""
    space, generators = state.space, state.generators("climb")
    seeds, ways = state.found.shape
    best_lead = state.seeds.new_full((seeds, ways), -torch.inf)
    best = state.seeds.new_zeros(seeds, ways, len(space.upper))
    upward = state.draw(generators, _CORNERS // 2) < 0.5
    positions = torch.where(torch.cat([upward, ~upward], 1), space.upper, space.lower)
    for step in state.steps(steps):
        owner = state.everyone.repeat_interleave(positions.shape[1])
        logits = state.evaluate(owner, positions.flatten(0, 1))
        leads, winner = state.head.rivals(logits, state.y[owner]).unflatten(0, (seeds, -1)).max(1)
        winners = positions[state.everyone[:, None], winner]
        best, best_lead = torch.where((leads > best_lead)[..., None], winners, best), best_lead.maximum(leads)

        targets = best_lead.masked_fill(state.found, -1e9).topk(min(_TARGETS, state.head.rival_count)).indices
        # The nearest rival gets a double share.
        targets = torch.cat([targets[:, :1], targets], 1).repeat_interleave(_BROOD, 1)
        parents = best[state.everyone[:, None], targets]
        moved = state.draw(generators, targets.shape[1]) < min(1, 2 / len(space.upper))
        jump = (state.draw(generators, targets.shape[1]) * 2 - 1) * 2.5 * 0.8**step
        # From a wall, half of all jumps would go nowhere.
        jump = torch.where(parents >= space.upper, -jump.abs(), torch.where(parents <= space.lower, jump.abs(), jump))
        positions = (parents + jump * moved).clamp(space.lower, space.upper)


def shrink(state: SearchState) -> None:
    """Drop the parts that are not needed, scale the rest down together, then trim each alone."""
    if not state.finds:
        return
    owner, wrong = torch.tensor(list(state.finds), device=state.subject.device).T
    x = torch.stack([find.x for find in state.finds.values()])
    position = torch.stack([find.position for find in state.finds.values() if find.position is not None])

    def adopt(trial: Tensor) -> None:
        rows = (trial != position).any(1).nonzero()[:, 0]
        if len(rows):
            candidates = state.space.inputs(owner[rows], trial[rows])
            logits = state.subject.logits(candidates)
            state.evaluations += len(rows)
            fails = (state.head.way(logits, state.y[owner[rows]]) == wrong[rows]) & state.fails(owner[rows], logits)
            x[rows[fails]], position[rows[fails]] = candidates[fails], trial[rows[fails]]

    def bisect(columns: Tensor, halvings: int) -> None:
        start = position * columns
        for halving in state.steps(halvings):
            adopt(position - start * 0.5 ** (halving + 1))

    axes = torch.eye(position.shape[1], device=position.device)
    for axis in state.steps(len(axes)):
        adopt(position * (1 - axes[axis]))
    bisect(axes.sum(0), 4)
    for axis in state.steps(len(axes)):
        adopt(position * (1 - axes[axis]))
        bisect(axes[axis], 3)
    state.finds = {pair: Find(x[row], position[row]) for row, pair in enumerate(state.finds)}


def mildest_failures(state: SearchState, steps: int = STEPS) -> None:
    climb(state, steps)
    shrink(state)
