"""Telling a classifier with rival classes from the models that only look like one."""

from dataclasses import dataclass

from torch import Tensor

from sorespot.core import notices
from sorespot.core.errors import UnsupportedError
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.scores import is_embedding_width

# Fewer logits than this may all lie in 0..1 by chance.
_FEWEST_TELLING_OUTPUTS = 6
_KINDS = {"verification": "an embedding model", "multi-label": "a multi-label model"}


@dataclass(frozen=True)
class Sign:
    """That a model has another task than classification."""

    task: str
    seen: str
    is_clear: bool


def are_probabilities(scores: Tensor) -> bool:
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-3).all())


def other_task(encoder: Encoder) -> Sign | None:
    """The card's `output` overrules every sign, and its classes overrule those of an embedding."""
    card, scores, width = encoder.card, encoder.probed, encoder.probed.shape[1]
    if card.output != "auto" or width == 1:
        return None
    if encoder.ending == "sigmoid":
        return Sign("multi-label", f"it ends in {width} independent sigmoids", True)
    if encoder.ending or are_probabilities(scores):
        return None
    unit_length, wide = bool(((scores.norm(dim=1) - 1).abs() < 1e-3).all()), is_embedding_width(width)
    clear_signs = {
        "have unit length": unit_length,
        "are called embeddings": encoder.names_an_embedding,
        "come from no linear layer": wide and bool(encoder.layers) and encoder.embedding is None,
    }
    if len(card.classes or ()) != width and any(clear_signs.values()):
        return Sign("verification", f"its {width} outputs {max(clear_signs, key=clear_signs.__getitem__)}", True)
    if wide and not card.classes:
        return Sign("verification", f"its outputs are {width} wide, as embeddings often are", False)
    if width >= _FEWEST_TELLING_OUTPUTS and not unit_length and scores.min() >= 0 and scores.max() <= 1:
        return Sign("multi-label", f"its {width} outputs lie in 0..1 and do not sum to 1", False)
    return None


def require_classifier(encoder: Encoder) -> None:
    """Refuses where the signs are clear, and warns where they are not."""
    if not (sign := other_task(encoder)):
        return
    cure = (
        f'task = "{sign.task}" in the card, or give --task {sign.task}. If exactly one output is the right class '
        f'of each input, set output = "logits"{" or name the classes" * (sign.task == "verification")} in the card.'
    )
    if sign.is_clear:
        raise UnsupportedError(f"{encoder.name}: {sign.seen}, so it is {_KINDS[sign.task]}. Set {cure}")
    notices.warn(
        f"{encoder.name}: is taken for a classifier, but {sign.seen}. If it is {_KINDS[sign.task]}, "
        f"these results mean nothing: set {cure}"
    )
