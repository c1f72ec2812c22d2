"""Phrases for the groups of strange inputs, each held against inputs of the reference with the same answers."""

import numpy as np

from sorespot.core.data import Source
from sorespot.core.slices import ANY_STRATUM, Phrases, describe
from sorespot.features.drift.passes import Sample, Scored


def descriptions(
    phrases: Phrases | None, pool: Source, reference: Source, sample: Sample, scored: Scored
) -> dict[int, str]:
    """By the number of the group. Only the rows that were compared are looked at."""
    comparison = sample.outcome.comparison
    if not (phrases and comparison):
        return {}
    rows = sample.rows[sample.stuck.in_sample < 0]
    in_pool = comparison.in_pool
    groups = np.zeros(len(rows), int)
    groups[in_pool] = scored.groups[np.searchsorted(scored.rows, rows[in_pool])]
    answers = np.unique(comparison.answers.numpy(), axis=0, return_inverse=True)[1].ravel()
    strata = np.where(np.isin(answers, answers[~in_pool]), answers, ANY_STRATUM)

    def description(number: int) -> str:
        places = np.flatnonzero((groups == number) | ~in_pool)
        inside = in_pool[places]

        def embedded(chosen: np.ndarray) -> np.ndarray:
            sides = (pool, inside[chosen]), (reference, ~inside[chosen])
            seen = [phrases.look_at(source, rows[places])(chosen[is_own]) for source, is_own in sides]
            return np.concatenate(seen)[np.argsort(~inside[chosen], kind="stable").argsort()]

        return describe(phrases, embedded, inside, strata[places], comparison.clusters[places])

    return {number: description(number) for number in np.unique(groups[groups > 0]).tolist()}
