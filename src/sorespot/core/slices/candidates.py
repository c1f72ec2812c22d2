"""Groups that have a plain name: a value or a range of a column, or a tail of a measured property."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from sorespot.core.media.properties import Property

Origin = Literal["metadata", "property", "neurons"]
FEWEST_ROWS = 10
_TAILS = (0.01, 0.02, 0.03, 0.045, 0.065, 0.09, 0.13, 0.2, 0.33, 0.5)
_MOST_VALUES, _MOST_CODES = 200, 12


@dataclass(frozen=True)
class Cut:
    """The inputs whose profile, along `weights`, exceeds the threshold of their stratum."""

    weights: np.ndarray
    thresholds: np.ndarray


@dataclass(frozen=True)
class Candidate:
    name: str
    source: Origin
    inside: np.ndarray
    """A mask over the sample."""
    rule: Cut | Callable[[], np.ndarray]
    """For a column of the table, it gives the mask over all the rows."""


def _round_between(low: float, high: float) -> float:
    """The number with the fewest digits that parts the two."""
    middle = (low + high) / 2
    return next((cut for digits in range(1, 16) if low < (cut := float(f"{middle:.{digits}g}")) < high), middle)


def _cuts(values: np.ndarray, shares: Sequence[float]) -> list[float]:
    """Near each share of the sorted values, at the widest gap there: a group of its own kind ends at one."""
    ordered = np.sort(values[np.isfinite(values)]).astype(float)
    gaps, cuts = np.diff(ordered), set()
    for share in shares:
        reach = 0.2 * min(share, 1 - share, 0.25)
        start, stop = (int(len(gaps) * (share + side * reach)) for side in (-1, 1))
        if len(near := gaps[start : stop + 1]) and near.max() > 0:
            at = start + int(near.argmax())
            cuts.add(_round_between(ordered[at], ordered[at + 1]))
    return sorted(cuts)


def _tails(values: np.ndarray) -> Iterator[tuple[int, float]]:
    """Each a side, -1 or 1, and a cut."""
    yield from ((-1, cut) for cut in _cuts(values, _TAILS))
    yield from ((1, cut) for cut in _cuts(values, [1 - share for share in _TAILS]))


def _beyond(side: int, cut: float) -> str:
    return f"{'below' if side < 0 else 'above'} {cut:.15g}"


def by_properties(profiles: np.ndarray, properties: Sequence[Property], strata: int) -> Iterator[Candidate]:
    for place, measured in enumerate(properties, profiles.shape[1] - len(properties)):
        for side, cut in _tails(profiles[:, place]):
            weights = np.zeros(profiles.shape[1])
            weights[place] = side
            word = measured.low if side < 0 else measured.high
            name = f"{word} ({measured.name} {_beyond(side, cut)}{measured.unit})"
            inside = side * profiles[:, place].astype(float) > side * cut
            yield Candidate(name, "property", inside, Cut(weights, np.full(strata, side * cut)))


def _numbers(texts: Sequence[str]) -> np.ndarray | None:
    try:
        return np.array([float(text or "nan") for text in texts])
    except ValueError:
        return None


def _chosen(codes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return wanted[codes]


def _of_column(heading: str, values: Sequence[str], counts: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Names, and masks over the distinct `values`, which the sample holds `counts` times."""
    for code in np.argsort(-counts, kind="stable")[:_MOST_VALUES]:
        if counts[code] >= FEWEST_ROWS:
            yield f"{heading} = {values[code]}" if values[code] else f"no {heading}", np.arange(len(values)) == code
    if len(values) <= 2 or (numbers := _numbers(values)) is None:
        return
    sample = np.repeat(numbers, counts)
    is_serial = counts.max() == 1 and (numbers % 1 == 0).all() and np.ptp(numbers) < 2 * len(numbers)
    if is_serial:
        return
    for side, cut in _tails(sample):
        yield f"{heading} {_beyond(side, cut)}", side * numbers > side * cut
    edges = _cuts(sample, [tenth / 10 for tenth in range(1, 10)])
    for low, high in [*itertools.pairwise(edges), *zip(edges, edges[2:])] if len(values) > _MOST_CODES else ():
        yield f"{heading} from {low:.15g} to {high:.15g}", (low < numbers) & (numbers < high)


def by_metadata(metadata: Mapping[str, Sequence[str]], rows: np.ndarray, sample: np.ndarray) -> Iterator[Candidate]:
    """`sample` are places among `rows`. A column of ids has no value that is common enough to be tried."""
    for heading, texts in metadata.items():
        code_of: dict[str, int] = {}
        codes = np.fromiter((code_of.setdefault(texts[row], len(code_of)) for row in rows.tolist()), int)
        for name, wanted in _of_column(heading, list(code_of), np.bincount(codes[sample], minlength=len(code_of))):
            yield Candidate(name, "metadata", wanted[codes[sample]], partial(_chosen, codes, wanted))
