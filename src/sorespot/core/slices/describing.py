"""What sets a slice apart from the other inputs of its classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sorespot.core.medium import Property

_NEURONS = 5  # named for a slice
_WORDS = 2  # properties in its name
_FAINT = 0.5  # a shift, in standard deviations, that is not worth showing
_PLAIN = 1.0  # one that earns a word in a name


@dataclass(frozen=True)
class Neuron:
    layer: str
    channel: int
    shift: float
    """From the other inputs of the same classes, in standard deviations."""


def apart(shifts: np.ndarray, neurons: Sequence[tuple[str, int | None]]) -> tuple[Neuron, ...]:
    """`neurons` are the layer and channel of the first of the `shifts`, and repeat for each statistic."""
    found: dict[tuple[str, int], Neuron] = {}
    for place in np.argsort(-np.abs(shifts[: len(neurons)]), kind="stable"):
        if len(found) == _NEURONS or abs(shifts[place]) < _FAINT:
            break
        layer, channel = neurons[place]
        if channel is not None:
            found.setdefault((layer, channel), Neuron(layer, channel, float(shifts[place])))
    return tuple(found.values())


def likeness(shifts: np.ndarray, properties: Sequence[Property]) -> str:
    """The end of a name, where a property fits."""
    clear = [place for place in np.argsort(-np.abs(shifts))[:_WORDS] if abs(shifts[place]) >= _PLAIN]
    words = [properties[place].low if shifts[place] < 0 else properties[place].high for place in clear]
    return f", tending to be {' and '.join(words)}" if words else ""
