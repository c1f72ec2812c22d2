"""Intervals that resample speakers. Trials share their speakers, so resampling trials would give too narrow a one."""

from collections.abc import Iterator

import numpy as np

from sorespot.core.intervals import wilson
from sorespot.features.evaluate.scorecard import ratio

DRAWS = 200


def trial_weights(speakers: np.ndarray) -> Iterator[np.ndarray]:
    """How often each trial occurs in each draw. `speakers` is (trials, 2)."""
    present, places = np.unique(speakers, return_inverse=True)
    first, second = np.ascontiguousarray(places.reshape(-1, 2).T)
    size, generator = len(present), np.random.default_rng(0)
    second[first == second] = size  # one speaker counts once, though on both sides
    for _ in range(DRAWS):
        drawn = np.append(np.bincount(generator.integers(size, size=size), minlength=size), 1).astype(np.float32)
        yield drawn[first] * drawn[second]


def bounds(values: np.ndarray | list[float]) -> tuple[float, float]:
    """The middle 95% of those draws that gave a value."""
    kept = np.asarray(values)[~np.isnan(values)]
    low, high = np.quantile(kept, [0.025, 0.975]) if len(kept) else (np.nan, np.nan)
    return float(low), float(high)


def rate_with_interval(hits: np.ndarray, speakers: np.ndarray) -> tuple[float, float, float]:
    """It is at least as wide as Wilson's, since a bootstrap sees no doubt where there are no errors, or one speaker."""
    if not len(hits):
        return np.nan, 0, 1
    pairs, pair = np.unique(speakers @ [speakers.max() + 1, 1], return_inverse=True)
    sums, sizes = np.bincount(pair, hits), np.bincount(pair)
    draws = trial_weights(np.stack(divmod(pairs, speakers.max() + 1), 1)) if len(pairs) > 1 else []
    low, high = bounds([ratio(weights @ sums, weights @ sizes) for weights in draws])
    plain = wilson(hits.sum(), len(hits))
    return float(hits.mean()), float(np.fmin(low, plain[0])), float(np.fmax(high, plain[1]))
