"""What an input is. Nothing below this package asks whether it has an image or a clip."""

from sorespot.card import Card
from sorespot.media.audio import Audio
from sorespot.media.image import Images
from sorespot.media.medium import Medium

__all__ = ["Medium", "medium_of"]


def medium_of(card: Card) -> Medium:
    if card.image is not None:
        return Images(card.image, card)
    assert card.audio is not None
    return Audio(card.audio, card)
