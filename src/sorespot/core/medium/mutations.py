"""Random benign changes, one for each input."""

import numpy as np
import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.errors import InputError
from sorespot.core.medium import Medium
from sorespot.core.medium.changes import DICE


def mutation_names(medium: Medium, damage: bool = False) -> list[str]:
    return [name for name, c in medium.changes.items() if c.mutation and c.damage == damage]


def mutate(
    medium: Medium, x: Tensor, keys: np.ndarray, purpose: str, *, strength: float = 1, damage: bool = False
) -> Tensor:
    """Each input under one mutation, drawn from its key. A `strength` under 1 makes it milder."""
    names = mutation_names(medium, damage)
    if not names:
        return x
    draws = randomness.uniform(keys, purpose, 5 + DICE).to(x.device)
    chosen = (draws[:, 0] * len(names)).long()
    mutants = torch.empty_like(x)
    for index, name in enumerate(names):
        rows = (chosen == index).nonzero()[:, 0]
        if not len(rows):
            continue
        change = medium.changes[name]
        drawn = draws[rows]
        assert change.mutation
        low, high = change.mutation
        amount = low + (high - low) * drawn[:, 1 : 1 + change.axes]
        if change.signed:
            amount = torch.where(drawn[:, 3 : 3 + change.axes] < 0.5, -amount, amount)
        amount = change.neutral + strength * (amount - change.neutral)
        mutants[rows] = medium.transform(x[rows], {name: amount}, drawn[:, 5:])
    return mutants


def augment(medium: Medium, x: Tensor, keys: np.ndarray, purpose: str) -> Tensor:
    """Training variety: a mutation, damage, or a mild mutation and then damage."""
    route = randomness.uniform(keys, f"{purpose} route", 1)[:, 0]
    rough = x.clone()
    for rows, strength, damage in ((route < 0.45, 1.0, False), (route >= 0.7, 0.5, False), (route >= 0.45, 1.0, True)):
        rough[rows] = mutate(
            medium, rough[rows], keys[rows.numpy()], f"{purpose} {damage}", strength=strength, damage=damage
        )
    return rough


def require_mutations(medium: Medium) -> None:
    if not mutation_names(medium):
        raise InputError("the card switches every mutation off, and this needs one. Edit its [mutations].")
