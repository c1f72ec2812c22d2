"""An input as the model's own neurons see it: a few layers from several depths, each pooled."""

from collections.abc import Callable, Collection, Sequence
from math import isqrt

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.model.layers import Layer
from sorespot.core.model.subject import Subject

_LAYER_WIDTH = 640
_DEPTHS = 4
_PROFILE_DEPTHS = (0, 0.2, 0.4, 0.7, 1)
_PROFILE_CHANNELS = 128  # of each layer; with the cells, this holds a profile to about 2,000 values
_PROFILE_CELLS = 4  # along each side of a pooled layer
_MAP_CELLS = 7  # along each side of a layer's mean map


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


def by_depth(subject: Subject, neurons: Tensor) -> list[Tensor]:
    """The features of `pooled_neurons`, split by layer, from the earliest to the logits."""
    layers = feature_layers(subject)
    widths = [_summary(torch.zeros(1, *layer.shape)).shape[1] for layer in layers]
    *parts, logits = neurons.split([*widths, neurons.shape[1] - sum(widths)], 1)
    return [*(part for _, part in sorted(zip(layers, parts), key=lambda pair: pair[0].call)), logits]


def pooled_neurons(subject: Subject, x: Tensor) -> tuple[Tensor, Tensor]:
    """Logits, and (inputs, features), the last of which are the centred logits."""
    trace = subject.trace(x, feature_layers(subject), reduce=_summary)
    return trace.logits, torch.cat([*trace.values, trace.logits - trace.logits.mean(1, keepdim=True)], 1)


def profile_layers(subject: Subject) -> list[Layer]:
    """From the first to the last. Early ones tell of the conditions in which an input was taken."""
    layers = subject.encoder.activations if subject.encoder.can("neurons") else ()
    spread = [layer for layer in layers if layer.positions > 1] or layers
    return list(dict.fromkeys(spread[round(depth * (len(spread) - 1))] for depth in _PROFILE_DEPTHS)) if spread else []


def _profiled_channels(channels: int) -> slice:
    return slice(0, channels, -(-channels // _PROFILE_CHANNELS))


def _by_channel(values: Tensor) -> Tensor:
    """(inputs, statistics, channels): the maximum, the root mean square and the mean, by region if channels are few."""
    values = values[:, _profiled_channels(values.shape[1])]
    if values.ndim == 2:
        return values[:, None]
    flat = values.flatten(2)
    cells = min(_PROFILE_CELLS, isqrt(_PROFILE_CHANNELS // values.shape[1]), *values.shape[2:])
    means = F.adaptive_avg_pool2d(values, cells).flatten(2) if values.ndim == 4 and cells > 1 else flat.mean(2, True)
    rms = torch.linalg.vector_norm(flat, dim=2, keepdim=True) / flat.shape[2] ** 0.5
    return torch.cat([flat.amax(2, True), rms, means], 2).mT


def _by_place(values: Tensor) -> Tensor:
    """Where in a picture the layer is active, whatever the channel."""
    if values.ndim < 4:
        return values.flatten(1)[:, :0]
    cells = (min(_MAP_CELLS, values.shape[2]), min(_MAP_CELLS, values.shape[3]))
    return F.adaptive_avg_pool2d(values.mean(1), cells).flatten(1)


def _profile(values: Tensor) -> Tensor:
    return torch.cat([_by_channel(values).flatten(1), _by_place(values)], 1)


def profiled_neurons(subject: Subject) -> list[tuple[str, int | None]]:
    """The layer and the channel behind each value of a profile. A place in the layer has no channel."""
    found: list[tuple[str, int | None]] = []
    for layer in profile_layers(subject):
        blank = torch.zeros(1, *layer.shape)
        channels = range(layer.channels)[_profiled_channels(layer.channels)]
        found += [(layer.name, channel) for channel in channels] * _by_channel(blank).shape[1]
        found += [(layer.name, None)] * _by_place(blank).shape[1]
    return found


def pooled(subject: Subject, x: Tensor, views: Collection[str]) -> dict[str, Tensor]:
    """The "logits", and from the same pass the `views` that are named: "embedding", "neurons" and "profile"."""
    embedding = subject.encoder.embedding
    poolings: dict[str, tuple[list[Layer], Callable[[Tensor], Tensor]]] = {
        "embedding": ([embedding] if embedding else [], lambda values: values),
        "neurons": (feature_layers(subject) if "neurons" in views else [], _summary),
        "profile": (profile_layers(subject) if "profile" in views else [], _profile),
    }
    poolings = {view: pooling for view, pooling in poolings.items() if view in views}

    # A layer is pooled as soon as it appears, when only its shape says which it is.
    def views_of(shape: Sequence[int]) -> list[str]:
        return [view for view, (layers, _) in poolings.items() if any(tuple(shape) == one.shape for one in layers)]

    widths: dict[tuple[int, ...], list[int]] = {}

    def reduce(values: Tensor) -> Tensor:
        parts = [poolings[view][1](values).flatten(1) for view in views_of(values.shape[1:])]
        widths[tuple(values.shape[1:])] = [part.shape[1] for part in parts]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    read = list(dict.fromkeys(layer for layers, _ in poolings.values() for layer in layers))
    trace = subject.trace(x, read, reduce=reduce)
    seen = {
        layer: dict(zip(views_of(layer.shape), values.split(widths[layer.shape], 1)))
        for layer, values in zip(read, trace.values)
    }
    found = {"logits": trace.logits}
    for view, (layers, _) in poolings.items():
        parts = [seen[layer][view] for layer in layers]
        if view == "neurons" or (view == "embedding" and not layers):
            parts.append(trace.logits - trace.logits.mean(1, keepdim=True))
        found[view] = torch.cat(parts, 1) if parts else trace.logits[:, :0]
    return found
