"""How deep a repair goes, and which weights it trains there."""

from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from sorespot.core.model import Subject

_MANY_WEIGHTS = 1_000_000
"""The smallest pretrained networks in common use have more, and a repair's labels are far too few for them."""
_FEWEST_MATRICES = 2


def has_many_weights(subject: Subject) -> bool:
    return sum(weight.numel() for weight in subject.encoder.module.parameters()) >= _MANY_WEIGHTS


class FirstUses(TorchFunctionMode):
    """Numbers the parameters, by their ids, in the order in which a pass first uses them."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[int, int] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in (*args, *(kwargs or {}).values()):
            if isinstance(value, nn.Parameter):
                self.places.setdefault(id(value), len(self.places))
        return func(*args, **kwargs or {})


@dataclass(frozen=True)
class Depth:
    name: str
    share: float
    """Of the weight matrices, counted from the output."""
    pace: float = 1
    """Of the learning rate that suits a small network."""

    def weights(self, subject: Subject) -> list[nn.Parameter]:
        """In the order of their use. TorchScript hides that, and leaves the order in which they were declared."""
        with FirstUses() as uses:
            subject.logits(subject.medium.probes(1))
        weights = [weight for weight in subject.encoder.module.parameters() if weight.is_floating_point()]
        weights.sort(key=lambda weight: uses.places.get(id(weight), -1))
        matrices = [place for place, weight in enumerate(weights) if weight.ndim > 1]
        count = max(_FEWEST_MATRICES, int(self.share * len(matrices)) + 1)
        return weights[matrices[-count] :] if count < len(matrices) else weights


HEAD = Depth("head", 0)
LAST_STAGE = Depth("last stage", 0.25)
WHOLE = Depth("whole network", 1)
GENTLY_WHOLE = Depth("whole network", 1, pace=0.1)


def depths_of(subject: Subject, needs_early_layers: bool, is_thorough: bool = False) -> list[Depth]:
    """In the order to try. A few hundred labels would wreck a large network if all of it were trained at once."""
    if not has_many_weights(subject):
        return [WHOLE]
    if needs_early_layers:
        return [GENTLY_WHOLE]
    return [HEAD, LAST_STAGE, GENTLY_WHOLE] if is_thorough else [HEAD, LAST_STAGE]
