"""Groups that have a plain name: a value or a range of a column, two of those, or a tail of a measured property."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.values import Column
from sorespot.core.medium import Property
from sorespot.core.slices.candidates import FEWEST_ROWS, Candidate, Cut, edge_worth

_TAILS = (0.01, 0.02, 0.03, 0.045, 0.065, 0.09, 0.13, 0.2, 0.33, 0.5)
_MOST_VALUES = 200  # of a column that are tried one by one
_MOST_CODES = 12  # with more distinct numbers, a column is cut into ranges
_PAIRED = 12  # the best candidates that are also tried in pairs
_PAIRED_OF_A_COLUMN = 3  # of those, from one column
_VALUE_WORTH = 1.85  # each worth weighs a kind of candidate in the choice of those to test
_RANGE_WORTH = 1.7
_PAIR_WORTH = 0.9
_PROPERTY_WORTH = 1.05


def _round_between(low: float, high: float) -> float:
    """The number with the fewest digits that parts the two."""
    middle = (low + high) / 2
    return next((cut for digits in range(1, 16) if low < (cut := float(f"{middle:.{digits}g}")) < high), middle)


def cuts_near(values: np.ndarray, shares: Sequence[float]) -> list[float]:
    """Near each share of the sorted values, at the widest gap there: a group of its own kind ends at one."""
    ordered = np.sort(values[np.isfinite(values)]).astype(float)
    gaps = np.diff(ordered)
    cuts = set()
    for share in shares:
        reach = 0.2 * min(share, 1 - share, 0.25)
        start, stop = (int(len(gaps) * (share + side * reach)) for side in (-1, 1))
        if len(near := gaps[start : stop + 1]) and near.max() > 0:
            at = start + int(near.argmax())
            cuts.add(_round_between(ordered[at], ordered[at + 1]))
    return sorted(cuts)


def _tails(values: np.ndarray) -> Iterator[tuple[int, float]]:
    """Each a side, -1 or 1, and a cut."""
    yield from ((-1, cut) for cut in cuts_near(values, _TAILS))
    yield from ((1, cut) for cut in cuts_near(values, [1 - share for share in _TAILS]))


def _beyond(side: int, cut: float) -> str:
    return f"{'below' if side < 0 else 'above'} {cut:.15g}"


def by_properties(values: np.ndarray, properties: Sequence[Property], within_class: bool) -> Iterator[Candidate]:
    """The last of each row's `values` are its properties. If `within_class`, they are measured against its stratum."""
    for place, measured in enumerate(properties, values.shape[1] - len(properties)):
        for side, cut in _tails(values[:, place]):
            weights = np.zeros(values.shape[1])
            weights[place] = side
            word = measured.low if side < 0 else measured.high
            name = f"{word} ({measured.name} {_beyond(side, cut)}{measured.unit})"
            if within_class:
                name = f"{word} for its class ({measured.name} {_beyond(side, cut)} standard deviations)"
            beyond = side * (values[:, place].astype(float) - cut)
            worth = edge_worth(beyond[beyond > 0]) * (1 if within_class else _PROPERTY_WORTH)
            yield Candidate(name, "property", beyond > 0, Cut(weights, side * cut, within_class), worth)


def _numbers(column: Column, texts: np.ndarray) -> np.ndarray:
    return np.fromiter(map(column.number, texts), float, len(texts))


def _equal(value: str, texts: np.ndarray) -> np.ndarray:
    return texts == value


def _within(column: Column, low: float, high: float, texts: np.ndarray) -> np.ndarray:
    return (low < (numbers := _numbers(column, texts))) & (numbers < high)


def _ranges(heading: str, column: Column, numbers: np.ndarray) -> Iterator[tuple[str, float, float]]:
    below, above = ("before", "after") if column.has_dates else ("below", "above")
    for side, cut in _tails(numbers):
        name = f"{heading} {below if side < 0 else above} {column.shown(cut)}"
        yield name, *((-np.inf, cut) if side < 0 else (cut, np.inf))
    if len(np.unique(numbers)) > _MOST_CODES:
        edges = cuts_near(numbers, [tenth / 10 for tenth in range(1, 10)])
        for low, high in [*itertools.pairwise(edges), *zip(edges, edges[2:])]:
            yield f"{heading} from {column.shown(low)} to {column.shown(high)}", low, high


def _texts(column: Sequence[str], rows: np.ndarray) -> np.ndarray:
    return np.fromiter((column[row] for row in rows.tolist()), object, len(rows))


def _over(column: Sequence[str], rows: np.ndarray, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return test(_texts(column, rows))


def _of_column(heading: str, column: Column, rows: np.ndarray, sample: np.ndarray) -> Iterator[Candidate]:
    counts = Counter(texts := _texts(column, rows[sample]))
    common = [value for value, size in counts.most_common() if size >= FEWEST_ROWS]
    if len(common) > _MOST_VALUES:
        notices.skip(f"slices by {heading}", f"only its {_MOST_VALUES} commonest values were tried")
    for value in common[:_MOST_VALUES]:
        name = f"{heading} = {value}" if value else f"no {heading}"
        rule = partial(_equal, value)
        yield Candidate(name, "metadata", rule(texts), partial(_over, column, rows, rule), _VALUE_WORTH, heading)
    if len(column.quantities) <= 2:
        return
    numbers = _numbers(column, texts)
    is_whole = not column.has_dates and np.all(numbers == numbers.round())
    is_serial = len(counts) == len(texts) and is_whole and np.ptp(numbers) < 2 * len(column)
    for name, low, high in () if is_serial else _ranges(heading, column, numbers):
        inside = (low < numbers) & (numbers < high)
        rule = partial(_within, column, low, high)
        yield Candidate(name, "metadata", inside, partial(_over, column, rows, rule), _RANGE_WORTH, heading)


def by_metadata(source: Source, rows: np.ndarray, sample: np.ndarray) -> Iterator[Candidate]:
    """`sample` are places among `rows`. A column of ids has no value that is common enough to be tried."""
    for heading in source.metadata():
        yield from _of_column(heading, source.column(heading), rows, sample)


def _both(one: Candidate, other: Candidate) -> np.ndarray:
    assert callable(one.rule) and callable(other.rule)
    return one.rule() & other.rule()


def by_pairs(candidates: Sequence[Candidate], evidence: np.ndarray) -> Iterator[Candidate]:
    """Where the most promising groups of two columns meet."""
    best: list[Candidate] = []
    for one in (candidates[place] for place in np.argsort(-evidence, kind="stable")):
        if one.column and sum(other.column == one.column for other in best) < _PAIRED_OF_A_COLUMN:
            best.append(one)
        if len(best) == _PAIRED:
            break
    for one, other in itertools.combinations(sorted(best, key=lambda one: one.name), 2):
        if one.column != other.column and (inside := one.inside & other.inside).sum() >= FEWEST_ROWS:
            worth = _PAIR_WORTH * min(one.worth, other.worth)
            yield Candidate(f"{one.name} and {other.name}", "metadata", inside, partial(_both, one, other), worth)
