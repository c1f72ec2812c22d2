"""Excitable neurons, as in DeepSensor (arXiv 2202.07464): those whose Shapley value passes a threshold."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sorespot.core.model import Subject
from sorespot.core.model.layers import Layer

_QUANTILE = 0.9


def require_shapley(subject: Subject, purpose: str, cure: str = "") -> None:
    subject.encoder.require("overrides", purpose, cure)
    subject.encoder.require("gradients", purpose, cure)


def has_shapley(subject: Subject) -> bool:
    return subject.encoder.can("overrides") and subject.encoder.can("gradients")


def thresholds(values: Sequence[Tensor]) -> list[Tensor]:
    """For each layer's (seeds, candidates, channels) values, a (seeds, 1, 1) threshold.

    It is fixed before a search: rescaling for each candidate would hide which candidates excite more.
    """
    return [layer.abs().flatten(1).quantile(_QUANTILE, dim=1).view(-1, 1, 1) for layer in values]


def excited(values: Sequence[Tensor], limits: Sequence[Tensor]) -> Tensor:
    """(seeds, candidates, the channels of all layers in turn)"""
    return torch.cat([layer > limit for layer, limit in zip(values, limits)], 2)


def neuron_names(layers: Sequence[Layer]) -> list[tuple[str, int]]:
    return [(layer.name, channel) for layer in layers for channel in range(layer.channels)]
