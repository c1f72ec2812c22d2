"""Inputs that are copies of training inputs. No model is run: one would see two photos of one product alike."""

from dataclasses import dataclass

import numpy as np
import torch

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.neural.neighbours import nearest

_CANDIDATES = 5
_VALUES_AT_ONCE = 2**23
_QUERIES_AT_ONCE = 2**19
_MOST_EXACT_PAIRS = 2 * 10**9
_CLEAR_LEAD = 0.2
"""Simple shapes all resemble each other. So a copy's misfit must be at most this share of the other candidates'."""
_THE_SAME = 0.9995


@dataclass(frozen=True)
class Leaks:
    rows: np.ndarray
    train_rows: np.ndarray
    similarity: np.ndarray


def _batch_size(source: Source) -> int:
    return int(np.clip(_VALUES_AT_ONCE // np.prod(source.medium.shape), 4, 1024))


def _keys(train: Source) -> tuple[np.ndarray, np.ndarray]:
    size, rows = _batch_size(train), np.arange(len(train))
    batches = notices.track(train.batches(rows, size), "training inputs", -(-len(rows) // size))
    if not (parts := [(batch.rows, train.medium.copies.keys(batch.x).numpy()) for batch in batches]):
        raise train.nothing_readable()
    rows, keys = map(np.concatenate, zip(*parts))
    return rows, keys


def _best_distinct(cosines: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each input, which of its hits to check: those of the nearest few originals, and the first of all."""
    cosines = np.where(np.arange(cosines.shape[1]) == 0, np.inf, cosines)
    chosen = []
    for _ in range(_CANDIDATES):
        chosen.append(best := cosines.argmax(1)[:, None])
        cosines = np.where(places == np.take_along_axis(places, best, 1), -np.inf, cosines)
    return np.hstack(chosen)


def _candidates(source: Source, rows: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """The rows that can be read; and for each, the places of some keys, and the way in which each may have been cut."""
    keys, found = np.vstack([keys, np.zeros_like(keys[:1])]), []  # `nearest` leaves one out
    waiting: list[tuple[np.ndarray, np.ndarray]] = []

    def look_up() -> None:
        read, queries = map(np.concatenate, zip(*waiting))
        flat, each = queries.reshape(-1, queries.shape[2]), 2 if queries.shape[1] > 1 else _CANDIDATES
        hits = nearest(flat, each, keys, np.full(len(flat), len(keys) - 1), _MOST_EXACT_PAIRS)
        cosines, places = (values.reshape(len(read), -1) for values in hits)
        chosen = _best_distinct(cosines, places)
        found.append((read, np.take_along_axis(places, chosen, 1).clip(max=len(keys) - 2), chosen // hits[0].shape[1]))
        waiting.clear()

    for batch in source.batches(rows, _batch_size(source)):
        waiting.append((batch.rows, source.medium.copies.queries(batch.x).numpy()))
        if sum(queries[:, :, 0].size for _, queries in waiting) > _QUERIES_AT_ONCE:
            look_up()
    if waiting:
        look_up()
    return list(map(np.concatenate, zip(*found)))


def _likeness(source: Source, train: Source, rows: np.ndarray, originals: np.ndarray, ways: np.ndarray) -> np.ndarray:
    likeness, size = np.zeros(originals.shape), max(1, _batch_size(source) // 2)
    for start in notices.track(range(0, len(rows), size), "possible leaks"):
        part = slice(start, start + size)
        x, theirs = source.read(rows[part]).x, train.read(np.unique(originals[part]))
        for rank, at in enumerate(np.searchsorted(theirs.rows, originals[part]).T):
            likeness[part, rank] = source.medium.copies.likeness(x, theirs.x[at], torch.from_numpy(ways[part, rank]))
    return likeness


def find_leaks(source: Source, rows: np.ndarray, train: Source) -> Leaks:
    train_rows, keys = _keys(train)
    if not (candidates := _candidates(source, rows, keys)):
        raise source.nothing_readable()
    rows, places, ways = candidates
    likeness = _likeness(source, train, rows, train_rows[places], ways)
    is_repeat = (places[:, :, None] == places[:, None]).argmax(2) < np.arange(places.shape[1])
    best, usual = likeness.max(1), np.median(np.where(is_repeat, 0, likeness), 1)
    is_copy = (best >= source.medium.copies.least_likeness) & (1 - best <= _CLEAR_LEAD * (1 - usual))
    is_copy |= best >= _THE_SAME
    originals = train_rows[places[np.arange(len(rows)), likeness.argmax(1)]]
    return Leaks(rows[is_copy], originals[is_copy], best[is_copy].clip(max=1))
