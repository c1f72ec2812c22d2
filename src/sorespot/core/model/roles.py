"""Which layers suit which job, found by editing them and watching the output."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.model.layers import Edit, Layer, override

if TYPE_CHECKING:
    from sorespot.core.model.encoder import Encoder


def crossed_activations(encoder: "Encoder") -> tuple[Layer, ...]:
    """The activations that every path to the output crosses, where there are enough of those."""
    if not encoder.can("overrides"):
        return encoder.activations
    x = encoder.medium.probes(2)
    (first,) = encoder.outputs(x[:1])
    (second,), values = encoder.trace(x[1:], encoder.activations)
    values_of_second = dict(zip(encoder.activations, values))

    def is_crossed(layer: Layer) -> bool:
        """If so, giving it another input's values gives that input's output."""
        swapped = encoder.outputs(x[:1], [override(layer, values_of_second[layer])])[0]
        return bool((swapped - second).abs().max() <= 1e-2 * (first - second).abs().max())

    crossed = tuple(filter(is_crossed, encoder.activations))
    # A transformer's only crossed activation may be one in its head, or in its front end.
    return crossed if 4 * len(crossed) >= len(encoder.activations) else encoder.activations


def warn_if_idle(encoder: "Encoder", layers: tuple[Layer, ...]) -> None:
    """Values of 0 would read as "no neuron matters", where the output only takes another way."""
    if not layers or not encoder.can("overrides"):
        return
    x = encoder.medium.probes(1)
    plain = encoder.outputs(x)
    if all(torch.equal(encoder.outputs(x, [Edit(one, _noise(encoder, one))]), plain) for one in layers):
        reason = f"no change to {layers[-1].name} reaches the output, so every Shapley value is 0"
        notices.warn(f"{encoder.name}: {reason}. Choose another --layer; `sorespot check` lists them.")
        notices.skip("Shapley values", reason)


def last_spread_layer(encoder: "Encoder") -> Layer:
    """The output of the last convolutional block, or the last tokens that still reach the output."""
    encoder.require("neurons", "this method")
    x = encoder.medium.probes(1)
    spread = [layer for layer in encoder.layers if layer.positions > 1 and layer.kind != "weights"]
    return next((layer for layer in reversed(spread) if _reaches_output(encoder, x, layer)), encoder.activations[-1])


def _noise(encoder: "Encoder", layer: Layer) -> Tensor:
    return torch.randn(1, *layer.shape, generator=torch.Generator().manual_seed(0)).to(encoder.device)


def _reaches_output(encoder: "Encoder", x: Tensor, layer: Layer) -> bool:
    """After a transformer's last attention, only its class token matters: the first, or the last."""
    if not encoder.can("overrides") or len(layer.shape) > 2 or layer.positions < 3:
        return True
    nudge = _noise(encoder, layer)
    nudge[..., [0, -1]] = 0
    return not torch.allclose(encoder.outputs(x, [Edit(layer, nudge)]), encoder.outputs(x), atol=1e-4)
