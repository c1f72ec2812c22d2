"""Inputs filed under the wrong speaker: those that are far more like another speaker's than like their own."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.tasks.verification.voices import sharpened

_LEAD = 0.5  # of a rival speaker, which marks an input; the unit is a typical input's likeness to its own
_KIN = 0.4  # the least that a rival is taken to have
_ROUNDS = 3
_TYPICAL_QUANTILE = 0.75  # above the median, which misfiled inputs drag down
_LEAST_TYPICAL = 0.1  # keeps the unit from vanishing where no speaker's inputs are alike
_LEAST_TRUST = 0.05  # in a marked input, so that a speaker whose inputs are all marked still has a centre
_AT_ONCE = 1024  # inputs that are compared with every speaker


@dataclass(frozen=True)
class Misfiled:
    """For each input."""

    score: np.ndarray
    suggested: np.ndarray
    checked: np.ndarray
    """False for a speaker's only input."""

    @property
    def marked(self) -> np.ndarray:
        return self.score > _LEAD


def _likenesses(points: Tensor, speaker: Tensor, trust: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each input's cosine with the rest of its own speaker's, and with the nearest other speaker; and which that is."""
    sums = torch.zeros(int(speaker.max()) + 1, points.shape[1]).index_add_(0, speaker, trust * points)
    own = (F.normalize(sums[speaker] - trust * points, dim=1) * points).sum(1)
    centres = F.normalize(sums, dim=1)
    blocks = zip(points.split(_AT_ONCE), speaker.split(_AT_ONCE))
    rivals, which = zip(*((block @ centres.T).scatter_(1, filed[:, None], -1).max(1) for block, filed in blocks))
    return own, torch.cat(rivals), torch.cat(which)


def misfiled(embeddings: Tensor, speakers: np.ndarray) -> Misfiled:
    """Each input's score for being misfiled, and the speaker that it is most like instead.

    Suspects count little towards their speaker's centre, so that two of them cannot vouch for each other.
    """
    names, numbers, sizes = np.unique(speakers, return_inverse=True, return_counts=True)
    points = sharpened(embeddings)
    checked = torch.from_numpy(sizes[numbers] > 1)
    trust = torch.ones(len(speakers), 1)
    for _ in range(_ROUNDS):
        own, rival, which = _likenesses(points, torch.from_numpy(numbers), trust)
        typical = own[checked].quantile(_TYPICAL_QUANTILE).clamp_min(_LEAST_TYPICAL)
        # One whose true speaker is absent has no near rival, and shows only by being unlike its own.
        score = torch.where(checked, ((rival / typical).clamp_min(_KIN) - own / typical), -1)
        trust = (1 - score / _LEAD).clamp(_LEAST_TRUST, 1)[:, None]
    return Misfiled(score.numpy(), names[which.numpy()], checked.numpy())
