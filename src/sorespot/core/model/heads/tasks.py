"""Telling a classifier with rival classes from the models that only look like one."""

from torch import Tensor

from sorespot.core import notices
from sorespot.core.card import Card
from sorespot.core.errors import UnsupportedError

# Embeddings come in widths such as 192, 512 and 768; numbers of classes seldom do.
_EMBEDDING_STEP, _NARROWEST_EMBEDDING = 32, 64
# Fewer logits than this may all lie in 0..1 by chance.
_FEWEST_TELLING_OUTPUTS = 6


def are_probabilities(scores: Tensor) -> bool:
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-3).all())


def require_classifier(name: str, card: Card, scores: Tensor, ending: str | None, headless: bool) -> None:
    """Refuses where the signs are clear, and warns where they are not. The card's `output` overrules both."""
    width = scores.shape[1]
    if card.output != "auto" or width == 1:
        return
    way_out = f'If exactly one of its {width} outputs is the right class of each input, set output = "logits"'
    if ending == "sigmoid":
        raise UnsupportedError(
            f"{name}: ends in {width} independent sigmoids, so it is a multi-label model, and only models "
            f"that choose one class can be tested. {way_out} in the card."
        )
    if ending or are_probabilities(scores):
        return
    named = len(card.classes or ()) == width
    unit_length = bool(((scores.norm(dim=1) - 1).abs() < 1e-3).all())
    wide = width >= _NARROWEST_EMBEDDING and width % _EMBEDDING_STEP == 0
    if not named and (unit_length or (wide and headless)):
        sign = "have unit length" if unit_length else "come from no linear layer"
        raise UnsupportedError(
            f"{name}: its outputs {sign} and are not named as classes, so it is an embedding model. Set "
            f'task = "verification" in the card. '
            f"{way_out} or name the classes in the card."
        )
    if wide and not card.classes:
        notices.warn(
            f"{name}: its outputs are taken for classes, but an embedding is often that wide, and results on one "
            f"mean nothing. {way_out} or name the classes in the card."
        )
    elif width >= _FEWEST_TELLING_OUTPUTS and not unit_length and scores.min() >= 0 and scores.max() <= 1:
        notices.warn(
            f"{name}: its outputs are taken for rival classes, but they lie in 0..1 and do not sum to 1, as those "
            f"of a multi-label model do. {way_out} in the card."
        )
