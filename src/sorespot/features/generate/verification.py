"""Checking what a search found, apart from the search: each test as its file will hold it."""

import numpy as np
import torch
from torch import Tensor

from sorespot.core.neural import excitable
from sorespot.core.neural.shapley import Games
from sorespot.core.search.state import SearchState
from sorespot.core.store import Records

_THRESHOLD_PROBES = 4


def verified(state: SearchState, lengths: np.ndarray) -> Records:
    """The tests that are inside their bound and still fail. "owner" is each one's seed in the search."""
    subject, medium, pairs = state.subject, state.subject.medium, sorted(state.finds)
    owner = torch.tensor([seed for seed, _ in pairs], dtype=torch.long, device=subject.device)
    files = [medium.encode(state.finds[pair].x, int(lengths[pair[0]])) for pair in pairs]
    x = torch.cat([state.seeds[:0].cpu(), *(medium.decode(file, fitted=True).x for file in files)]).to(subject.device)
    head, logits, y = subject.head, subject.logits(x), state.y[owner]
    confidence, predicted, way = head.confidence(logits), head.decide(logits), owner.new_tensor([w for _, w in pairs])
    distance, inside = state.space.distance(owner, x)
    kept = inside & head.is_wrong(predicted, y) & (head.way(logits, y) == way)
    changes = np.array([state.space.describe(state.finds[pair].position) for pair in pairs], str)
    columns = {
        "owner": owner,
        "grid": (x * medium.levels).round().to(torch.uint8 if medium.levels < 256 else torch.int16),
        "predicted": predicted,
        "confidence": confidence,
        "distance": distance,
    }
    records = {name: values[kept].cpu().numpy() for name, values in columns.items()}
    return records | {"change": changes[kept.cpu().numpy()]} | _excitement(state, owner[kept], x[kept], predicted[kept])


def excitement_thresholds(state: SearchState, seeds: Tensor, probes: int = _THRESHOLD_PROBES) -> list[Tensor]:
    """For each key layer, the given seeds' thresholds, from random candidates in the search's space."""
    owner = seeds.repeat_interleave(probes)
    positions = state.scatter(state.generators("thresholds"), probes)[seeds].flatten(0, 1)
    games = Games(state.subject, state.seeds[owner], state.space.inputs(owner, positions), state.y[owner])
    return excitable.thresholds(
        [v.unflatten(0, (-1, probes)) for v in games.midpoint(state.subject.encoder.key_layers)[1]]
    )


def _excitement(state: SearchState, owner: Tensor, x: Tensor, wrong: Tensor) -> Records:
    """Each test's count of excitable neurons, or -1 if unknown, and the Shapley values of the last key layer."""
    subject = state.subject
    if not excitable.has_shapley(subject):
        return {"excitable": np.full(len(x), -1), "shapley": np.zeros((len(x), 0), np.float32)}
    if not len(x):
        return {
            "excitable": np.zeros(0, int),
            "shapley": np.zeros((0, subject.encoder.key_layers[-1].channels), np.float32),
        }
    broken, place = owner.unique(return_inverse=True)
    limits = [limit[place] for limit in excitement_thresholds(state, broken)]
    _, values = Games(subject, state.seeds[owner], x, state.y[owner]).midpoint(subject.encoder.key_layers)
    counts = excitable.excited([layer[:, None] for layer in values], limits).sum((1, 2))
    # A failure's cause is what raised the class that won, and not the loss at large.
    games = Games(subject, state.seeds[owner], x, torch.stack([state.y[owner], wrong], 1), _winners_lead)
    return {
        "excitable": counts.cpu().numpy(),
        "shapley": games.path(subject.encoder.key_layers[-1], steps=1).cpu().numpy(),
    }


def _winners_lead(logits: Tensor, true_and_wrong: Tensor) -> Tensor:
    return logits.gather(1, true_and_wrong).diff()[:, 0]
