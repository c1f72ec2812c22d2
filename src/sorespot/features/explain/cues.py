"""Cues that cover a whole input: one goes with a class, and the model leans on it among inputs with one label."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import stdtr
from scipy.stats import rankdata

from sorespot.core.concepts.concept import Concept, Origin, Split
from sorespot.core.data import Source
from sorespot.core.slices.named import by_metadata
from sorespot.core.stats.clusters import CHANCE
from sorespot.features.explain.survey import Seen, Survey

_GOES_WITH = 0.7  # the AUROC at which a measure tells a class from the rest
_LEAST_LEAN = 0.2  # its correlation with the model's lead, among inputs with one label
_FEWEST_KNOWN = 20
_CLARITY_POWER = 4  # of several measures that follow one cause, the clearest is the nearest to it

Reading = Callable[[Seen], np.ndarray]
"""How much of a cue further rows of DATA show."""


@dataclass(frozen=True)
class Measures:
    """Of one origin, and known at the same places of a survey."""

    origin: Origin
    names: Sequence[str]
    places: np.ndarray
    values: np.ndarray
    """(places, names). More of one is more of what its name says."""
    readings: Sequence[Reading]


@dataclass(frozen=True)
class Cue:
    concept: Concept
    reading: Reading


def _property(place: int, side: int, seen: Seen) -> np.ndarray:
    return np.asarray(side * seen.properties[:, place])


def of_properties(survey: Survey) -> Measures:
    names = []
    readings = []
    medium = survey.sources[0].medium
    for place, measured in enumerate([*medium.properties, *medium.casts(medium.probes(1))]):
        names += [measured.low, measured.high]
        readings += [partial(_property, place, -1), partial(_property, place, 1)]
    values = np.stack([reading(survey.seen) for reading in readings], 1)
    return Measures("property", names, np.arange(len(survey)), values, readings)


def _groups(source: Source, sample: np.ndarray) -> Iterator[tuple[str, Reading]]:
    def member(is_inside: np.ndarray, seen: Seen) -> np.ndarray:
        return is_inside[seen.rows].astype(float)

    for group in by_metadata(source, np.arange(len(source)), sample):
        assert callable(group.rule)
        yield group.name, partial(member, group.rule())


def of_metadata(survey: Survey) -> Measures:
    """By the further columns of DATA's table."""
    places = np.flatnonzero(survey.is_of_data)
    groups = dict(_groups(survey.sources[0], survey.seen.rows[places]))
    values = np.array([reading(survey.seen[places]) for reading in groups.values()]).reshape(-1, len(places)).T
    return Measures("metadata", list(groups), places, values, list(groups.values()))


def _within_labels(values: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row less the mean of those with its label."""
    sums = np.zeros((y.max() + 1, *values.shape[1:]))
    np.add.at(sums, y, values)
    return np.asarray(values - sums[y] / np.bincount(y)[y].reshape(-1, *[1] * (values.ndim - 1)))


def _leans(values: np.ndarray, lead: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each measure, the lead's slope on it and their correlation, with the labels held fixed."""
    values = _within_labels(values, y)
    lead = _within_labels(lead, y)
    spread = np.square(values).sum(0) + 1e-12
    return lead @ values / spread, lead @ values / np.sqrt(spread * (lead @ lead + 1e-12))


def _is_beyond_chance(correlations: np.ndarray, freedom: int, tests: int) -> np.ndarray:
    t = correlations * np.sqrt(freedom / (1 - np.square(correlations) + 1e-12))
    return np.asarray(stdtr(freedom, -t) * tests <= CHANCE)


def _aurocs(values: np.ndarray, is_of_class: np.ndarray) -> np.ndarray:
    inside = is_of_class.sum()
    return np.asarray((rankdata(values, axis=0)[is_of_class].mean(0) - (inside + 1) / 2) / (~is_of_class).sum())


def strongest(survey: Survey, measures: Measures, label: int, least_share: float) -> Cue | None:
    """Its share is how much of the class's lead over other inputs its slope accounts for."""
    y = survey.y[measures.places]
    is_of_class = y == label
    if len(y) < _FEWEST_KNOWN or not measures.names or is_of_class.all() or not is_of_class.any():
        return None
    values = np.nan_to_num(measures.values.astype(float))
    lead = survey.lead(label)[measures.places].astype(float)
    goes_with = _aurocs(values, is_of_class) >= _GOES_WITH
    slopes, correlations = _leans(values, lead, y)
    is_sure = _is_beyond_chance(correlations, max(1, len(y) - len(np.unique(y)) - 1), int(goes_with.sum()))
    gaps = values[is_of_class].mean(0) - values[~is_of_class].mean(0)
    whole_lead = lead[is_of_class].mean() - lead[~is_of_class].mean()
    shares = np.where(goes_with & is_sure & (correlations >= _LEAST_LEAN), slopes * gaps / max(whole_lead, 1e-9), 0)
    large = np.flatnonzero(shares >= least_share).tolist()
    if whole_lead <= 0 or not large:
        return None
    splits = {place: Split.of(values[:, place], is_of_class) for place in large}
    shares = shares.clip(max=1)
    best = max(large, key=lambda place: float(shares[place]) * splits[place].clarity ** _CLARITY_POWER)
    presence = np.full(len(survey), np.nan)
    presence[measures.places] = values[:, best]
    concept = Concept(label, float(shares[best]), measures.origin, presence, splits[best], name=measures.names[best])
    return Cue(concept, measures.readings[best])
