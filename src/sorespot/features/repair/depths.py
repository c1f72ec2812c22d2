"""How deep a repair goes, and which weights it trains there."""

from dataclasses import dataclass

from torch import nn

from sorespot.core.model import Subject
from sorespot.core.model.cuts import Cut, FirstUses, entrances

_MANY_WEIGHTS = 1_000_000
"""The smallest pretrained networks in common use have more, and a repair's labels are far too few for them."""
_FEWEST_MATRICES = 2
_MOST_TRIED = 16  # submodules; one block of a transformer has about a dozen


def has_many_weights(subject: Subject) -> bool:
    return sum(weight.numel() for weight in subject.encoder.module.parameters()) >= _MANY_WEIGHTS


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


def cut_before(subject: Subject, depth: Depth) -> Cut | None:
    """The last clean cut before that depth's weights. None where there is none, or it would save nothing."""
    if depth.share == 1 or subject.encoder.fixed_batch:
        return None
    entered, places = entrances(subject)
    first = min(places.get(id(weight), 0) for weight in depth.weights(subject))
    before = sorted((one for one in entered if 0 < one.used <= first), key=lambda one: -one.used)
    return next((one.cut for one in before[:_MOST_TRIED] if one.cut.is_clean(subject)), None)
