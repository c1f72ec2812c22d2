"""The encoders' signals on a belief that another command holds about a few rows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.encoders import Pretrained
from sorespot.core.model.head import Head
from sorespot.features.select.consulting import opinion_of
from sorespot.features.select.opinions import Consulted, advised
from sorespot.features.select.stacking import Stacked


def second_opinion(
    encoders: Sequence[Pretrained], head: Head, source: Source, rows: np.ndarray, logits: Tensor, y: np.ndarray
) -> Tensor | None:
    """Log probabilities for those of the distinct `rows` whose `y` is negative. None where the encoders say nothing."""
    order = np.argsort(y >= 0, kind="stable")
    size = int((y < 0).sum())
    places = torch.arange(len(rows))
    sorted_at = torch.from_numpy(np.searchsorted(np.sort(rows), rows[order]))
    opinions = [opinion_of(one, head.classes, one.embedded(source, rows).values[sorted_at]) for one in encoders]
    consulted = Consulted(places[:size], torch.ones(size), places[size:], opinions)
    believed = advised(head, Stacked(logits.cpu()[order], {}), torch.from_numpy(y[order]), size, consulted)
    return None if len(believed.flat) == len(believed.sharpness) else believed.logits[:size].log_softmax(1)
