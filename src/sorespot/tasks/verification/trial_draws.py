"""Trials for clips that come without a list. The draws ignore the run's seed, so that later runs meet the same ones."""

import numpy as np

from sorespot.core.data.source import Source
from sorespot.core.errors import InputError
from sorespot.tasks.verification.trials import Trials

TARGETS = 5  # at most, for each clip
IMPOSTORS = 20  # low false-accept rates can be measured only on many
_ABOUT_MOST = 1_000_000


def _shuffled_without_repeats(pairs: np.ndarray, size: int) -> np.ndarray:
    """In random order, so that the first few are a fair sample."""
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    first = np.unique(np.sort(pairs, 1) @ [size, 1], return_index=True)[1]
    return pairs[np.random.default_rng(0).permutation(first)]


def _at_random(rows: np.ndarray, each: int) -> np.ndarray:
    return np.stack([np.random.default_rng(1).choice(rows, len(rows) * each), rows.repeat(each)], 1)


def drawn_by_speaker(clips: Source, speaker: np.ndarray) -> Trials:
    rows = np.random.default_rng(2).permutation(np.flatnonzero(speaker >= 0))
    rows = rows[speaker[rows].argsort(kind="stable")]
    _, starts, group, sizes = np.unique(speaker[rows], return_index=True, return_inverse=True, return_counts=True)
    if len(sizes) < 2 or sizes.max() < 2:
        raise InputError(
            f"{clips.name}: trials need two speakers, and two inputs of one of them. Give each speaker a subfolder, "
            "or give a list with --trials."
        )
    share = min(1, _ABOUT_MOST / ((TARGETS + IMPOSTORS) * len(rows)))
    place = np.arange(len(rows)) - starts[group]
    steps = range(1, 1 + max(1, int(share * TARGETS)))
    targets = [np.stack([rows[starts[group] + (place + step) % sizes[group]], rows], 1) for step in steps]
    others = _at_random(rows, max(1, int(share * IMPOSTORS)))
    pairs = np.concatenate([*targets, others[speaker[others[:, 0]] != speaker[others[:, 1]]]])
    return Trials(clips, _shuffled_without_repeats(pairs, len(clips)), drawn=True)


def drawn_by_likeness(clips: Source, rows: np.ndarray, nearest: np.ndarray, drawn: np.ndarray) -> Trials:
    """Each of `rows` with its `nearest` rows, and each of the `drawn` rows with as many at random."""
    alike = np.stack([nearest.ravel(), rows.repeat(nearest.shape[1])], 1)
    pairs = _shuffled_without_repeats(np.concatenate([alike, _at_random(drawn, nearest.shape[1])]), len(clips))
    return Trials(clips, pairs, drawn=True)
