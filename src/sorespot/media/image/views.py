"""Other views of a photo, in which most models should see the same thing. None resamples it, which would blur it."""

import torch.nn.functional as F
from torch import Tensor

_SHIFT = 0.055  # of each side


def mirrored(x: Tensor) -> Tensor:
    return x.flip(3)


def shifted(x: Tensor) -> Tensor:
    down, across = (round(side * _SHIFT) for side in x.shape[2:])
    return F.pad(x, (across, 0, down, 0), mode="reflect")[:, :, : x.shape[2], : x.shape[3]]


VIEWS = {"mirrored": mirrored, "shifted": shifted}
