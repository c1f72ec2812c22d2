"""Which neurons each failing test excites, from Shapley games between it and its seed."""

import numpy as np
import torch
from torch import Tensor

from sorespot.core.model.layers import channel_means, channel_sums
from sorespot.core.neural import excitable
from sorespot.core.neural.shapley import Games
from sorespot.core.search.state import SearchState
from sorespot.core.store import Records

_THRESHOLD_PROBES = 4


def _probes(state: SearchState, seeds: Tensor, count: int) -> Tensor:
    """For each of the given seeds in turn, random candidates in the search's space."""
    positions = state.scatter(state.generators("thresholds"), count)[seeds].flatten(0, 1)
    return state.space.inputs(seeds.repeat_interleave(count), positions)


def excitement_thresholds(state: SearchState, seeds: Tensor, probes: int = _THRESHOLD_PROBES) -> list[Tensor]:
    """For each key layer, the given seeds' thresholds."""
    owner = seeds.repeat_interleave(probes)
    games = Games(state.subject, state.seeds[owner], _probes(state, seeds, probes), state.y[owner])
    return excitable.thresholds(
        [v.unflatten(0, (-1, probes)) for v in games.midpoint(state.subject.encoder.key_layers)[1]]
    )


def no_excitement(tests: int, channels: int) -> Records:
    nothing = np.zeros((tests, channels), np.float32)
    return {"excitable": np.full(tests, -1), "shapley": nothing, "moved": nothing}


def excitement(state: SearchState, owner: Tensor, x: Tensor, wrong: Tensor, after: Tensor) -> Records:
    """Each test's count of excitable neurons; and for the last key layer, its Shapley values and how far it moved.

    `after` is that layer under `x`. A costly model's count covers that layer alone, which needs no backward pass
    through the rest.
    """
    subject = state.subject
    layers = state.subject.encoder.key_layers
    y = state.y[owner]
    broken, place = owner.unique(return_inverse=True)
    calm = subject.trace(state.seeds[broken], layers[-1:]).values[0]
    for_loss, for_winner = _last_layer_values(state, owner, calm[place], after, wrong)
    if subject.budget.is_large:
        probed = subject.trace(_probes(state, broken, 1), layers[-1:]).values[0]
        ordinary, _ = _last_layer_values(state, broken, calm, probed, state.y[broken])
        values = [for_loss]
        limits = excitable.thresholds([ordinary[:, None]])
    else:
        _, values = Games(subject, state.seeds[owner], x, y).midpoint(layers)
        limits = excitement_thresholds(state, broken)
    counts = excitable.excited([layer[:, None] for layer in values], [limit[place] for limit in limits]).sum((1, 2))
    # A failure's cause is what raised the class that won, and not the loss at large.
    columns = {"excitable": counts, "shapley": for_winner, "moved": channel_means((after - calm[place]).abs())}
    return {name: column.cpu().numpy() for name, column in columns.items()}


def _last_layer_values(state: SearchState, owner: Tensor, before: Tensor, after: Tensor, wrong: Tensor) -> list[Tensor]:
    """One step of `Games.path` from values already read: for the loss, and for the lead of `wrong`."""
    subject = state.subject
    y = state.y[owner]
    parts = []
    for rows in torch.arange(len(owner)).split(subject.encoder.read_size):
        with torch.enable_grad():
            middle = before[rows].lerp(after[rows], 0.5).requires_grad_()
            logits = subject.logits_given(state.seeds[owner[rows]], subject.encoder.key_layers[-1], middle, grad=True)
            lead = state.head.lead(logits, y[rows], wrong[rows])
            # The empty term keeps a gradient, of zero, where the layer does not lead to the output.
            losses = (loss.sum() + 0 * middle.sum() for loss in (state.head.log_odds(logits, y[rows]), lead))
            slopes = [torch.autograd.grad(loss, middle, retain_graph=True)[0].nan_to_num(0, 0, 0) for loss in losses]
        parts.append([channel_sums((after[rows] - before[rows]) * slope) for slope in slopes])
    return [torch.cat(column) for column in zip(*parts)]
