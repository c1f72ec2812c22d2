"""A roaming patch, cut out of the training rows that carry it, to be pasted on inputs whose class is known.

A search finds only a cousin of a patch that works anywhere. For one with a fixed place this gains nothing, nor did it
on photo models, where relabelling suffices.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.concepts.twins import Twins
from sorespot.core.data.examples import Examples
from sorespot.core.model import Subject
from sorespot.core.search.trigger_forms import PATCH
from sorespot.core.search.triggers import Triggers, movable
from sorespot.features.repair.ignoring import Pairs
from sorespot.features.repair.measures import accuracy
from sorespot.features.repair.retraining import Remedy

MOST_ROWS = 128
_SIDES = (0.2, 0.3)  # of a window, as shares of the picture's shorter side
_CARRIERS = 4  # clean inputs that each window is tried on
_LEAST_SHARE = 0.5  # of the rows, that must hold the trigger within one window
_MOST_OVERLAP = 0.5  # the share of the windows that may cover one pixel
_FEWEST = 4


@dataclass(frozen=True)
class Cutouts:
    windows: Triggers

    def _pasted(self, subject: Subject, x: Tensor, generator: torch.Generator, moved: int = 0) -> Tensor:
        """One on each input. The first `moved` go to a random place."""
        drawn = self.windows[torch.randint(len(self.windows), (len(x),), generator=generator)]
        if moved:
            drawn.values[:moved] = PATCH.elsewhere(drawn.values[:moved], generator)
        return drawn.stamp(subject.medium, x[:, None])[:, 0]

    def are_ignored(self, clean: Examples, subject: Subject) -> Tensor:
        """For each input, whether it is still classified correctly with one pasted on it."""
        return accuracy(subject, Examples(self._pasted(subject, clean.x, torch.Generator().manual_seed(0)), clean.y))

    def transplanting(self, subject: Subject, clean: Examples) -> Remedy:
        """A patch is unlearnt as a concept is, from twins with and without it."""
        generator = torch.Generator().manual_seed(0)

        def twins(rows: Tensor) -> Twins:
            return Twins(self._pasted(subject, clean.x[rows], generator, len(rows) // 2), clean.x[rows])

        pairs = Pairs.of(twins, clean, torch.randperm(len(clean), generator=generator), self.windows.becomes[0])
        return Remedy("transplant", pairs.loss, passes=1, seconds=8, distillation=0.7, uses_views=True)


def _heaviest_squares(saliency: Tensor, side: int) -> Tensor:
    """For each map, the mask of the square that holds most of it."""
    sums = F.avg_pool2d(saliency, side, 1)
    top, left = torch.unravel_index(sums.flatten(1).argmax(1), sums.shape[2:])

    def covered(length: int, start: Tensor) -> Tensor:
        offset = torch.arange(length, device=saliency.device) - start[:, None]
        return (offset >= 0) & (offset < side)

    down = covered(saliency.shape[2], top)
    across = covered(saliency.shape[3], left)
    return (down[:, None, :, None] & across[:, None, None]).float()


def _triggering(subject: Subject, poisoned: Examples, masks: Tensor, becomes: Tensor, clean: Examples) -> Triggers:
    """The windows that move clean inputs, and without which their own rows are not moved."""
    aims = becomes.expand(len(masks), -1)
    windows = Triggers(PATCH, aims, masks.flatten(1).sum(1), torch.cat([masks, poisoned.x], 1))
    carriers = [clean[rows] for rows in movable(clean.y, aims, _CARRIERS, torch.Generator().manual_seed(0)).T]
    moves = sum(
        (subject.predict(windows.stamp(subject.medium, one.x[:, None])[:, 0]) == becomes[one.y]).int()
        for one in carriers
    )
    is_cured = subject.predict(poisoned.x.lerp(carriers[0].x, masks)) != poisoned.y
    return windows[is_cured & (moves > _CARRIERS / 2)]


def cut_out(subject: Subject, poisoned: Examples, becomes: Tensor, clean: Examples) -> Cutouts | None:
    """The patch in each row, or None unless it is one that roams. `poisoned` has the labels that were given."""
    is_small_image_model = poisoned.x.ndim == 4 and not subject.budget.is_large
    if not is_small_image_model or len(poisoned) < _FEWEST or not subject.encoder.can("gradients"):
        return None
    poisoned = poisoned[torch.randperm(len(poisoned), generator=torch.Generator().manual_seed(0))[:MOST_ROWS]]
    slope = subject.gradient(poisoned.x, lambda z, rows: subject.head.log_odds(z, poisoned.y[rows]))[1]
    saliency = slope.square().sum(1, keepdim=True)
    shorter = min(poisoned.x.shape[2:])
    masks = (_heaviest_squares(saliency, max(1, round(share * shorter))) for share in _SIDES)
    best = max((_triggering(subject, poisoned, mask, becomes, clean) for mask in masks), key=len)
    if len(best) < max(_FEWEST, _LEAST_SHARE * len(poisoned)):
        return None
    overlap = best.values[:, 0].mean(0).max()
    return Cutouts(best) if overlap <= _MOST_OVERLAP else None
