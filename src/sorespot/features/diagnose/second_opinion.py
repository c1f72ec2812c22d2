"""A classifier that can hold no backdoor: it learns from the clean inputs, as plain pixels or spectra.

Every model has classes that a small change can reach, by making inputs resemble them. Such a change sways this too.
"""

import torch
from torch import Tensor

from sorespot.core.model import Subject
from sorespot.core.neural.probes import kernel_ridge

_MOST_INPUTS = 600


class SecondOpinion:
    def __init__(self, subject: Subject, x: Tensor, y: Tensor) -> None:
        x, y = x[:_MOST_INPUTS], y[:_MOST_INPUTS]
        self._medium, self._points, self._targets = (
            subject.medium,
            subject.medium.plain_view(x),
            subject.head.certainty(y),
        )
        left_out = kernel_ridge(self._points, self._targets, self._points[:0])[0]
        self.is_sound = bool((left_out.argmax(1) == y).float().mean() >= 0.6)
        """Not on photos, where pixels alone say little."""

    def scores(self, x: Tensor) -> Tensor:
        return kernel_ridge(self._points, self._targets, self._medium.plain_view(x))[1]

    def swayed(self, x: Tensor, stamped: Tensor, y: Tensor, aim: Tensor) -> Tensor:
        """The share of its lead of `y` over `aim` that stamping takes. Each argument has a row for each trigger."""
        scores = self.scores(torch.cat([x, stamped]).flatten(0, 1)).view(2, *y.shape, -1)
        own, rival = (scores.gather(3, labels.expand(2, -1, -1)[..., None])[..., 0] for labels in (y, aim))
        before, after = (own - rival).mean(2)
        return (before - after) / before.clamp_min(0.1)
