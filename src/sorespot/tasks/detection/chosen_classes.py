"""A detector card's `keep` and `[names]`, applied to the model's boxes and to the data's labels alike."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sorespot.core import notices
from sorespot.core.data.classes import Classes
from sorespot.core.errors import InputError, count
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.models.detector import Detector


def _chosen(detector: Detector, names: Sequence[str] | None) -> Classes:
    """Where the model only numbers its classes, the card speaks of the data's `names`, which may be renamed already."""
    if not (own := detector.names or names):
        raise InputError(f"{detector.name}: keep and [names] need classes with names. List them under classes.")
    classes = Classes(own)
    readable = detector.card.names
    if not detector.names:
        classes = Classes(next((key for key, name in readable.items() if name == one), one) for one in own)
    return classes.chosen(detector.card.keep, readable, detector.name)


def readable_names(detector: Detector) -> Sequence[str] | None:
    """Of all the model's classes, in the order of their numbers."""
    return _chosen(detector, None).whole.names if detector.names and detector.card.names else detector.names


def are_kept(detector: Detector, names: Sequence[str]) -> np.ndarray:
    """For each of these classes."""
    if detector.card.keep is None:
        return np.ones(len(names), bool)
    return np.array([place is not None and place >= 0 for place in map(_chosen(detector, names).find, names)])


def _rename(photos: Photos, classes: Classes) -> None:
    """A class that the data has under both of its names becomes one."""
    names = list(photos.names or ())
    places = np.arange(len(names))
    for place, name in enumerate(names):
        at = classes.find(name)
        if at is None or at < 0 or classes.names[at] == classes.own_names[at]:
            continue
        twin = Classes(names).find(classes.names[at])
        if twin is None:
            names[place] = classes.names[at]
        else:
            places[place] = twin
    photos.names = names
    if photos.truth:
        photos.truth = replace(photos.truth, label=places[photos.truth.label])


def _leave_out_others(photos: Photos, detector: Detector) -> None:
    assert photos.truth
    names = photos.names or readable_names(detector) or ()
    # A number past the last name stays, to be refused with its cause.
    is_kept = np.append(are_kept(detector, names), True)[photos.truth.label.clip(max=len(names))]
    if not is_kept.any():
        raise InputError(f"{photos.name}: has no object of the classes that {detector.name} keeps. Check `keep`.")
    if others := int((~is_kept).sum()):
        notices.skip("classes outside `keep`", f"{count(others, 'labelled object')} left out")
    photos.truth = photos.truth[is_kept]
    photos.tests = None if photos.tests is None else photos.tests[is_kept]


def with_chosen_classes(photos: Photos, detector: Detector) -> Photos:
    """Under the card's names, and without the objects of classes that it does not keep."""
    card = detector.card
    if card.keep is None and not card.names:
        return photos
    photos = photos.twin()
    if photos.names and card.names:
        _rename(photos, _chosen(detector, photos.names).whole)
    if photos.truth and card.keep:
        _leave_out_others(photos, detector)
    return photos
