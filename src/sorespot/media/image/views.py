"""Other views of a photo, in which most models should see the same thing."""

import torch.nn.functional as F
from torch import Tensor


def closer(x: Tensor, share: float) -> Tensor:
    """The middle, with that share of each side, at the full size."""
    height, width = x.shape[2:]
    top, left = round(height * (1 - share) / 2), round(width * (1 - share) / 2)
    return F.interpolate(x[:, :, top : height - top, left : width - left], (height, width), mode="bilinear")


def further(x: Tensor, share: float) -> Tensor:
    height, width = x.shape[2:]
    top, left = round(height * (1 - share) / 2), round(width * (1 - share) / 2)
    small = F.interpolate(x, (height - 2 * top, width - 2 * left), mode="bilinear", antialias=True)
    return F.pad(small, (left, left, top, top), mode="reflect")


VIEWS = {
    "mirrored and closer": lambda x: closer(x.flip(3), 0.85),
    "mirrored and further": lambda x: further(x.flip(3), 0.8),
    "closer": lambda x: closer(x, 0.72),
    "mirrored": lambda x: x.flip(3),
}
