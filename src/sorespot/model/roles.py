"""Which layers suit which job, found by editing them and watching the output."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sorespot import notices
from sorespot.model.layers import Edit, Layer, override

if TYPE_CHECKING:
    from sorespot.model.subject import Subject


def crossed_activations(subject: "Subject") -> tuple[Layer, ...]:
    """The activations that every path to the output crosses, where there are enough of those."""
    if not subject.can("overrides"):
        return subject.activations
    x = subject.medium.probes(2)
    first, second = subject.logits(x)

    def is_crossed(layer: Layer) -> bool:
        """If so, giving it another input's values gives that input's output."""
        swapped = subject.trace(x[:1], edits=[override(layer, subject.trace(x[1:], [layer]).values[0])]).logits[0]
        return bool((swapped - second).abs().max() <= 1e-2 * (first - second).abs().max())

    crossed = tuple(filter(is_crossed, subject.activations))
    # A transformer's only crossed activation may be one in its head, or in its front end.
    return crossed if 4 * len(crossed) >= len(subject.activations) else subject.activations


def warn_if_idle(subject: "Subject", layers: tuple[Layer, ...]) -> None:
    """Values of 0 would read as "no neuron matters", where the output only takes another way."""
    if not layers or not subject.can("overrides"):
        return
    x = subject.medium.probes(1)
    plain = subject.logits(x)
    if all(torch.equal(subject.trace(x, edits=[Edit(one, _noise(subject, one))]).logits, plain) for one in layers):
        reason = f"no change to {layers[-1].name} reaches the output, so every Shapley value is 0"
        notices.warn(f"{subject.name}: {reason}. Choose another --layer; `sorespot check` lists them.")
        notices.skip("Shapley values", reason)


def last_spread_layer(subject: "Subject") -> Layer:
    """The output of the last convolutional block, or the last tokens that still reach the output."""
    subject.require("neurons", "this method")
    x = subject.medium.probes(1)
    spread = [layer for layer in subject.layers if layer.positions > 1 and layer.kind != "weights"]
    return next((layer for layer in reversed(spread) if _reaches_output(subject, x, layer)), subject.activations[-1])


def _noise(subject: "Subject", layer: Layer) -> Tensor:
    return torch.randn(1, *layer.shape, generator=torch.Generator().manual_seed(0)).to(subject.device)


def _reaches_output(subject: "Subject", x: Tensor, layer: Layer) -> bool:
    """After a transformer's last attention, only its class token matters: the first, or the last."""
    if not subject.can("overrides") or len(layer.shape) > 2 or layer.positions < 3:
        return True
    nudge = _noise(subject, layer)
    nudge[..., [0, -1]] = 0
    return not torch.allclose(subject.trace(x, edits=[Edit(layer, nudge)]).logits, subject.logits(x), atol=1e-4)
