"""Inputs that are copies of training inputs. No model is run: one would see two photos of one product alike.

A copy is the same to the last value, or else it fits its original far better than separate inputs of this data fit each
other. A misfit is one minus a `CopyFinder`'s likeness.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices, store
from sorespot.core.data import Source
from sorespot.core.errors import count
from sorespot.core.medium.copies import COPYING_MISFIT
from sorespot.core.neural.neighbours import nearest

_CANDIDATES = 5
_HITS_OF_A_CUT = 2
_MOST_VERSIONS = 10  # of one input, in the training data; more that are as alike are taken for separate things
_VALUES_AT_ONCE = 2**23
_QUERIES_AT_ONCE = 2**19
_MOST_EXACT_PAIRS = 2 * 10**9
_CLEAR_LEAD = 0.2
"""A copy's misfit is at most this share of a look-alike's."""
_LEAST_LEAD = 0.8  # the same, where copying itself may cost more than that
_CLOSEST_LOOK_ALIKES = 0.02  # the share of the inputs whose look-alikes show how near separate inputs can come
_NEAR_MISS = 0.15
_COMMON_NEAR_MISSES = 0.05  # of the inputs
_FEWEST_NEAR_MISSES = 3
_NEARLY_THE_SAME = 5e-4


@dataclass(frozen=True)
class Leaks:
    rows: np.ndarray
    train_rows: np.ndarray
    similarity: np.ndarray


def _batch_size(source: Source) -> int:
    return int(np.clip(_VALUES_AT_ONCE // np.prod(source.medium.shape), 4, 1024))


def _hashes(x: Tensor) -> list[str]:
    return [store.fingerprint(one) for one in x.numpy()]


@dataclass(frozen=True)
class _Originals:
    """The distinct training inputs."""

    rows: np.ndarray
    keys: np.ndarray
    row_of_hash: dict[str, int]

    @classmethod
    def of(cls, train: Source) -> "_Originals":
        size = _batch_size(train)
        batches = train.batches(np.arange(len(train)), size)
        row_of_hash: dict[str, int] = {}
        keys = []
        for batch in notices.track(batches, "training inputs", -(-len(train) // size)):
            firsts = [row_of_hash.setdefault(*pair) for pair in zip(_hashes(batch.x), batch.rows.tolist())]
            keys.append(train.medium.copies.keys(batch.x).numpy()[firsts == batch.rows])
        if not keys:
            raise train.nothing_readable()
        return cls(np.array(list(row_of_hash.values())), np.concatenate(keys), row_of_hash)

    def nearest(self, queries: np.ndarray, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        """For each query, the cosines and the rows of the nearest."""
        keys = np.vstack([self.keys, np.zeros_like(self.keys[:1])])  # `nearest` leaves one out
        cosines, places = nearest(queries, wanted, keys, np.full(len(queries), len(self.keys)), _MOST_EXACT_PAIRS)
        return cosines, self.rows[places.clip(max=len(self.keys) - 1)]

    def candidates(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each input: the rows to check, the way in which each may have been cut, and the row of a distant one."""
        inputs, _, width = queries.shape
        cosines, rows = self.nearest(queries[:, 0], _MOST_VERSIONS)
        distant = rows[:, -1]
        ways = np.zeros(rows.shape[1], int)
        if len(cut := queries[:, 1:].reshape(-1, width)):
            cut_cosines, cut_rows = self.nearest(cut, _HITS_OF_A_CUT)
            cosines = np.hstack([cosines, cut_cosines.reshape(inputs, -1)])
            rows = np.hstack([rows, cut_rows.reshape(inputs, -1)])
            ways = np.append(ways, np.arange(1, queries.shape[1]).repeat(cut_rows.shape[1]))
        chosen = _best_distinct(cosines, rows)
        return np.take_along_axis(rows, chosen, 1), ways[chosen], distant


