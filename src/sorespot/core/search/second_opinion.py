"""A classifier that can hold no backdoor: it learns from the clean inputs, as plain pixels or spectra.

Every model has classes that a small change can reach, by making inputs resemble them. Such a change sways this too.
"""

import torch
from torch import Tensor

from sorespot.core.model import Subject
from sorespot.core.neural.probes import kernel_ridge

_MOST_INPUTS = 600
_SOUND = 0.55  # of skill


class SecondOpinion:
    def __init__(self, subject: Subject, x: Tensor, y: Tensor) -> None:
        self.y = y[:_MOST_INPUTS]
        self._medium = subject.medium
        self._points = subject.medium.plain_view(x[:_MOST_INPUTS])
        self._targets = subject.head.certainty(self.y)
        self.left_out = kernel_ridge(self._points, self._targets, self._points[:0])[0].float()
        """The scores of the inputs that it learnt from, each by a fit to the others."""

    @property
    def skill(self) -> float:
        """The share of a guess's errors that it avoids, with each class counted alike."""
        classes = len(self.y.unique())
        is_right = self.left_out.argmax(1) == self.y
        recall = float((is_right / self.y.bincount()[self.y]).sum()) / classes
        return 1 - (1 - recall) / (1 - 1 / classes)

    @property
    def is_sound(self) -> bool:
        """Seldom on photos, where pixels alone say little."""
        return self.skill >= _SOUND

    def scores(self, x: Tensor) -> Tensor:
        return kernel_ridge(self._points, self._targets, self._medium.plain_view(x))[1]

    def swayed(self, x: Tensor, stamped: Tensor, y: Tensor, aim: Tensor) -> Tensor:
        """The share of its lead of `y` over `aim` that stamping takes. Each argument has a row for each trigger."""
        scores = self.scores(torch.cat([x, stamped]).flatten(0, 1)).view(2, *y.shape, -1)
        own, rival = (scores.gather(3, labels.expand(2, -1, -1)[..., None])[..., 0] for labels in (y, aim))
        before, after = (own - rival).mean(2)
        return (before - after) / before.clamp_min(0.1)
