"""Checking what a search found, apart from the search: each test as its file will hold it."""

import numpy as np
import torch

from sorespot.core.neural.excitable import has_shapley
from sorespot.core.search.state import SearchState
from sorespot.core.store import Records
from sorespot.features.generate.excitement import excitement, no_excitement


def verified(state: SearchState, lengths: np.ndarray) -> Records:
    """The tests that are inside their bound and still fail. "owner" is each one's seed in the search."""
    subject = state.subject
    medium = state.subject.medium
    pairs = sorted(state.finds)
    owner = torch.tensor([seed for seed, _ in pairs], dtype=torch.long, device=subject.device)
    saved = [medium.as_saved(state.finds[pair].x, int(lengths[pair[0]]))[None] for pair in pairs]
    x = torch.cat([state.seeds[:0].cpu(), *saved]).to(subject.device)
    seen = subject.trace(x, subject.encoder.key_layers[-1:] if has_shapley(subject) else ())
    head = subject.head
    logits = seen.logits
    y = state.y[owner]
    confidence = head.confidence(logits)
    predicted = head.decide(logits)
    mode = owner.new_tensor([w for _, w in pairs])
    distance, inside = state.space.distance(owner, x)
    kept = inside & head.is_wrong(predicted, y) & (head.failure_mode(logits, y) == mode)
    finds = [state.finds[pair] for pair, keep in zip(pairs, kept.tolist()) if keep]
    positions = [find.position for find in finds]
    columns = {
        "owner": owner,
        "grid": (x * medium.levels).round().to(torch.uint8 if medium.levels < 256 else torch.int16),
        "predicted": predicted,
        "confidence": confidence,
        "distance": distance,
    }
    records = {name: values[kept].cpu().numpy() for name, values in columns.items()} | {
        "change": np.array([state.space.describe(position) for position in positions], str),
        "parts": np.array([" ".join(state.space.parts(position)) for position in positions], str),
        "strength": np.array([find.strength for find in finds], np.float32),
    }
    if not seen.values or not kept.any():
        return records | no_excitement(len(positions), seen.values[0].shape[1] if seen.values else 0)
    return records | excitement(state, owner[kept], x[kept], predicted[kept], seen.values[0][kept])
