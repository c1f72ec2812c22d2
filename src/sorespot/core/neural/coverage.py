"""Neuron coverage criteria. Values are (inputs, neurons), a convolution's channel counting as one."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Criteria:
    threshold: float = 0.5
    """NC: a neuron is on above this, after its layer is scaled to 0..1 for that input."""
    sections: int = 100
    """KMNC"""
    top: int = 1
    """TKNC"""


def scaled(values: Tensor) -> Tensor:
    low, high = values.aminmax(dim=-1, keepdim=True)
    return (values - low) / (high - low).clamp_min(1e-12)


def switched_on(layers: Sequence[Tensor], threshold: float = Criteria.threshold) -> Tensor:
    return torch.cat([scaled(values) > threshold for values in layers], -1)


def covered(layers: Sequence[Tensor], low: Tensor, high: Tensor, criteria: Criteria) -> dict[str, Tensor]:
    """For each criterion, which of its targets any input reaches. `low` and `high` come from a reference."""
    values = torch.cat(list(layers), 1)
    above = values > high
    below = values < low
    section = ((values - low) / (high - low) * criteria.sections).nan_to_num(-1, -1, -1).floor()
    section = section.masked_fill(below | (values >= high) | (section >= criteria.sections), -1).long()
    sections = torch.zeros(criteria.sections + 1, values.shape[1], dtype=torch.bool, device=values.device)
    tops = [
        F.one_hot(layer.topk(min(criteria.top, layer.shape[1])).indices.unique(), layer.shape[1]).any(0)
        for layer in layers
    ]
    return {
        "nc": switched_on(layers, criteria.threshold).any(0),
        "kmnc": sections.scatter_(0, section + 1, True)[1:],
        "nbc": torch.stack([below.any(0), above.any(0)]),
        "snac": above.any(0),
        "tknc": torch.cat(tops),
    }
