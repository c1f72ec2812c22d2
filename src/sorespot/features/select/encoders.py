"""Embeddings for the ranker: the model's own, and those of pretrained encoders."""

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.passes import Outputs
from sorespot.core.randomness import projected
from sorespot.core.store import Records
from sorespot.features.select.ranking import RankingRequest

_WIDEST = 2048


def embedded(seen: Outputs) -> dict[str, Tensor]:
    return {"logits": seen.logits, "embedding": projected(seen.values, _WIDEST)}


def second_embeddings(request: RankingRequest, source: Source, rows: np.ndarray, role: str) -> Records:
    each = [encoder.embedded(source, rows, role) for encoder in request.encoders]
    return {"row": each[0].rows, "embedding": torch.cat([one.values for one in each], 1).numpy()}
