"""How much each place of the last stage adds to a class's lead, against the mean activation."""

from collections.abc import Callable

import torch
from torch import Tensor

from sorespot.core.concepts.stage import Stage
from sorespot.core.neural.shapley import slopes_of

_PATH_STEPS = 2

Attribution = Callable[[Stage, Tensor, Tensor, Tensor], Tensor]
"""From the stage, its values for some inputs, their mean and their classes, to (inputs, down, across)."""


def lead_slopes(stage: Stage, values: Tensor, y: Tensor) -> Tensor:
    """The gradient of each input's log-odds for its class."""
    with torch.enable_grad():
        points = values.detach().requires_grad_()
        return slopes_of(-stage.subject.head.log_odds(stage.logits(points), y), [points])[0]


def shapley_values(stage: Stage, values: Tensor, mean: Tensor, y: Tensor) -> Tensor:
    """By the path estimate, which is Aumann and Shapley's value."""
    on_the_way = (mean.lerp(values, (step + 0.5) / _PATH_STEPS) for step in range(_PATH_STEPS))
    slopes = torch.stack([lead_slopes(stage, point, y) for point in on_the_way]).mean(0)
    return stage.arranged((values - mean) * slopes).sum(1)
