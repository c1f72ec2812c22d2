"""How badly a model does on each input: (logits, true classes) to one value for each, higher is worse."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]


def own(logits: Tensor, y: Tensor) -> Tensor:
    return logits.gather(1, y[:, None])[:, 0]


def rivals(logits: Tensor, y: Tensor) -> Tensor:
    return logits.scatter(1, y[:, None], -torch.inf)


def log_odds(logits: Tensor, y: Tensor) -> Tensor:
    """Against the true class. Unlike cross-entropy, it does not vanish on confident inputs."""
    return rivals(logits, y).logsumexp(1) - own(logits, y)


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(logits, y, reduction="none")


def lead(logits: Tensor, y: Tensor) -> Tensor:
    """The best wrong class's lead over the true one: positive where the model is wrong."""
    return rivals(logits, y).amax(1) - own(logits, y)


LOSSES: dict[str, Loss] = {"log-odds": log_odds, "cross-entropy": cross_entropy}
