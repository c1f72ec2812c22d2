"""Weak slices of missed objects and of false boxes, by what each is like and by what its photo is like."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sorespot.core import notices
from sorespot.core.card import Card, ImageCard
from sorespot.core.medium import Property, medium_of
from sorespot.core.slices import Phrases, Slice, can_confirm, halves
from sorespot.core.slices.by_phrases import chance_left, in_words
from sorespot.core.slices.candidates import FEWEST_ROWS, Candidate
from sorespot.core.slices.confirming import FALSE_ALARMS, confirmed
from sorespot.core.slices.contrasts import contrasts
from sorespot.core.slices.named import by_metadata, by_properties
from sorespot.core.stats.clusters import FEWEST_CLUSTERS
from sorespot.core.stats.strata import Errors
from sorespot.tasks.detection.boxes import Boxes, pairs_of
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.whole_photos.traits import PhotoTraits

_FEWEST_OF_A_CLASS = 6
_CHANCE = FALSE_ALARMS / 4  # of a false slice: missed objects and false boxes are each searched by box and by photo
_ENCODED = Card(image=ImageCard(size=(224, 224)))  # how an encoder is shown a whole photo


@dataclass(frozen=True)
class BoxSlice:
    found: Slice
    """Its `rows` are places among the objects, or among the found boxes."""
    of_objects: bool

    @property
    def name(self) -> str:
        return f"{'missed objects' if self.of_objects else 'false boxes'}: {self.found.name}"

    @property
    def named(self) -> Slice:
        return replace(self.found, name=self.name)


def _of_each_box(boxes: Boxes, photos: Photos) -> dict[Property, np.ndarray]:
    sides = np.where(photos.sizes > 0, photos.sizes, np.nan)[boxes.photo]
    corner = boxes.xywh[:, :2] / sides
    extent = boxes.xywh[:, 2:] / sides
    pairs = pairs_of(boxes, boxes, 0.01)
    across, down = (100 * (corner + extent / 2)).T
    return {
        Property("side", "small", "large", "% of the photo's"): 100 * np.sqrt(extent.prod(1).clip(0)),
        Property("width over height", "tall", "wide"): boxes.xywh[:, 2] / np.maximum(boxes.xywh[:, 3], 1e-9),
        Property("others in the photo", "in a sparse photo", "in a crowded photo"): np.bincount(boxes.photo)[
            boxes.photo
        ]
        - 1.0,
        Property("IoU with another", "apart", "overlapped"): pairs.where(pairs.one != pairs.other).best(len(boxes))[1],
        Property("gap to the edge", "at the edge", "central", "%"): 100
        * np.minimum(corner, 1 - corner - extent).min(1).clip(0),
        Property("centre", "on the left", "on the right", "% across"): across,
        Property("centre", "at the top", "at the bottom", "% down"): down,
    }


def _confirmed(
    candidates: list[Candidate], errors: Errors, values: np.ndarray, seed: int, chance: float
) -> list[Slice]:
    """`values` are what each box, or its photo, is like."""
    half = halves(errors, np.random.default_rng(seed))
    tried = [one for one in candidates if FEWEST_ROWS <= one.inside.sum() <= len(half) - FEWEST_ROWS]
    known = np.nan_to_num(values)
    points = (known - known.mean(0)) / (known.std(0) + 1e-9)
    return [
        Slice.of(one.name, one.source, one.inside, half == side, errors, contrasts(points, one.inside, errors))
        for one, side in confirmed(tried, errors, half, errors.strata, chance=chance)
    ]


def _searched(
    boxes: Boxes, wrong: np.ndarray, photos: Photos, traits: PhotoTraits, seed: int, phrases: Phrases | None
) -> Iterator[Slice]:
    """The slices by what each box is like, and then by what its photo is like.

    A photo's slice must stand among boxes of one class and a like size, or it would only be where small ones are.
    """
    clusters = traits.clusters[boxes.photo]
    own = _of_each_box(boxes, photos)
    values = np.column_stack(list(own.values()))
    classes = np.where(np.bincount(boxes.label)[boxes.label] >= _FEWEST_OF_A_CLASS, boxes.label + 1, 0)
    by_box = list(by_properties(values, list(own), within_class=False))
    yield from _confirmed(by_box, Errors(wrong, classes, clusters), values, seed, _CHANCE)
    size = np.nan_to_num(values[:, 0])
    size_third = np.searchsorted(np.quantile(size, [1 / 3, 2 / 3]), size)
    strata = np.unique(3 * classes + size_third, return_inverse=True)[1]
    measured = [Property(p.name, f"{p.low} photo", f"{p.high} photo", p.unit) for p in photos.medium.properties]
    candidates = [*by_metadata(photos, boxes.photo, np.arange(len(boxes)))]
    candidates += by_properties(traits.properties[boxes.photo], measured, within_class=False)
    errors = Errors(wrong, strata, clusters)
    found = _confirmed(candidates, errors, traits.properties[boxes.photo], seed, chance_left(phrases, _CHANCE))
    shown = photos.for_medium(medium_of(_ENCODED)) if phrases else photos
    yield from in_words(found, phrases, shown, boxes.photo, errors, _CHANCE)


def find_box_slices(
    matched: Matched, threshold: float, photos: Photos, traits: PhotoTraits, seed: int, phrases: Phrases | None = None
) -> list[BoxSlice]:
    shown = np.flatnonzero(matched.shown(threshold))
    slices = list[BoxSlice]()
    for noun, boxes, wrong, places in (
        ("missed objects", matched.objects, matched.found_at < threshold, np.arange(len(matched.objects))),
        ("false boxes", matched.found[shown], ~matched.hits[0, shown], shown),
    ):
        if can_confirm(wrong) and traits.clusters[boxes.photo].count >= 2 * FEWEST_CLUSTERS:
            found = _searched(boxes, wrong, photos, traits, seed, phrases)
            slices += (BoxSlice(one.among(places), boxes is matched.objects) for one in found)
        elif wrong.any() and not wrong.all():
            notices.skip(
                f"slices of {noun}", f"{wrong.sum():,} of {len(wrong):,}, in these photos, are too few to confirm any"
            )
    return slices
