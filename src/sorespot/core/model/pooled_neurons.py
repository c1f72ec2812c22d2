"""An input as the model's own neurons see it: a few layers from several depths, each pooled."""

from math import isqrt

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.model.layers import Layer
from sorespot.core.model.subject import Subject

_LAYER_WIDTH = 640
_DEPTHS = 4


def feature_layers(subject: Subject) -> list[Layer]:
    """The end of each of the last stages, a stage being a run of layers with the same channels."""
    inner = [layer for layer in subject.encoder.layers if layer.kind != "weights"]
    spread = [layer for layer in inner if layer.positions > 1]
    ends = list({layer.channels: layer for layer in spread}.values())
    ends = sorted(ends, key=lambda layer: layer.call)[-3:]
    # Stages are few in a transformer, so layers from along the last one make up the number.
    last_stage = [layer for layer in spread if ends and layer.shape == ends[-1].shape and layer.kind == ends[-1].kind]
    extra = last_stage[len(last_stage) // 3 :: max(1, len(last_stage) // 3)][: _DEPTHS - len(ends)]
    flat = [layer for layer in inner if layer.positions == 1][-2:]
    chosen = [*ends, *extra, *flat]
    if subject.encoder.embedding and subject.encoder.embedding.channels not in [
        c.channels * c.positions for c in chosen
    ]:
        chosen.append(subject.encoder.embedding)
    if subject.card.layer:
        chosen.append(subject.encoder.default_layer)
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


def pooled_neurons(subject: Subject, x: Tensor) -> tuple[Tensor, Tensor]:
    """Logits, and (inputs, features), the last of which are the centred logits."""
    trace = subject.trace(x, feature_layers(subject), reduce=_summary)
    return trace.logits, torch.cat([*trace.values, trace.logits - trace.logits.mean(1, keepdim=True)], 1)
