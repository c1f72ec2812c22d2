"""Weak slices: groups with more errors than their classes explain, confirmed on rows that did not suggest them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices, randomness
from sorespot.core.data import Source
from sorespot.core.data.sampling import stratified_order
from sorespot.core.intervals import wilson
from sorespot.core.media.properties import Property
from sorespot.core.model import Subject
from sorespot.core.model.pooled_neurons import profiled_neurons
from sorespot.core.passes import Outputs, Runner
from sorespot.core.passes.table import SMALL_SOURCE
from sorespot.core.slices.candidates import FEWEST_ROWS, Candidate, Cut, Origin
from sorespot.core.slices.confirming import confirmed
from sorespot.core.slices.describing import Neuron, apart, likeness
from sorespot.core.slices.directions import Standard, by_neurons
from sorespot.core.slices.evidence import Errors
from sorespot.core.slices.named import by_metadata, by_properties

__all__ = ["SAMPLE_ROWS", "Neuron", "Slice", "can_confirm", "find_slices"]

SAMPLE_ROWS = SMALL_SOURCE
_FEWEST_INPUTS, _FEWEST_ERRORS = 60, 6


@dataclass(frozen=True, eq=False)
class Slice:
    name: str
    source: Origin
    rows: np.ndarray
    """Its members, as rows of the source, in order."""
    wrong: np.ndarray
    """A bool for each member."""
    error: float
    """Over all its members."""
    low: float
    high: float
    """A 95% interval, from the half of the rows that had no part in choosing the slice, widened to hold `error`."""
    expected: float
    """The error that its strata explain."""
    neurons: tuple[Neuron, ...] = ()
    """Those that set it apart most."""


def properties_of(subject: Subject) -> list[Property]:
    return list(subject.medium.measured(subject.medium.probes(1), np.ones(1), [None]))


def _profile(seen: Outputs) -> dict[str, Tensor]:
    return {"profile": seen.values.nan_to_num(0, 0, 0)}


def _beyond(cuts: Sequence[Cut], standard: Standard, stratum_of_row: Tensor, seen: Outputs) -> dict[str, Tensor]:
    profiles = _profile(seen)["profile"].cpu()
    views = profiles.double(), standard(profiles, stratum_of_row[seen.rows]).double()
    inside = [views[cut.standard] @ torch.from_numpy(cut.weights).double() > cut.threshold for cut in cuts]
    return {"inside": torch.stack(inside, 1)}


def _sample(wrong: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Places, in order. Errors are favoured up to a quarter of them, since they may be rare. The test allows that."""
    order = generator.permutation(len(wrong))
    favoured = wrong[order] & (wrong[order].cumsum() <= SAMPLE_ROWS // 4) & (wrong.mean() < 0.25)
    rest = ~favoured & ~(wrong[order] & favoured.any())
    return np.sort(np.concatenate([order[favoured], order[rest], order[~favoured & ~rest]])[:SAMPLE_ROWS])


def _members(
    runner: Runner, source: Source, rows: np.ndarray, strata: np.ndarray, standard: Standard, found: Sequence[Candidate]
) -> list[np.ndarray]:
    """Each one's mask over all the rows."""
    cuts = [one.rule for one in found if isinstance(one.rule, Cut)]
    beyond = np.zeros((len(cuts), len(rows)), bool)
    if cuts:
        stratum_of_row = torch.zeros(len(source), dtype=torch.long)
        stratum_of_row[rows] = torch.from_numpy(strata)
        measure = partial(_beyond, cuts, standard, stratum_of_row)
        records = runner.measure(source, measure, "members of slices", rows, column="profile")
        beyond[:, np.searchsorted(rows, records["row"])] = records["inside"].T
    masks = iter(beyond)
    return [next(masks) if isinstance(one.rule, Cut) else one.rule() for one in found]


def can_confirm(wrong: np.ndarray) -> bool:
    return len(wrong) >= _FEWEST_INPUTS and min(wrong.sum(), (~wrong).sum()) >= _FEWEST_ERRORS


def find_slices(
    runner: Runner,
    source: Source,
    rows: np.ndarray,
    wrong: np.ndarray,
    strata: np.ndarray,
    *,
    guessed_strata: bool = False,
) -> list[Slice]:
    """The confirmed slices, most important first.

    Parameters
    ----------
    runner : Runner
        Its table's "profile" column is read.
    source : Source
        The inputs, and their metadata.
    rows : array of int
        The rows of the source to search, distinct and in order.
    wrong : array of bool
        For each of `rows`, whether it is an error, or whatever other event is being explained.
    strata : array of int
        For each of `rows`, its class. Errors that the strata explain make no slice.
    guessed_strata : bool, default False
        Whether they are the model's answers. Any error is odd for such a class, so no slice is then named for that.
    """
    subject, wrong = runner.subject, np.asarray(wrong, bool)
    if subject.compares:
        notices.skip("slices", "trials share their inputs, so one half of them cannot confirm what the other suggests")
        return []
    if not can_confirm(wrong):
        if wrong.any() and not wrong.all():
            notices.skip("slices", f"{wrong.sum():,} of {len(rows):,} inputs are too few to confirm any")
        return []
    errors = Errors(wrong, np.unique(strata, return_inverse=True)[1])
    generator = np.random.default_rng(randomness.keys_of(["slices"], runner.seed))
    order, half = stratified_order(errors.strata, generator), np.empty(len(rows), int)
    half[order[errors.strata[order].argsort(kind="stable")]] = np.arange(len(rows)) % 2

    if len(rows) > SAMPLE_ROWS:
        notices.skip("slices", f"they were sought among {SAMPLE_ROWS:,} of {len(rows):,} inputs")
    records = runner.measure(source, _profile, "slices", rows[_sample(wrong, generator)], column="profile")
    sample, profiles = np.searchsorted(rows, records["row"]), records["profile"]
    neurons, properties = profiled_neurons(subject), properties_of(subject)
    sampled = torch.from_numpy(profiles), torch.from_numpy(errors.strata[sample])
    standard = Standard.of(*sampled)
    values = standard(*sampled)
    tails = list(by_properties(profiles, properties, standard=False))
    if not guessed_strata and len(errors.sizes) > 1:
        tails += by_properties(values.numpy(), properties, standard=True)
    candidates = [*by_metadata(source.metadata(), rows, sample), *tails]
    if not neurons:
        notices.skip("slices by neurons", subject.encoder.lacks["neurons"])
    elif len(sample) >= _FEWEST_INPUTS:
        seeds = [one.inside for one in tails if 0.025 < one.inside.mean() < 0.06]
        candidates += by_neurons(values, len(properties), seeds, int(generator.integers(2**31)))
    candidates = [one for one in candidates if FEWEST_ROWS <= one.inside.sum() <= len(sample) - FEWEST_ROWS]
    chosen = confirmed(candidates, errors[sample], half[sample])
    found = [one for one, _ in chosen]
    whole = len(sample) == len(rows)
    masks = [one.inside for one in found] if whole else _members(runner, source, rows, errors.strata, standard, found)

    slices = []
    for number, ((one, side), inside) in enumerate(zip(chosen, masks), 1):
        shifts = (values[one.inside].mean(0) - values[~one.inside].mean(0)).numpy()
        fresh = wrong[inside & (half == side)]
        low, high = wilson([fresh.sum(), wrong[inside].sum()], [len(fresh), inside.sum()])
        name = one.name or f"neuron group {number}{likeness(shifts[len(neurons) :], properties)}"
        rates = float(wrong[inside].mean()), float(low.min()), float(high.max()), errors.expected(inside)
        slices.append(Slice(name, one.source, rows[inside], wrong[inside], *rates, apart(shifts, neurons)))
    return slices