def _best_distinct(cosines: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each input, which of its hits to check: those of the nearest few originals, and the first of all."""
    cosines = np.where(np.arange(cosines.shape[1]) == 0, np.inf, cosines)
    chosen = []
    for _ in range(_CANDIDATES):
        chosen.append(best := cosines.argmax(1)[:, None])
        cosines = np.where(rows == np.take_along_axis(rows, best, 1), -np.inf, cosines)
    return np.hstack(chosen)


@dataclass(frozen=True)
class _LookedUp:
    """The inputs that can be read, each with the training rows that it may be a copy of."""

    rows: np.ndarray
    identical: np.ndarray
    """The training row that is the same to the last value, or -1."""
    copying_misfit: np.ndarray
    candidates: np.ndarray
    ways: np.ndarray
    distant: np.ndarray
    """A training row that is too far down the nearest to be a version of the same input."""

    @classmethod
    def of(cls, source: Source, rows: np.ndarray, originals: _Originals) -> "_LookedUp":
        parts = [(*facts, *originals.candidates(queries)) for *facts, queries in _queries(source, rows, originals)]
        if not parts:
            raise source.nothing_readable()
        return cls(*map(np.concatenate, zip(*parts)))


def _queries(source: Source, rows: np.ndarray, originals: _Originals) -> Iterator[list[np.ndarray]]:
    """Many batches at a time: the first three fields of `_LookedUp`, and the queries."""
    finder = source.medium.copies
    waiting = []
    for batch in source.batches(rows, _batch_size(source)):
        identical = np.array([originals.row_of_hash.get(content, -1) for content in _hashes(batch.x)])
        queries = finder.queries(batch.x).numpy()
        waiting.append((batch.rows, identical, finder.copying_misfit(batch.x, batch.sizes), queries))
        if len(waiting) * queries[:, :, 0].size > _QUERIES_AT_ONCE:
            yield list(map(np.concatenate, zip(*waiting)))
            waiting.clear()
    if waiting:
        yield list(map(np.concatenate, zip(*waiting)))


def _misfits(source: Source, train: Source, rows: np.ndarray, originals: np.ndarray, ways: np.ndarray) -> np.ndarray:
    """(rows, originals of each)."""
    likeness = np.zeros(originals.shape)
    size = max(1, _batch_size(source) // 2)
    for start in notices.track(range(0, len(rows), size), "possible leaks"):
        part = slice(start, start + size)
        x = source.read(rows[part]).x
        theirs = train.read(np.unique(originals[part]))
        for rank, at in enumerate(np.searchsorted(theirs.rows, originals[part]).T):
            likeness[part, rank] = source.medium.copies.likeness(x, theirs.x[at], torch.from_numpy(ways[part, rank]))
    return (1 - likeness).clip(min=0)


def _of_look_alikes(misfits: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """For each input, the misfit of its typical candidate. Among very few training inputs, candidates repeat."""
    is_repeat = (candidates[:, :, None] == candidates[:, None]).argmax(2) < np.arange(candidates.shape[1])
    return np.asarray(np.median(np.where(is_repeat, 1, misfits), 1))


def _limits(best: np.ndarray, usual: np.ndarray, copying_misfit: np.ndarray, widest: float) -> np.ndarray:
    """The largest misfit that each input may have as a copy.

    An input may have one close look-alike and no other, so the rest of the data must show how near those come.
    """
    closest = np.quantile(usual, _CLOSEST_LOOK_ALIKES)
    # Where many inputs only just fail to be copies, some will only just pass.
    near_misses = (best > widest) & (best <= _NEAR_MISS)
    are_common = near_misses.sum() >= max(_FEWEST_NEAR_MISSES, _COMMON_NEAR_MISSES * len(best))
    limits = copying_misfit if are_common else np.maximum(copying_misfit, _CLEAR_LEAD * closest)
    return np.asarray(limits.clip(max=np.clip(_LEAST_LEAD * closest, COPYING_MISFIT, widest)))


def find_leaks(source: Source, rows: np.ndarray, train: Source) -> Leaks:
    """Which of these rows of `source` are copies of rows of `train`."""
    found = _LookedUp.of(source, rows, _Originals.of(train))
    misfits = _misfits(source, train, found.rows, found.candidates, found.ways)
    best = misfits.min(1)
    usual = _of_look_alikes(misfits, found.candidates)
    widest = 1 - source.medium.copies.least_likeness
    limit = _limits(best, usual, found.copying_misfit, widest)
    is_copy = (best <= limit) & (best <= _CLEAR_LEAD * usual) & (usual > COPYING_MISFIT)

    # The other candidates may be versions of the same input. Then a distant one is not alike at all.
    doubted = np.flatnonzero(~is_copy & (best <= _NEARLY_THE_SAME))
    distant = found.distant[doubted, None]
    is_copy[doubted] = _misfits(source, train, found.rows[doubted], distant, np.zeros_like(distant))[:, 0] > widest

    is_identical = found.identical >= 0
    is_copy |= is_identical
    if (limit < widest).any() and (alike := int((~is_copy & (best <= widest)).sum())):
        notices.skip(
            "altered copies",
            f"{count(alike, 'input')} resemble training inputs closely, but so do separate inputs of this data. "
            "They are kept, though an altered copy among them would not show",
        )
    fittest = found.candidates[np.arange(len(best)), misfits.argmin(1)]
    originals = np.where(is_identical, found.identical, fittest)
    return Leaks(found.rows[is_copy], originals[is_copy], np.where(is_identical, 1, 1 - best)[is_copy])
