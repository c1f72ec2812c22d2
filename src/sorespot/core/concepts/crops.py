"""The part of an input that a place of a layer stands for."""

from collections.abc import Sequence

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.medium import clip_lengths

_SHARE = 0.36  # of a picture's side, or of a clip
_FEWEST_PIXELS = 14


def _window(size: int, centre: float, width: int, end: int) -> slice:
    """`centre` is a share of the `size`. The window stays before the `end`."""
    start = int(np.clip(round(centre * size - width / 2), 0, max(0, end - width)))
    return slice(start, start + width)


def crop(x: Tensor, place: int, grid: Sequence[int]) -> Tensor:
    """Of one input: a square of a picture, or a span of a clip."""
    centres = (np.array(np.unravel_index(place, grid)) + 0.5) / grid
    if x.ndim == 1:
        length = int(clip_lengths(x[None]))
        return x[_window(len(x), centres[-1], max(1, round(_SHARE * length)), length)]
    width = max(_FEWEST_PIXELS, round(_SHARE * min(x.shape[1:])))
    down, across = (_window(size, centre, width, size) for size, centre in zip(x.shape[1:], centres))
    return x[:, down, across]


def enlarged_crop(x: Tensor, place: int, grid: Sequence[int]) -> Tensor:
    """Of one picture, at the picture's own size."""
    return F.interpolate(crop(x, place, grid)[None], x.shape[1:], mode="bicubic")[0].clamp(x.min(), x.max())
