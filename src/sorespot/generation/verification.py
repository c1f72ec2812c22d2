"""Checking what a search found, apart from the search: each test as its file will hold it."""

import numpy as np
import torch
from torch import Tensor

from sorespot.generation.hunt import Hunt
from sorespot.neural import excitable
from sorespot.neural.shapley import Games
from sorespot.store import Records

_THRESHOLD_PROBES = 4


def verified(hunt: Hunt, lengths: np.ndarray) -> Records:
    """The tests that are inside their bound and still fail. "owner" is each one's seed in the hunt."""
    subject, medium, pairs = hunt.subject, hunt.subject.medium, sorted(hunt.finds)
    owner = torch.tensor([seed for seed, _ in pairs], dtype=torch.long, device=subject.device)
    files = [medium.encode(hunt.finds[pair].x, int(lengths[pair[0]])) for pair in pairs]
    x = torch.cat([hunt.seeds[:0].cpu(), *(medium.decode(file, fitted=True).x for file in files)]).to(subject.device)
    confidence, predicted = subject.logits(x).softmax(1).max(1)
    distance, inside = hunt.space.distance(owner, x)
    kept = inside & (predicted != hunt.y[owner]) & (predicted == owner.new_tensor([wrong for _, wrong in pairs]))
    changes = np.array([hunt.space.describe(hunt.finds[pair].position) for pair in pairs], str)
    columns = {
        "owner": owner,
        "grid": (x * medium.levels).round().to(torch.uint8 if medium.levels < 256 else torch.int16),
        "predicted": predicted,
        "confidence": confidence,
        "distance": distance,
    }
    records = {name: values[kept].cpu().numpy() for name, values in columns.items()}
    return records | {"change": changes[kept.cpu().numpy()]} | _excitement(hunt, owner[kept], x[kept], predicted[kept])


def excitement_thresholds(hunt: Hunt, seeds: Tensor, probes: int = _THRESHOLD_PROBES) -> list[Tensor]:
    """For each key layer, the given seeds' thresholds, from random candidates in the hunt's space."""
    owner = seeds.repeat_interleave(probes)
    positions = hunt.scatter(hunt.generators("thresholds"), probes)[seeds].flatten(0, 1)
    games = Games(hunt.subject, hunt.seeds[owner], hunt.space.inputs(owner, positions), hunt.y[owner])
    return excitable.thresholds([v.unflatten(0, (-1, probes)) for v in games.midpoint(hunt.subject.key_layers)[1]])


def _excitement(hunt: Hunt, owner: Tensor, x: Tensor, wrong: Tensor) -> Records:
    """Each test's count of excitable neurons, or -1 if unknown, and the Shapley values of the last key layer."""
    subject = hunt.subject
    if not excitable.has_shapley(subject):
        return {"excitable": np.full(len(x), -1), "shapley": np.zeros((len(x), 0), np.float32)}
    if not len(x):
        return {"excitable": np.zeros(0, int), "shapley": np.zeros((0, subject.key_layers[-1].channels), np.float32)}
    broken, place = owner.unique(return_inverse=True)
    limits = [limit[place] for limit in excitement_thresholds(hunt, broken)]
    _, values = Games(subject, hunt.seeds[owner], x, hunt.y[owner]).midpoint(subject.key_layers)
    counts = excitable.excited([layer[:, None] for layer in values], limits).sum((1, 2))
    # A failure's cause is what raised the class that won, and not the loss at large.
    games = Games(subject, hunt.seeds[owner], x, torch.stack([hunt.y[owner], wrong], 1), _winners_lead)
    return {"excitable": counts.cpu().numpy(), "shapley": games.path(subject.key_layers[-1], steps=1).cpu().numpy()}


def _winners_lead(logits: Tensor, true_and_wrong: Tensor) -> Tensor:
    return logits.gather(1, true_and_wrong).diff()[:, 0]
