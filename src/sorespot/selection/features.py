"""What the second opinion sees of an input: the model's own neurons, from several depths."""

from math import isqrt

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.model import Subject
from sorespot.model.layers import Layer

_LAYER_WIDTH = 640
_DEPTHS = 4


def feature_layers(subject: Subject) -> list[Layer]:
    """The end of each of the last stages, a stage being a run of layers with the same channels."""
    inner = [layer for layer in subject.layers if layer.kind != "weights"]
    spread = [layer for layer in inner if layer.positions > 1]
    ends = list({layer.channels: layer for layer in spread}.values())
    ends = sorted(ends, key=lambda layer: layer.call)[-3:]
    # Stages are few in a transformer, so layers from along the last one make up the number.
    last_stage = [layer for layer in spread if ends and layer.shape == ends[-1].shape and layer.kind == ends[-1].kind]
    extra = last_stage[len(last_stage) // 3 :: max(1, len(last_stage) // 3)][: _DEPTHS - len(ends)]
    flat = [layer for layer in inner if layer.positions == 1][-2:]
    chosen = [*ends, *extra, *flat]
    if subject.embedding and subject.embedding.channels not in [c.channels * c.positions for c in chosen]:
        chosen.append(subject.embedding)
    if subject.card.layer:
        chosen.append(subject.default_layer)
    return list(dict.fromkeys(chosen))


def _summary(values: Tensor) -> Tensor:
    """A picture keeps a coarse grid. A sequence keeps its mean and spread, wherever things happen in it."""
    if values.ndim == 4:
        cells = max(1, isqrt(_LAYER_WIDTH // values.shape[1]))
        if max(values.shape[2:]) > cells:
            values = F.adaptive_avg_pool2d(values, (min(cells, values.shape[2]), min(cells, values.shape[3])))
        return values.permute(0, 2, 3, 1).flatten(1)
    if values.ndim > 2:
        return torch.cat(torch.std_mean(values.flatten(2), 2, correction=0), 1)
    return values


def centre_and_spread(features: Tensor) -> tuple[Tensor, Tensor]:
    """For standardising. The spread has a floor, so that rarely active neurons stay small."""
    spread, centre = torch.std_mean(features.float(), 0, correction=0)
    return centre, spread + 0.3 * spread.median() + 1e-3 * spread.mean() + 1e-9


def features(subject: Subject, x: Tensor) -> tuple[Tensor, Tensor]:
    """Logits, and (inputs, features)."""
    trace = subject.trace(x, feature_layers(subject), reduce=_summary)
    return trace.logits, torch.cat([*trace.values, trace.logits - trace.logits.mean(1, keepdim=True)], 1)
