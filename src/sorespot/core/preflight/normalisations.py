"""The normalisations that an image model may have been trained with, and what its batch norm remembers of that."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor

from sorespot.core.card import ImageCard
from sorespot.core.model.devices import is_out_of_memory
from sorespot.core.model.subject import Subject

_IMAGENET_MEAN = [0.485, 0.456, 0.406]
_IMAGENET_STD = [0.229, 0.224, 0.225]
USUAL_NORMALISATIONS: dict[str, dict[str, Any]] = {
    "plain 0..1": {"scale": 1, "mean": [0], "std": [1]},
    "ImageNet's": {"scale": 1, "mean": _IMAGENET_MEAN, "std": _IMAGENET_STD},
    "-1..1": {"scale": 1, "mean": [0.5], "std": [0.5]},
    "0..255": {"scale": 255, "mean": [0], "std": [1]},
    "MNIST's": {"scale": 1, "mean": [0.1307], "std": [0.3081]},
    "-0.5..0.5": {"scale": 1, "mean": [0.5], "std": [1]},
    "CIFAR's": {"scale": 1, "mean": [0.4914, 0.4822, 0.4465], "std": [0.2023, 0.1994, 0.201]},
    "CLIP's": {"scale": 1, "mean": [0.4815, 0.4578, 0.4082], "std": [0.2686, 0.2613, 0.2758]},
    "-128..127": {"scale": 255, "mean": [128], "std": [1]},
    "Caffe's": {"scale": 255, "mean": [103.939, 116.779, 123.68], "std": [1], "channel_order": "bgr"},
}
"""The commonest first."""
_SAME = 0.01  # the gap between two normalised inputs, in standard deviations, that makes no difference
_TWINS = 0.3  # ImageNet's, CIFAR's and CLIP's are within this


@dataclass(frozen=True, eq=False)
class Alternative:
    """A change to one of the card's tables."""

    kind: str
    name: str
    keys: dict[str, Any]
    is_twin: bool = False
    """It gives the network nearly what the card does."""
    table: str = "image"

    @property
    def is_fitted(self) -> bool:
        """A normalisation that is made to suit the data, and that no library has."""
        return self.table == "image" and self.kind == "normalisation" and self.name not in USUAL_NORMALISATIONS

    @property
    def is_rare(self) -> bool:
        """It is taken only where it clearly beats the usual ones."""
        return self.is_fitted or self.name in ("CIFAR's", "CLIP's")


def is_usual(spec: ImageCard) -> bool:
    def values(scale: float, mean: Any, std: Any, **_: Any) -> Tensor:
        return torch.tensor([list(mean) * (3 // len(mean)), list(std) * (3 // len(std))]) / scale

    return any(
        (values(**keys) - values(**spec.model_dump())).abs().max() < 0.003 for keys in USUAL_NORMALISATIONS.values()
    )


def alternatives(spec: ImageCard, x: Tensor) -> Iterator[Alternative]:
    yield Alternative("inverted", "inverted images", {"invert": not spec.invert})
    if spec.channels == 3:
        other = "bgr" if spec.channel_order == "rgb" else "rgb"
        yield Alternative("channel-order", f"{other} order", {"channel_order": other})
    pixels = x.movedim(1, 0).flatten(1)
    pixels = pixels[None, :, :: 1 + pixels.shape[1] // 2**14, None]
    seen = [_normalised(spec, pixels)]
    for name, keys, least_gap in _normalisations(x):
        if {len(keys["mean"]), len(keys["std"])} <= {1, spec.channels} and min(keys["std"]) > 0:
            ours = _normalised(spec.model_copy(update=keys), pixels)
            gaps = [float((ours - theirs).square().mean().sqrt() / theirs.std()) for theirs in seen]
            if min(gaps) > least_gap:
                seen.append(ours)
                yield Alternative("normalisation", name, keys, gaps[0] < _TWINS)


def _normalisations(x: Tensor) -> Iterator[tuple[str, dict[str, Any], float]]:
    """Each with the gap to an earlier one below which it adds nothing."""
    yield from ((name, keys, _SAME) for name, keys in USUAL_NORMALISATIONS.items())
    own_std, own_mean = ([round(value, 3) for value in values.tolist()] for values in torch.std_mean(x, (0, 2, 3)))
    yield "the data's own", {"scale": 1, "mean": own_mean, "std": own_std}, _SAME
    for mean, std in product(([0.5], _IMAGENET_MEAN, own_mean, [0]), ([1], [0.5], [0.25], own_std)):
        yield f"mean {mean} with std {std}", {"scale": 1, "mean": mean, "std": std}, _TWINS
    mean = [round(255 * value, 1) for value in own_mean]
    yield "0..255 less the data's mean", {"scale": 255, "mean": mean, "std": [1]}, _TWINS


def _each(x: Tensor, values: tuple[float, ...]) -> Tensor:
    return x.new_tensor(values).view(-1, 1, 1)


def _normalised(spec: ImageCard, x: Tensor) -> Tensor:
    return ((x.flip(1) if spec.channel_order == "bgr" else x) * spec.scale - _each(x, spec.mean)) / _each(x, spec.std)


def as_if(spec: ImageCard, keys: dict[str, Any], x: Tensor) -> Tensor:
    """Inputs that reach the network under `spec` just as `x` would with `keys` changed."""
    other = spec.model_copy(update=keys)
    wanted = _normalised(other, 1 - x if other.invert != spec.invert else x)
    x = (wanted * _each(x, spec.std) + _each(x, spec.mean)) / spec.scale
    return x.flip(1) if spec.channel_order == "bgr" else x


def logits_if_accepted(subject: Subject, x: Tensor) -> Tensor:
    """All level where the model raises, as one that checks the range of its input does."""
    try:
        return subject.logits(x)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return torch.zeros(len(x), len(subject.classes.names), device=subject.device)
