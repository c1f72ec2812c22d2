"""Neuron sensitivity, as in NSS (arXiv 2307.11011)."""

import math

from torch import Tensor

from sorespot.model import Subject

SENSITIVE_SHARE = 0.1


def sensitivity(before: Tensor, after: Tensor) -> Tensor:
    """How far each neuron moved under a mutation: (inputs, neurons), higher is more sensitive."""
    return (after - before).abs().flatten(1)


def paired_sensitivity(subject: Subject, x: Tensor, partners: Tensor) -> tuple[Tensor, Tensor]:
    """The logits of `x`, and the default layer's sensitivity between each input and its partner."""
    own, other = (subject.trace(inputs, [subject.default_layer]) for inputs in (x, partners))
    return own.logits, sensitivity(own.values[0], other.values[0])


def most_sensitive(mean_sensitivity: Tensor, share: float = SENSITIVE_SHARE) -> Tensor:
    count = math.ceil(round(share * len(mean_sensitivity), 6))
    return mean_sensitivity.argsort(descending=True, stable=True)[:count]
