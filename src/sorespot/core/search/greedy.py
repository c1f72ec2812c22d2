"""Natural failures in few passes, by forward selection: each change alone, then the likeliest pairs, and so on."""

import torch
from torch import Tensor

from sorespot.core.search.state import SearchState

WIDTH = 6
"""Combinations tried of each size. On photos, the first four held nearly every failure that ten did."""
_MOST_PARTS = 6


def _leads(state: SearchState, owner: Tensor, logits: Tensor) -> Tensor:
    """(inputs, ways): how far each way to fail is ahead of the truth. Those that are not open are far behind."""
    y = state.y[owner]
    return (state.head.rivals(logits, y) - state.head.margin(logits, y).clamp_max(0)[:, None]).clamp_min(-1e6)


def forward_selection(state: SearchState, steps: int = WIDTH) -> None:
    """A beam of `steps` combinations grows by a change at a time. A seed stops at the first size that breaks it."""
    space = state.space
    moves = torch.cat([space.upper.diag(), space.lower.diag()])
    moves = moves[moves.any(1)]
    beams = dict.fromkeys(state.everyone.tolist(), moves)
    calm = _leads(state, state.everyone, state.subject.logits(state.seeds))
    effects: dict[int, Tensor] = {}
    for _ in state.steps(min(_MOST_PARTS, len(space.upper))):
        sizes = [len(beam) for beam in beams.values()]
        owner = state.everyone.new_tensor(list(beams)).repeat_interleave(state.everyone.new_tensor(sizes))
        leads = _leads(state, owner, state.evaluate(owner, torch.cat(list(beams.values()))))
        grown = {}
        for (seed, beam), lead in zip(beams.items(), leads.split(sizes)):
            if beam is moves:
                effects[seed] = lead - calm[seed]
            if not state.found[seed].any():
                grown[seed] = _grown(beam, lead, moves, effects[seed], steps)
        if not (beams := {seed: beam for seed, beam in grown.items() if len(beam)}):
            return


def _grown(beam: Tensor, leads: Tensor, moves: Tensor, effects: Tensor, width: int) -> Tensor:
    """The most promising combinations with one more move, if that adds to each lead what it did alone."""
    member, move = (beam.abs() @ moves.abs().T == 0).nonzero().T
    order = (leads[member] + effects[move]).amax(1).argsort(descending=True, stable=True)
    distinct = dict.fromkeys(map(tuple, (beam[member] + moves[move])[order].tolist()))
    return beam.new_tensor(list(distinct)[:width])
