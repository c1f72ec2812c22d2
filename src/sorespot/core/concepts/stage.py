"""The input of a network's last stage, as a grid of places that each stand for a part of the model's input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import sqrt

import torch
from torch import Tensor

from sorespot.core.model import Subject
from sorespot.core.model.cuts import Cut, entrances
from sorespot.core.model.layers import Layer
from sorespot.core.model.torch_encoder import TorchEncoder

_BEFORE = 0.75  # the share of the weight matrices that lie before the last stage
_ENOUGH_PLACES = 36
_FEWEST_PLACES = 9
_FEWEST_CHANNELS = 4
_MOST_SPECIAL_TOKENS = 8  # a class token, and registers
_MOST_TRIED = 24
_ASPECT_TOLERANCE = 0.25
_LEAST_LOCALITY = 3  # how much more a change to a clip's end moves the last places than the first
_TOLERANCE = 1e-3

Arrangement = Callable[[Tensor], Tensor]
"""From the network's own values to (inputs, channels, down, across). A clip's time runs across."""


@dataclass(frozen=True)
class _LayerCut:
    """The same as a `Cut`, after an operation. It serves a network whose stages are not submodules."""

    layer: Layer

    @property
    def part(self) -> str:
        return self.layer.name

    def trace(self, subject: Subject, x: Tensor) -> tuple[Tensor, Tensor]:
        trace = subject.trace(x, [self.layer])
        return trace.logits, trace.values[0]

    def logits(self, subject: Subject, values: Tensor) -> Tensor:
        return subject.logits_given(subject.medium.probes(1), self.layer, values, grad=True)

    def is_clean(self, subject: Subject) -> bool:
        logits, values = self.trace(subject, subject.medium.probes(2))
        return torch.allclose(self.logits(subject, values), logits, atol=_TOLERANCE, rtol=_TOLERANCE)


@dataclass(frozen=True)
class Stage:
    subject: Subject
    cut: Cut | _LayerCut
    arranged: Arrangement
    grid: torch.Size

    @property
    def name(self) -> str:
        return self.cut.part

    def trace(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the values that enter the stage, in the network's own shape."""
        logits, values = self.cut.trace(self.subject, x)
        return logits, values.float()

    def places(self, x: Tensor) -> Tensor:
        return self.arranged(self.trace(x)[1])

    def logits(self, values: Tensor) -> Tensor:
        """With gradients."""
        if isinstance(self.cut, _LayerCut):
            return self.cut.logits(self.subject, values)
        return self.cut.embed(self.subject, values)[0]


def _picture_arrangement(shape: tuple[int, ...], aspect: float) -> Arrangement | None:
    """`aspect` is the picture's height over its width."""

    def fits(down: int, across: int) -> bool:
        return min(down, across) > 1 and abs(down / across / aspect - 1) < _ASPECT_TOLERANCE

    if len(shape) == 3 and fits(*shape[1:]):
        return lambda values: values
    if len(shape) == 3 and fits(*shape[:2]):
        return lambda values: values.movedim(3, 1)
    if len(shape) != 2:
        return None
    for special in range(min(_MOST_SPECIAL_TOKENS + 1, shape[0])):
        tokens = shape[0] - special
        down = max(1, round(sqrt(tokens * aspect)))
        if tokens % down == 0 and fits(down, tokens // down):
            return lambda values: values[:, -tokens:].mT.unflatten(2, (down, -1))
    return None


def _clip_arrangement(subject: Subject, cut: Cut | _LayerCut) -> Arrangement | None:
    """Time is the axis along which a change to the end of a clip shows at the end."""
    x = subject.medium.probes(1).repeat(2, 1)
    last_quarter = slice(3 * x.shape[1] // 4, None)
    x[1, last_quarter] = x[1, last_quarter].flip(0)
    change = cut.trace(subject, x)[1].float().diff(dim=0)[0].abs()

    def locality(axis: int) -> float:
        early, late = change.movedim(axis, 0).tensor_split(2)
        return float(late.mean() / (early.mean() + 1e-12))

    time = max(range(change.ndim), key=locality)
    if not locality(time) >= _LEAST_LOCALITY:
        return None
    if change.ndim == 2:
        return lambda values: values.movedim(1 + time, 2)[:, :, None]
    return lambda values: values.movedim(1 + time, 3)


def _candidates(subject: Subject) -> Iterator[tuple[Cut | _LayerCut, tuple[int, ...]]]:
    """The latest first, each with the shape of its values."""
    encoder = subject.encoder
    entered, order = entrances(subject)
    matrices = sorted(order[id(one)] for one in encoder.module.parameters() if one.ndim > 1 and id(one) in order)
    limit = matrices[int(_BEFORE * len(matrices))] if matrices else 0
    cuts = [one for one in entered if 0 < one.used <= limit and len(one.shape) in (2, 3)]
    yield from ((one.cut, one.shape) for one in cuts[::-1][:_MOST_TRIED])
    if encoder.can("overrides"):
        spread = [layer for layer in encoder.activations if len(layer.shape) in (2, 3)]
        early = spread[: 1 + int(_BEFORE * len(spread))]
        yield from ((_LayerCut(layer), layer.shape) for layer in early[::-1][:_MOST_TRIED])


def _stages(subject: Subject) -> Iterator[Stage]:
    input_shape = subject.medium.shape
    for cut, shape in _candidates(subject):
        if len(input_shape) == 1:
            arranged = _clip_arrangement(subject, cut)
        else:
            arranged = _picture_arrangement(shape, input_shape[1] / input_shape[2])
        if arranged is None:
            continue
        places = arranged(torch.empty(1, *shape))[0]
        if len(places) >= _FEWEST_CHANNELS and places[0].numel() >= _FEWEST_PLACES and cut.is_clean(subject):
            yield Stage(subject, cut, arranged, places.shape[1:])


def last_stage(subject: Subject) -> Stage | str:
    """The latest that has enough places, or else the reason why there is none."""
    encoder = subject.encoder
    if not isinstance(encoder, TorchEncoder) or not encoder.can("gradients") or not encoder.can("neurons"):
        return encoder.lacks.get("gradients") or encoder.lacks.get("neurons") or "it is not a PyTorch model"
    coarse = None
    for stage in _stages(subject):
        if stage.grid.numel() >= _ENOUGH_PLACES:
            return stage
        coarse = coarse or stage
    return coarse or "none of its layers has places that stand for parts of an input"
