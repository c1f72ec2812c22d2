"""What an input is. Nothing below this package asks whether it has an image or a clip."""

from sorespot.core.card import Card
from sorespot.core.media.audio import Audio
from sorespot.core.media.image import Images
from sorespot.core.media.medium import Medium

__all__ = ["SUFFIXES", "Medium", "medium_of"]

SUFFIXES = Images.suffixes | Audio.suffixes


def medium_of(card: Card) -> Medium:
    if card.image is not None:
        return Images(card.image, card)
    assert card.audio is not None
    return Audio(card.audio, card)
