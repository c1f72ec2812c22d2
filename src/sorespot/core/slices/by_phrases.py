"""Slices that a phrase finds. They have tries of their own, so that hundreds of phrases crowd out nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.slices.candidates import FEWEST_ROWS, Candidate, edge_worth
from sorespot.core.slices.confirming import FURTHER_Z, MOST_SLICES, SAME, can_confirm, confirmed, given, halves
from sorespot.core.slices.contrasts import contrasts
from sorespot.core.slices.found import Slice
from sorespot.core.slices.named import cuts_near
from sorespot.core.slices.naming import describe
from sorespot.core.slices.phrases import Phrases, spread_of
from sorespot.core.stats.strata import Errors

_SHARE = 0.25  # of the chance of a false slice, which the other sources give up
_TAILS = (0.02, 0.035, 0.06, 0.1, 0.17, 0.3, 0.5)
_LEAST_FIT = 1.5  # in spreads of the scores: how well a phrase of the vocabulary must fit its own tail
_ADDED_ERRORS = 0.25  # the share of a sample that is kept for errors, since they may be rare
_TOLD_APART = 0.6  # the recall and the precision that the nearest mean must have for a class
_AS_STRONG = 0.9  # of a neuron group's evidence, for a phrase to take its place


@dataclass(frozen=True)
class _Sample:
    places: np.ndarray
    """Of the rows that the encoder saw, in order."""
    seen: np.ndarray
    is_random: np.ndarray
    """The others were added for being errors. The test allows that, but they count in no rate."""


def _sample(
    phrases: Phrases, source: Source, rows: np.ndarray, wrong: np.ndarray, generator: np.random.Generator
) -> _Sample:
    inputs = generator.permutation(np.unique(rows))
    most = phrases.most_searched
    added = inputs[:0]
    if len(inputs) > most and len(inputs) == len(rows):
        last = inputs[round((1 - _ADDED_ERRORS) * most) :]
        added = last[np.isin(last, rows[wrong])][: round(_ADDED_ERRORS * most)]
    drawn = inputs[: most - len(added)]
    if len(drawn) < len(inputs):
        notices.skip(
            "slices by phrases",
            f"they were sought in a sample, and list only their members among {len(drawn):,} of {len(inputs):,} "
            "inputs, drawn at random. --effort scales that",
        )
    places = np.flatnonzero(np.isin(rows, np.union1d(drawn, added)))
    seen = phrases.look_at(source, rows)(places)
    is_read = np.isfinite(seen).all(1)
    return _Sample(places[is_read], seen[is_read], np.isin(rows[places[is_read]], drawn))


def _means(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """A row for each of the strata, which are numbered without gaps."""
    return np.stack([values[strata == stratum].mean(0) for stratum in range(strata.max() + 1)])


def _dense(strata: np.ndarray) -> np.ndarray:
    return np.unique(strata, return_inverse=True)[1]


def _looked_like(seen: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """The stratum whose mean each input is nearest. Under a wrong label, its true class would stand out.

    An input moves only to a stratum that the encoder tells apart. Any other would just gather the inputs of one trait.
    """
    means = _means(seen, strata)
    nearest = (2 * seen @ means.T - np.square(means).sum(1)).argmax(1)
    agreeing = np.bincount(strata, nearest == strata)
    is_told_apart = agreeing >= _TOLD_APART * np.maximum(
        np.bincount(strata), np.bincount(nearest, minlength=len(means))
    )
    return _dense(np.where(is_told_apart[nearest], nearest, strata))


def _tails(phrase: str, values: np.ndarray) -> Iterator[Candidate]:
    for cut in cuts_near(values, [1 - share for share in _TAILS]):
        inside = values > cut
        if FEWEST_ROWS <= inside.sum() <= len(values) - FEWEST_ROWS:
            name = f'"{phrase}" (the {inside.mean():.0%} that fit it best)'
            yield Candidate(name, "words", inside, inside.copy, edge_worth(values[inside] - cut))


def _found(
    phrases: Phrases, sample: _Sample, errors: Errors, alike: np.ndarray, half: np.ndarray, chance: float
) -> Iterator[tuple[Slice, np.ndarray, bool]]:
    """Each slice, with its mask over the sample, and whether the user asked for its phrase."""
    scores = phrases.scores(sample.seen)
    values = scores - _means(scores, alike)[alike]
    least = _LEAST_FIT * spread_of(scores)
    tails = [(place, one) for place, text in enumerate(phrases.texts) for one in _tails(text, values[:, place])]
    own = len(phrases.attributes)
    asked = [one for place, one in tails if place < own]
    fitting = [one for place, one in tails if place >= own and scores[one.inside, place].mean() >= least]
    random = sample.is_random
    for candidates in (asked, fitting):
        for one, side in confirmed(candidates, errors, half, alike, chance=chance / 2 if own else chance):
            inside = one.inside[random]
            if not (inside & (half[random] == side)).any():
                continue
            pairs = contrasts(values[random], inside, errors[random])
            found = Slice.of(one.name, "words", inside, half[random] == side, errors[random], pairs)
            yield found.among(sample.places[random]), one.inside, candidates is asked


def _strength(inside: np.ndarray, errors: Errors) -> float:
    return float(errors.z_scores(inside[:, None])[0])


def _gives_way(other: Slice, its: np.ndarray, inside: np.ndarray, errors: Errors) -> bool:
    """A group without a name yields to a phrase that holds most of it, and explains about as much."""
    is_held = other.source == "neurons" and inside[its].mean() >= SAME
    return bool(is_held and _strength(inside, errors) >= _AS_STRONG * _strength(its, errors))


def _with_phrases(
    slices: Sequence[Slice], phrases: Phrases, source: Source, rows: np.ndarray, errors: Errors, chance: float
) -> list[Slice]:
    """A phrase of the vocabulary must explain errors that the other slices do not. One of the user's need not."""
    generator = np.random.default_rng(phrases.seed)
    sample = _sample(phrases, source, rows, errors.wrong, generator)
    if not can_confirm(errors.wrong[sample.places]):
        notices.skip("phrases", "too few of the inputs that the encoder saw are errors, or too few are not")
        return list(slices)
    is_whole = len(sample.places) == len(rows)
    errors = replace(errors[sample.places], strata=_dense(errors.strata[sample.places]))
    has_own_input = len(np.unique(rows)) == len(rows)
    alike = _looked_like(sample.seen, errors.strata) if has_own_input else errors.strata
    kept = [(one, np.isin(sample.places, one.rows)) for one in slices]
    for found, inside, is_asked in _found(phrases, sample, errors, alike, halves(errors, generator), chance):
        others = [(one, its) for one, its in kept if not (is_whole and _gives_way(one, its, inside, errors))]
        rest = errors
        for _, its in others:
            rest = given(rest, its)
        if is_asked or not others or _strength(inside, rest) >= FURTHER_Z:
            stronger = sum(_strength(its, errors) > _strength(inside, errors) for _, its in others)
            kept = [*others[:stronger], (found, inside), *others[stronger:]]
    return [one for one, _ in kept[:MOST_SLICES]]


def chance_left(phrases: Phrases | None, chance: float) -> float:
    """Of a false slice, for the other sources."""
    return chance * (1 - _SHARE) if phrases and phrases.most_searched else chance


def in_words(
    slices: Sequence[Slice], phrases: Phrases | None, source: Source, rows: np.ndarray, errors: Errors, chance: float
) -> list[Slice]:
    """The `slices` and those that a phrase finds, each with its description.

    All are of places among the `errors`, and `rows` gives the input of each place. An input may have several, as a
    photo has boxes. `chance` is that of a false slice from any source.
    """
    if not phrases:
        return list(slices)
    if phrases.most_searched:
        slices = _with_phrases(slices, phrases, source, rows, errors, _SHARE * chance)
    embed = phrases.look_at(source, rows)
    masks = (np.isin(np.arange(len(rows)), one.rows) for one in slices)
    texts = (describe(phrases, embed, inside, errors.strata, errors.clusters) for inside in masks)
    return [replace(one, description=text) for one, text in zip(slices, texts)]
