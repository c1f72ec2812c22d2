"""Conditions under which a model may have to work, each at five strengths in real units."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.card import Card
from sorespot.core.media.changes import DICE
from sorespot.core.media.medium import Medium


@dataclass(frozen=True)
class Condition:
    name: str
    change: str
    unit: str
    strengths: tuple[float, ...]
    """From mild to harsh."""
    slope: float = 1
    offset: float = 0
    """With `slope`, from a strength to the change's own amount."""

    def applied(self, medium: Medium, x: Tensor, keys: np.ndarray, strength: float) -> Tensor:
        """An input keeps its own noise and direction at every strength."""
        draws = randomness.uniform(keys, self.name, 1 + DICE).to(x.device)
        amount = x.new_full((len(x), 1), self.offset + self.slope * strength)
        if medium.changes[self.change].signed:
            amount = torch.where(draws[:, :1] < 0.5, -amount, amount)
        dice = draws[:, 1:]
        dice[:, -1] = 0  # a camera that is turned sees no black corners
        return medium.to_grid(medium.transform(x, {self.change: amount}, dice))


def conditions_of(card: Card) -> list[Condition]:
    if card.image:
        side = min(card.image.size)
        # Between a fixed width in pixels, which large images shrug off, and a fixed share, which small ones do.
        step = max(0.1, round(side**0.5 / 15, 1))
        return [
            Condition(
                "blur", "blur", "Gaussian σ, in pixels", tuple(round(step * n, 1) for n in (1, 2, 3, 4, 6)), 1 / side
            ),
            Condition("darkness", "brightness", "% darker", (30, 50, 65, 80, 90), -0.01, 1),
            Condition("noise", "noise", "Gaussian σ, of 255 levels", (5, 10, 20, 35, 50), 1 / 255),
            Condition("jpeg", "jpeg", "JPEG quality", (70, 50, 30, 15, 5)),
            Condition("rotation", "rotate", "degrees", (5, 10, 20, 30, 45)),
        ]
    assert card.audio
    top = card.audio.sample_rate / 2
    limits = tuple(round(top * share) for share in (0.85, 0.7, 0.5, 0.35, 0.25))
    return [
        Condition("noise", "noise", "SNR, in dB", (30, 20, 10, 5, 0)),
        Condition("reverberation", "reverb", "RT60, in seconds", (0.1, 0.2, 0.4, 0.8, 1.2)),
        Condition("band limit", "band", "upper edge, in Hz", limits, -1 / top, 1),
        Condition("codec", "codec", "Opus, in kbit/s", (32, 16, 12, 8, 6)),
    ]
