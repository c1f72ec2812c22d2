"""The usual mistakes in a card, found by trying the alternatives on labelled inputs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from sorespot.card import ImageCard
from sorespot.model.subject import Subject

_CLEAR_GAIN, _CLEAR_EVIDENCE = 0.05, 3.5
_USUAL: dict[str, dict[str, Any]] = {
    "plain 0..1": {"scale": 1, "mean": [0], "std": [1]},
    "0..255": {"scale": 255, "mean": [0], "std": [1]},
    "-1..1": {"scale": 1, "mean": [0.5], "std": [0.5]},
    "MNIST's": {"scale": 1, "mean": [0.1307], "std": [0.3081]},
    "ImageNet's": {"scale": 1, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    "Caffe's": {"scale": 255, "mean": [103.939, 116.779, 123.68], "std": [1], "channel_order": "bgr"},
}


@dataclass(frozen=True)
class Problem:
    kind: str
    message: str
    cure: dict[str, Any] = field(default_factory=dict)
    """Card keys that would mend it."""


def _alternatives(spec: ImageCard, x: Tensor) -> Iterator[tuple[str, str, dict[str, Any]]]:
    yield "inverted", "the images look inverted", {"invert": not spec.invert}
    if spec.channels == 3:
        other = "bgr" if spec.channel_order == "rgb" else "rgb"
        yield "channel-order", "the channel order looks wrong", {"channel_order": other}
    std, mean = (values.round(decimals=3).tolist() for values in torch.std_mean(x.double(), (0, 2, 3)))
    own: dict[str, dict[str, Any]] = {"the data's own": {"scale": 1, "mean": mean, "std": std}} if min(std) > 0 else {}
    for name, keys in (_USUAL | own).items():
        if len(keys["mean"]) in (1, spec.channels):
            yield "normalisation", f"the normalisation looks wrong, and {name} suits it", keys


def _as_if(spec: ImageCard, keys: dict[str, Any], x: Tensor) -> Tensor:
    """Inputs that reach the network under `spec` just as `x` would with `keys` changed."""
    other = spec.model_copy(update=keys)

    def each(values: tuple[float, ...]) -> Tensor:
        return x.new_tensor(values).view(-1, 1, 1)

    x = 1 - x if other.invert != spec.invert else x
    wanted = ((x.flip(1) if other.channel_order == "bgr" else x) * other.scale - each(other.mean)) / each(other.std)
    x = (wanted * each(spec.std) + each(spec.mean)) / spec.scale
    return x.flip(1) if spec.channel_order == "bgr" else x


def _clearly_better(right: np.ndarray, than: np.ndarray) -> bool:
    """By McNemar's test, and by enough to matter."""
    gain = right.sum() - than.sum()
    return bool(gain >= _CLEAR_GAIN * len(right) and gain > _CLEAR_EVIDENCE * np.sqrt((right != than).sum()))


def _best_renaming(predicted: np.ndarray, y: np.ndarray, classes: int) -> np.ndarray:
    """For each output, the class that it seems to stand for."""
    together = 0.5 * np.eye(classes)
    np.add.at(together, (predicted, y), 1)
    return np.asarray(linear_sum_assignment(together, maximize=True)[1])


def card_problems(subject: Subject, x: Tensor, y: np.ndarray) -> tuple[float, list[Problem]]:
    """The accuracy on `x`, and the one change to the card that would raise it most, if any clearly does."""
    names, spec = subject.classes.names, subject.card.image
    predicted = subject.predict(x).cpu().numpy()
    right = predicted == y
    # Each half is renamed by what the other half suggests; fitted to itself, a renaming always gains.
    half, renamed = np.random.default_rng(0).permutation(len(y)) % 2 == 0, predicted.copy()
    for side in (half, ~half):
        renamed[side] = _best_renaming(predicted[~side], y[~side], len(names))[predicted[side]]
    order = [names[position] for position in _best_renaming(predicted, y, len(names))]
    tried: list[tuple[np.ndarray, str, str, dict[str, Any]]] = [
        (renamed == y, "class-order", "the classes look out of order", {"classes": order})
    ]
    if spec and right.mean() < 1 - _CLEAR_GAIN:
        for kind, words, keys in _alternatives(spec, x):
            tried.append((subject.predict(_as_if(spec, keys, x)).cpu().numpy() == y, kind, words, {"image": keys}))
    # Several normalisations often do equally well, and the plainest is then the likeliest.
    best = max(attempt[0].mean() for attempt in tried)
    better, kind, words, cure = next(attempt for attempt in tried if attempt[0].mean() >= best - 0.01)
    accuracy = float(right.mean())
    if _clearly_better(better, right):
        lines = ", ".join(f"{key} = {_toml(value)}" for key, value in cure.get("image", cure).items())
        place = "under [image] in the card" if "image" in cure else "in the card"
        message = f"{words}: accuracy is {accuracy:.1%}, and would be {better.mean():.1%}. Set {place}: {lines}"
        return accuracy, [Problem(kind, message, cure)]
    if len(y) >= 20 and accuracy < min(1.5, 1 + 0.1 * len(names)) / len(names):
        message = f"accuracy is {accuracy:.1%}, about chance. Check the weights, the labels and the preprocessing."
        return accuracy, [Problem("chance", message)]
    return accuracy, []


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
