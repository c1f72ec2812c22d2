"""What can be measured on an image without a model."""

import numpy as np
from torch import Tensor

from sorespot.core.medium import Property

ARTEFACT_WORDS = {"blurred", "grainy", "a cold cast", "a warm cast", "a purple cast", "a green cast"}
_HIGHLIGHTS = 0.98  # the quantile of each channel


def _rms(values: Tensor) -> Tensor:
    return values.flatten(1).square().mean(1).sqrt()


def of_images(x: Tensor, sizes: np.ndarray | None) -> dict[Property, Tensor]:
    grey = x.mean(1)
    brightness = grey.mean((1, 2))
    contrast = _rms(grey - brightness[:, None, None])
    found = {
        Property("brightness", "dark", "bright"): brightness,
        Property("contrast", "low contrast", "high contrast"): contrast,
    }
    if min(x.shape[2:]) > 2:
        across = grey.diff(n=2, dim=2)
        down = grey.diff(n=2, dim=1)
        found[Property("sharpness", "blurred", "sharp")] = (_rms(across) + _rms(down)) / (2 * contrast + 1e-4)
        # This filter cancels shading and straight edges, and the median ignores corners.
        speckle = across.diff(n=2, dim=1).flatten(1)
        found[Property("noise", "smooth", "grainy")] = (
            speckle[:, :: 1 + speckle.shape[1] // 4096].abs().median(1)[0] / 4
        )
    if x.shape[1] == 3:
        step = 1 + min(x.shape[2:]) // 64
        coarse = x[:, :, ::step, ::step].flatten(2)
        red, green, blue = coarse.mean(2).T / (3 * brightness + 1e-3)
        saturation = (coarse.amax(1) - coarse.amin(1)).mean(1) / (coarse.amax(1).mean(1) + 1e-3)
        found[Property("saturation", "colourless", "vivid")] = saturation
        found[Property("warmth", "bluish", "reddish")] = red - blue
        found[Property("tint", "purplish", "greenish")] = green - (red + blue) / 2
    sizes = np.zeros((len(x), 2)) if sizes is None else sizes
    sides = x.new_tensor(np.where(sizes > 0, sizes, x.shape[2:]).tolist())
    found[Property("shorter side", "small", "large", " pixels")] = sides.amin(1)
    found[Property("aspect ratio", "square", "elongated")] = sides.amax(1) / sides.amin(1)
    return found


def colour_casts(x: Tensor) -> dict[Property, Tensor]:
    """By the highlights, which are white under a neutral light. The mean colour depends more on the scene."""
    if x.shape[1] != 3:
        return {}
    step = 1 + min(x.shape[2:]) // 64
    highlights = x[:, :, ::step, ::step].flatten(2).quantile(_HIGHLIGHTS, dim=2)
    red, green, blue = highlights.T / (highlights.sum(1) + 1e-3)
    return {
        Property("warmth of the highlights", "a cold cast", "a warm cast"): red - blue,
        Property("tint of the highlights", "a purple cast", "a green cast"): green - (red + blue) / 2,
    }
