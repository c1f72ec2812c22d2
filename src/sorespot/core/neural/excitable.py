"""Excitable neurons, as in DeepSensor (arXiv 2202.07464): those whose Shapley value passes a threshold."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sorespot.core.model import Subject
from sorespot.core.neural.shapley import slopes_of

_QUANTILE = 0.9
_HEAT_STEPS = 3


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


def heat_maps(subject: Subject, x: Tensor) -> Tensor:
    """(inputs, *positions), at most 1: where the excitable neurons of the last layer with places earn their values.

    The game is to win the model's own answer, starting from a silent layer. Values are Aumann and Shapley's.
    """
    layer = subject.encoder.default_layer
    maps = []
    for part in x.split(max(1, subject.encoder.batch_size // _HEAT_STEPS)):
        trace = subject.trace(part, [layer])
        values = trace.values[0]
        decided = subject.head.decide(trace.logits)
        with torch.enable_grad():
            points = torch.cat([values * (step + 0.5) / _HEAT_STEPS for step in range(_HEAT_STEPS)]).requires_grad_()
            logits = subject.logits_given(part, layer, points, grad=True)
            (slopes,) = slopes_of(-subject.head.log_odds(logits, torch.cat([decided] * _HEAT_STEPS)), [points])
        worth = (values * sum(slopes.chunk(_HEAT_STEPS))).reshape(len(part), layer.channels, -1)
        is_excitable = worth.sum(2) >= worth.sum(2).quantile(_QUANTILE, 1, keepdim=True)
        maps.append((worth * is_excitable[:, :, None]).sum(1).relu())
    heat = torch.cat(maps)
    return (heat / heat.amax(1, keepdim=True).clamp_min(1e-12)).view(len(x), *layer.shape[1:])
