"""Finding natural failures, and shrinking each to the mildest change that still fails."""

import torch
from torch import Tensor

from sorespot.generation.hunt import CLEAR_LEAD, Find, Hunt
from sorespot.neural.losses import lead

STEPS = 10
_CORNERS, _BROOD, _TARGETS = 32, 4, 3


def climb(hunt: Hunt, steps: int = STEPS) -> None:
    """Failures gather at the ends of the ranges, so start at corners; then climb towards each near rival."""
    space, generators = hunt.space, hunt.generators("climb")
    seeds, classes = hunt.found.shape
    best_lead = hunt.seeds.new_full((seeds, classes), -torch.inf)
    best = hunt.seeds.new_zeros(seeds, classes, len(space.upper))
    upward = hunt.draw(generators, _CORNERS // 2) < 0.5
    positions = torch.where(torch.cat([upward, ~upward], 1), space.upper, space.lower)
    for step in hunt.steps(steps):
        owner = hunt.everyone.repeat_interleave(positions.shape[1])
        logits = hunt.evaluate(owner, positions.flatten(0, 1)).unflatten(0, (seeds, -1))
        leads, winner = (logits - logits.amax(2, keepdim=True)).max(1)
        winners = positions[hunt.everyone[:, None], winner]
        best, best_lead = torch.where((leads > best_lead)[..., None], winners, best), best_lead.maximum(leads)

        still_open = best_lead.masked_fill(hunt.found, -1e9).scatter(1, hunt.y[:, None], -torch.inf)
        targets = still_open.topk(min(_TARGETS, classes - 1)).indices
        # The nearest rival gets a double share.
        targets = torch.cat([targets[:, :1], targets], 1).repeat_interleave(_BROOD, 1)
        parents = best[hunt.everyone[:, None], targets]
        moved = hunt.draw(generators, targets.shape[1]) < min(1, 2 / len(space.upper))
        jump = (hunt.draw(generators, targets.shape[1]) * 2 - 1) * 2.5 * 0.8**step
        # From a wall, half of all jumps would go nowhere.
        jump = torch.where(parents >= space.upper, -jump.abs(), torch.where(parents <= space.lower, jump.abs(), jump))
        positions = (parents + jump * moved).clamp(space.lower, space.upper)


def shrink(hunt: Hunt) -> None:
    """Drop the parts that are not needed, scale the rest down together, then trim each alone."""
    if not hunt.finds:
        return
    owner, wrong = torch.tensor(list(hunt.finds), device=hunt.subject.device).T
    x = torch.stack([find.x for find in hunt.finds.values()])
    position = torch.stack([find.position for find in hunt.finds.values() if find.position is not None])

    def adopt(trial: Tensor) -> None:
        rows = (trial != position).any(1).nonzero()[:, 0]
        if len(rows):
            candidates = hunt.space.inputs(owner[rows], trial[rows])
            logits = hunt.subject.logits(candidates)
            hunt.evaluations += len(rows)
            fails = (logits.argmax(1) == wrong[rows]) & (lead(logits, hunt.y[owner[rows]]) > CLEAR_LEAD)
            x[rows[fails]], position[rows[fails]] = candidates[fails], trial[rows[fails]]

    def bisect(columns: Tensor, halvings: int) -> None:
        start = position * columns
        for halving in hunt.steps(halvings):
            adopt(position - start * 0.5 ** (halving + 1))

    axes = torch.eye(position.shape[1], device=position.device)
    for axis in hunt.steps(len(axes)):
        adopt(position * (1 - axes[axis]))
    bisect(axes.sum(0), 4)
    for axis in hunt.steps(len(axes)):
        adopt(position * (1 - axes[axis]))
        bisect(axes[axis], 3)
    hunt.finds = {pair: Find(x[row], position[row]) for row, pair in enumerate(hunt.finds)}


def mildest_failures(hunt: Hunt, steps: int = STEPS) -> None:
    climb(hunt, steps)
    shrink(hunt)
