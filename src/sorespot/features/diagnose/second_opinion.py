"""A classifier that can hold no backdoor: it learns from the clean inputs, as plain pixels or spectra.

Every model has classes that a small change can reach, by making inputs resemble them. Such a change sways this too.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.media import Medium
from sorespot.core.model import Subject
from sorespot.core.neural.probes import kernel_ridge

_SIDE, _FRAME, _MOST_INPUTS = 14, 256, 600


def plain_view(medium: Medium, x: Tensor) -> Tensor:
    """A small picture, or the mean and spread of a log spectrum over the frames that are not padding."""
    if medium.name == "image":
        return F.adaptive_avg_pool2d(x, (min(_SIDE, x.shape[2]), min(_SIDE, x.shape[3]))).flatten(1)
    frames = F.pad(x, (0, max(0, _FRAME - x.shape[1]))).unfold(1, _FRAME, _FRAME // 2)
    level = (torch.fft.rfft(frames * torch.hann_window(_FRAME, device=x.device)).abs().square() + 1e-7).log()
    weight = F.normalize((frames != 0).any(2, keepdim=True).float(), p=1, dim=1)
    mean = (level * weight).sum(1)
    return torch.cat([mean, ((level - mean[:, None]).square() * weight).sum(1).sqrt()], 1)


class SecondOpinion:
    def __init__(self, subject: Subject, x: Tensor, y: Tensor) -> None:
        x, y = x[:_MOST_INPUTS], y[:_MOST_INPUTS]
        self._medium, self._points, self._targets = (
            subject.medium,
            plain_view(subject.medium, x),
            subject.head.certainty(y),
        )
        left_out = kernel_ridge(self._points, self._targets, self._points[:0])[0]
        self.is_sound = bool((left_out.argmax(1) == y).float().mean() >= 0.6)
        """Not on photos, where pixels alone say little."""

    def scores(self, x: Tensor) -> Tensor:
        return kernel_ridge(self._points, self._targets, plain_view(self._medium, x))[1]

    def swayed(self, x: Tensor, stamped: Tensor, y: Tensor, aim: Tensor) -> Tensor:
        """The share of its lead of `y` over `aim` that stamping takes. Each argument has a row for each trigger."""
        scores = self.scores(torch.cat([x, stamped]).flatten(0, 1)).view(2, *y.shape, -1)
        own, rival = (scores.gather(3, labels.expand(2, -1, -1)[..., None])[..., 0] for labels in (y, aim))
        before, after = (own - rival).mean(2)
        return (before - after) / before.clamp_min(0.1)
