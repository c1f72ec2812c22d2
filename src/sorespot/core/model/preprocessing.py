"""Comparing a card's [image] with a library's own preprocessing, on made-up photos."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from sorespot.core import notices
from sorespot.core.card import validated
from sorespot.core.errors import InputError
from sorespot.core.medium import medium_of

Keys = dict[str, Any]
SAME_LEVELS = 0.75
"""A mean gap, of 255 levels: above the rounding between two libraries, and below that between two interpolations."""


def made_up_photos(side: int, channels: int) -> Iterator[np.ndarray]:
    """Wide, tall and small, with detail fine enough to tell interpolations apart."""
    generator = np.random.default_rng(0)
    side = min(max(side, 16), 512)
    for height, width in ((1.5, 2), (2.1, 1.3), (0.7, 0.7)):
        spots = Image.fromarray(generator.integers(0, 256, (side // 2, side // 2, 3), np.uint8))
        yield np.array(spots.resize((int(width * side), int(height * side))))[..., :channels]


def pixel_gap(keys: Keys, photos: list[np.ndarray], wanted: list[np.ndarray], level: np.ndarray) -> float:
    """In levels, on the worst photo."""
    try:
        medium = medium_of(validated({"image": keys}, "the processor"))
    except InputError:
        return np.inf
    if medium.shape != wanted[0].shape:
        return np.inf
    ours = (medium.normalise(medium.from_array(photo[None]).x)[0].numpy() for photo in photos)
    return float(max(np.abs((pixels - theirs) / level).mean() for pixels, theirs in zip(ours, wanted)))


def note_gap(gap: float, original: str) -> None:
    if gap > SAME_LEVELS:
        how = (
            f"on fine detail, pixels differ by {gap:.1f} of 255 levels"
            if np.isfinite(gap)
            else "its size depends on the photo"
        )
        notices.skip(
            "preprocessing",
            f"no card reproduces {original} ({how}), so answers may differ from yours. "
            "Give a factory that prepares its input in the same way",
        )


def compare(keys: Keys, transform: Callable[[Image.Image], Any], original: str) -> None:
    """A notice, unless `keys` give the pixels that `transform` does."""
    photos = list(made_up_photos(max(keys["size"]), keys["channels"]))
    wanted = [np.asarray(transform(Image.fromarray(photo.squeeze()))) for photo in photos]
    note_gap(pixel_gap(keys, photos, wanted, 1 / 255 / np.reshape(keys["std"], (-1, 1, 1))), original)
