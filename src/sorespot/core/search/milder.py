"""Natural failures within a part of the ranges. What each change does alone says which to combine, so few are tried."""

import torch
from torch import Tensor

from sorespot.core.search.greedy import MOST_PARTS, leads_of, moves_of, tried_alone
from sorespot.core.search.natural import simplify
from sorespot.core.search.spaces import REACHES
from sorespot.core.search.state import SearchState

_WIDTH = 3  # combinations that a seed tries in a step
_STEPS = 8
_STEPS_IF_LARGE = 3


class _Ascent:
    """One seed's search among combinations of moves, each of which takes one change to an end of its range."""

    def __init__(self, moves: Tensor, unchanged: Tensor, alone: Tensor, reach: float) -> None:
        self._moves = moves
        self._unchanged = unchanged
        self._effects = reach * (alone - unchanged)
        self._clashes = moves.abs() @ moves.abs().T > 0
        self._tried: dict[tuple[int, ...], Tensor] = {}

    def note(self, combinations: list[tuple[int, ...]], leads: Tensor) -> None:
        self._tried.update(zip(combinations, leads))

    def next(self) -> list[tuple[int, ...]]:
        if not self._tried:
            return self._first()
        best = max(self._tried, key=lambda combination: float(self._tried[combination].max()))
        promise = {other: self._promise(best, other) for other in self._around(best) if other not in self._tried}
        return sorted(promise, key=promise.__getitem__, reverse=True)[:_WIDTH]

    def _first(self) -> list[tuple[int, ...]]:
        """For each of the ways to fail that can be brought nearest: the moves that help it most."""
        most_helpful = self._effects.clamp_min(0).topk(min(MOST_PARTS, len(self._moves)), 0).values
        ways = (self._unchanged + most_helpful.sum(0)).argsort(descending=True, stable=True)[:_WIDTH]
        return list(dict.fromkeys(self._helping(way) for way in ways.tolist()))

    def _helping(self, way: int) -> tuple[int, ...]:
        chosen: list[int] = []
        for move in self._effects[:, way].argsort(descending=True, stable=True).tolist():
            if not chosen or (self._effects[move, way] > 0 and not self._clashes[move, chosen].any()):
                chosen.append(move)
        return tuple(sorted(chosen[:MOST_PARTS]))

    def _around(self, combination: tuple[int, ...]) -> list[tuple[int, ...]]:
        """With one move dropped, added or exchanged."""
        fewer = [tuple(move for move in combination if move != dropped) for dropped in combination]
        found = [rest for rest in fewer if rest]
        for rest in [*fewer, combination] if len(combination) < MOST_PARTS else fewer:
            free = (~self._clashes[:, list(rest)].any(1)).nonzero()[:, 0]
            found += [tuple(sorted((*rest, move))) for move in free.tolist()]
        return found

    def _promise(self, known: tuple[int, ...], other: tuple[int, ...]) -> float:
        change = self._effects[list(other)].sum(0) - self._effects[list(known)].sum(0)
        return float((self._tried[known] + change).max())


def _search_within(state: SearchState, ascents: dict[int, _Ascent]) -> None:
    moves = moves_of(state)
    for _ in state.steps(_STEPS_IF_LARGE if state.subject.budget.is_large else _STEPS):
        beams = {seed: ascent.next() for seed, ascent in ascents.items()}
        owner = state.everyone.new_tensor([seed for seed, beam in beams.items() for _ in beam])
        if not len(owner):
            return
        positions = torch.stack([moves[list(one)].sum(0) for beam in beams.values() for one in beam])
        leads = leads_of(state, owner, state.evaluate(owner, positions)).cpu()
        for (seed, beam), own in zip(beams.items(), leads.split([len(beam) for beam in beams.values()])):
            ascents[seed].note(beam, own)
        broken = {seed for seed, _ in state.finds}
        ascents = {seed: ascents[seed] for seed, beam in beams.items() if beam and seed not in broken}


def milder_failures(state: SearchState) -> None:
    """After a search of the whole ranges: search each part of them, for every seed that has no failure there yet."""
    moves = moves_of(state).cpu()
    alone = tried_alone(state).cpu()
    unchanged = leads_of(state, state.everyone, state.subject.logits(state.seeds)).cpu()
    for reach in REACHES[:-1]:
        broken = {seed for (seed, _), find in state.finds.items() if find.strength <= reach}
        ascents = {
            seed: _Ascent(moves, unchanged[seed], alone[seed], reach)
            for seed in range(len(unchanged))
            if seed not in broken
        }
        with state.within(reach) as within:
            _search_within(within, ascents)
            simplify(within)
