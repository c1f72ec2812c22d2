"""Natural changes to a whole photo, and where they move its places."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sorespot.core import notices
from sorespot.core.card import Card, ImageCard, Span
from sorespot.core.errors import InputError, suggestion
from sorespot.core.medium import Medium
from sorespot.core.medium.changes import DICE
from sorespot.core.medium.conditions import Condition
from sorespot.media.image import Images
from sorespot.tasks.whole_photos.card import PhotoCard
from sorespot.tasks.whole_photos.source import WholePhotos

_USUAL_SIDE = 640
NATURAL: Mapping[str, Span] = {
    "shift": (0, 0.05),
    "scale": (0.9, 1.1),
    "brightness": (0.7, 1.3),
    "contrast": (0.8, 1.2),
    "cast": (0, 0.1),
    "shadow": (0, 0.4),
    "motion": (0, 0.008),
    "jpeg": (50, 100),
}
"""None hides a small object, and none turns a box, whose new corners would be a guess."""
Amounts = Mapping[str, tuple[float, ...]]


def natural_spans(card: PhotoCard, medium: Medium) -> dict[str, Span]:
    """The range of each natural change: the usual ones, as the card alters them or switches them off."""
    spans = dict(NATURAL)
    switched_off = set()
    for given, span in card.natural.items():
        if (name := given.lower()) not in NATURAL:
            raise InputError(f'[natural] in the card: this kind of model has no "{given}". {suggestion(name, NATURAL)}')
        low, high = medium.changes[name].allowed
        if span and not low <= span[0] <= span[1] <= high:
            raise InputError(f"[natural] in the card: give {name} as [low, high], within {low:g} and {high:g}.")
        if span:
            spans[name] = span
        else:
            switched_off.add(name)
    spans = {name: span for name, span in spans.items() if name not in switched_off}
    if not spans:
        raise InputError("the card switches every natural change off, and this needs one. Edit its [natural].")
    return spans


def as_picture(x: Tensor) -> Image.Image:
    return Image.fromarray((x[0].clamp(0, 1) * 255).round().byte().permute(1, 2, 0).numpy())


def conditions_for(card: PhotoCard) -> list[Condition]:
    notices.skip("rotation", "the conditions leave every label in its place, so it is not among them")
    spec = ImageCard(size=card.image.size or (_USUAL_SIDE, _USUAL_SIDE))
    return [one for one in Images(spec, Card(image=spec)).conditions() if one.change != "rotate"]


@dataclass(frozen=True)
class SeedPhoto:
    """A photo at no more than twice the size that the model sees."""

    x: Tensor
    medium: Medium

    @classmethod
    def read(cls, photos: WholePhotos, row: int, side: int) -> "SeedPhoto | None":
        if not (picture := photos.picture(row, side)):
            return None
        if max(picture.size) > 2 * side:
            notices.warn("photos over twice the model's size were scaled down before they were changed.")
            picture.thumbnail((2 * side,) * 2)
        return SeedPhoto(torch.from_numpy(np.array(picture)).permute(2, 0, 1)[None] / 255, photos.medium)

    @property
    def size(self) -> np.ndarray:
        return np.array(self.x.shape[:1:-1])

    def picture_under(self, amounts: Amounts, draws: np.ndarray) -> Image.Image:
        # A last draw of 0 extends the edge, as no camera sees black.
        batch_draws = torch.tensor([[*draws[: DICE - 1], 0.0]], dtype=torch.float32)
        batch_amounts = {name: torch.tensor([one]) for name, one in amounts.items()}
        return as_picture(self.medium.transform(self.x, batch_amounts, batch_draws))

    def motion(self, amounts: Amounts) -> tuple[float, np.ndarray]:
        """The factor and then the offset that take a point of the photo to its place after those changes."""
        (zoom,) = amounts.get("scale", (1.0,))
        shift = np.array(amounts.get("shift", (0.0, 0.0)))
        return zoom, self.size * (shift + (1 - zoom) / 2)

    def words(self, amounts: Amounts) -> str:
        return ", ".join(self.medium.changes[name].words(*amount) for name, amount in amounts.items())
