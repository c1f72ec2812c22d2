"""Natural failures in few passes, by forward selection: each change alone, then the likeliest pairs, and so on."""

import torch
from torch import Tensor

from sorespot.core.search.state import SearchState

WIDTH = 6
"""Combinations tried of each size. On photos, the first four held nearly every failure that ten did."""
MOST_PARTS = 6


def leads_of(state: SearchState, owner: Tensor, logits: Tensor) -> Tensor:
    """(inputs, ways): how far each way to fail is ahead of the truth. Those that are not open are far behind."""
    y = state.y[owner]
    return (state.head.rivals(logits, y) - state.head.margin(logits, y).clamp_max(0)[:, None]).clamp_min(-1e6)


def moves_of(state: SearchState) -> Tensor:
    """The positions with one change at an end of its range, and no other."""
    moves = torch.cat([state.space.upper.diag(), state.space.lower.diag()])
    return moves[moves.any(1)]


def tried_alone(state: SearchState) -> Tensor:
    """(seeds, moves, ways): the leads after each move by itself. They are measured once."""
    if state.alone is None:
        moves = moves_of(state)
        owner = state.everyone.repeat_interleave(len(moves))
        logits = state.evaluate(owner, moves.repeat(len(state.everyone), 1))
        state.alone = leads_of(state, owner, logits).unflatten(0, (-1, len(moves)))
    return state.alone


def forward_selection(state: SearchState, steps: int = WIDTH) -> None:
    """A beam of `steps` combinations grows by a change at a time. A seed stops at the first size that breaks it."""
    moves = moves_of(state)
    beams = dict.fromkeys(state.everyone.tolist(), moves)
    unchanged = leads_of(state, state.everyone, state.subject.logits(state.seeds))
    for step in state.steps(min(MOST_PARTS, len(state.space.upper))):
        alone = tried_alone(state)
        sizes = [len(beam) for beam in beams.values()]
        owner = state.everyone.new_tensor(list(beams)).repeat_interleave(state.everyone.new_tensor(sizes))
        positions = torch.cat(list(beams.values()))
        leads = leads_of(state, owner, state.evaluate(owner, positions)) if step else alone.flatten(0, 1)
        grown = {}
        for (seed, beam), lead in zip(beams.items(), leads.split(sizes)):
            if not state.found[seed].any():
                grown[seed] = _grown(beam, lead, moves, alone[seed] - unchanged[seed], steps)
        if not (beams := {seed: beam for seed, beam in grown.items() if len(beam)}):
            return


def _grown(beam: Tensor, leads: Tensor, moves: Tensor, effects: Tensor, width: int) -> Tensor:
    """The most promising combinations with one more move, if that adds to each lead what it did alone."""
    member, move = (beam.abs() @ moves.abs().T == 0).nonzero().T
    order = (leads[member] + effects[move]).amax(1).argsort(descending=True, stable=True)
    distinct = dict.fromkeys(map(tuple, (beam[member] + moves[move])[order].tolist()))
    return beam.new_tensor(list(distinct)[:width])
