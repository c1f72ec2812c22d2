"""Weak slices: groups with more errors than their classes explain, confirmed on rows that did not suggest them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices, randomness
from sorespot.core.data import Source
from sorespot.core.model.pooled_neurons import profiled_neurons
from sorespot.core.passes import Outputs, Runner
from sorespot.core.passes.runner import Measure
from sorespot.core.passes.table import SMALL_SOURCE
from sorespot.core.slices.by_phrases import chance_left, in_words
from sorespot.core.slices.candidates import FEWEST_ROWS, Candidate, Cut
from sorespot.core.slices.confirming import FALSE_ALARMS, FEWEST_INPUTS, can_confirm, confirmed, halves
from sorespot.core.slices.contrasts import contrasts
from sorespot.core.slices.describing import Neuron, apart, likeness
from sorespot.core.slices.directions import ClassScaler, Guided, by_neurons
from sorespot.core.slices.found import Slice, titled
from sorespot.core.slices.named import by_metadata, by_properties
from sorespot.core.slices.naming import ANY_STRATUM, describe
from sorespot.core.slices.phrases import Phrases
from sorespot.core.stats.clusters import FEWEST_CLUSTERS, Clusters
from sorespot.core.stats.strata import Errors

__all__ = [
    "ANY_STRATUM",
    "SAMPLE_ROWS",
    "Neuron",
    "Phrases",
    "Slice",
    "can_confirm",
    "describe",
    "find_slices",
    "halves",
    "titled",
]

SAMPLE_ROWS = SMALL_SOURCE
_FEWEST_OF_A_CLASS = 6  # for a class to have an error rate of its own


def _profile(neurons: int, properties: int, seen: Outputs) -> dict[str, Tensor]:
    """Without the sketch, which lies between the two."""
    return {"profile": torch.cat([seen.values[:, :neurons], seen.values[:, -properties:]], 1).nan_to_num_(0, 0, 0)}


def _beyond(
    read: Measure, cuts: Sequence[Cut], scaler: ClassScaler, classes: Tensor, seen: Outputs
) -> dict[str, Tensor]:
    """`classes` are the stratum and the guess of each row of the source."""
    profiles = read(seen)["profile"].cpu()
    views = profiles.double(), scaler(profiles, scaler.nearer(profiles, *classes[:, seen.rows])).double()
    inside = [views[cut.within_class] @ torch.from_numpy(cut.weights).double() > cut.threshold for cut in cuts]
    return {"inside": torch.stack(inside, 1)}


def _numbered(strata: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """(2, rows). Classes too small to have a rate of their own are one stratum, 0."""
    _, both = np.unique(np.concatenate([strata, guesses]), return_inverse=True)
    is_common = np.bincount(both[: len(strata)], minlength=both.max() + 1) >= _FEWEST_OF_A_CLASS
    return (is_common.cumsum() * is_common)[both].reshape(2, -1)


def _sample(wrong: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Places, in order. Errors are favoured up to a quarter of them, since they may be rare. The test allows that."""
    order = generator.permutation(len(wrong))
    favoured = wrong[order] & (wrong[order].cumsum() <= SAMPLE_ROWS // 4) & (wrong.mean() < 0.25)
    rest = ~favoured & ~(wrong[order] & favoured.any())
    return np.sort(np.concatenate([order[favoured], order[rest], order[~favoured & ~rest]])[:SAMPLE_ROWS])


def _members(
    runner: Runner,
    source: Source,
    rows: np.ndarray,
    classes: np.ndarray,
    read: Measure,
    scaler: ClassScaler,
    found: Sequence[Candidate],
) -> list[np.ndarray]:
    """Each one's mask over all the rows."""
    cuts = [one.rule for one in found if isinstance(one.rule, Cut)]
    beyond = np.zeros((len(cuts), len(rows)), bool)
    if cuts:
        of_source = torch.zeros(2, len(source), dtype=torch.long)
        of_source[:, rows] = torch.from_numpy(classes)
        measure = partial(_beyond, read, cuts, scaler, of_source)
        records = runner.measure(source, measure, "members of slices", rows, column="profile")
        beyond[:, np.searchsorted(rows, records["row"])] = records["inside"].T
    masks = iter(beyond)
    return [next(masks) if isinstance(one.rule, Cut) else one.rule() for one in found]


def find_slices(
    runner: Runner,
    source: Source,
    rows: np.ndarray,
    wrong: np.ndarray,
    strata: np.ndarray,
    clusters: Clusters,
    guesses: np.ndarray | None = None,
    phrases: Phrases | None = None,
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
    clusters : Clusters
        Of `rows`. Each lies in one half, and the test allows for them.
    guesses : array of int, optional
        The model's answers, where `strata` are labels. Without them, `strata` are taken for its answers: any error is
        odd for such a class, so no slice is then named for that.
    phrases : Phrases, optional
        They find further slices, and describe all.
    """
    subject = runner.subject
    wrong = np.asarray(wrong, bool)
    if "weak slices" in subject.task.cannot:
        notices.skip("slices", "trials share their inputs, so one half of them cannot confirm what the other suggests")
        return []
    if not can_confirm(wrong):
        if wrong.any() and not wrong.all():
            split = f"{wrong.sum():,} against {(~wrong).sum():,}"
            notices.skip("slices", f"the {len(rows):,} inputs split {split}, with too few on one side to confirm any")
        return []
    if clusters.count < 2 * FEWEST_CLUSTERS:
        notices.skip(
            "slices", f"it takes {2 * FEWEST_CLUSTERS} clusters to find one and confirm it, not {clusters.count}"
        )
        return []
    classes = _numbered(strata, strata if guesses is None else guesses)
    errors = Errors(wrong, classes[0], clusters)
    generator = np.random.default_rng(randomness.keys_of(["slices"], runner.seed))
    half = halves(errors, generator)

    if len(rows) > SAMPLE_ROWS:
        notices.skip("slices", f"they were sought among {SAMPLE_ROWS:,} of {len(rows):,} inputs")
    neurons = profiled_neurons(subject)
    properties = subject.medium.properties
    read = partial(_profile, len(neurons), len(properties))
    records = runner.measure(source, read, "slices", rows[_sample(wrong, generator)], column="profile")
    sample = np.searchsorted(rows, records["row"])
    profiles = records["profile"]
    points = torch.from_numpy(profiles)
    own, guessed = torch.from_numpy(classes[:, sample])
    # A row with a wrong label is odd for that class, so each is measured against the class that it looks like.
    scaler = ClassScaler.of(points, own)
    values = scaler(points, alike := scaler.nearer(points, own, guessed))
    tails = list(by_properties(profiles, properties, within_class=False))
    if guesses is not None and np.count_nonzero(errors.sizes) > 1:
        tails += by_properties(values.numpy(), properties, within_class=True)
    candidates = [*by_metadata(source, rows, sample), *tails]
    guided = None
    if not neurons:
        notices.skip("slices by neurons", subject.encoder.lacks["neurons"])
    elif len(sample) >= FEWEST_INPUTS:
        seeds = [one.inside for one in tails if 0.025 < one.inside.mean() < 0.06]
        seed = int(generator.integers(2**31))
        candidates += by_neurons(scaler(points, own), values, len(neurons), seeds, seed)
        guided = Guided(points, scaler, len(neurons), seed)
    candidates = [one for one in candidates if FEWEST_ROWS <= one.inside.sum() <= len(sample) - FEWEST_ROWS]
    chosen = confirmed(
        candidates, errors[sample], half[sample], alike.numpy(), guided, chance_left(phrases, FALSE_ALARMS)
    )
    found = [one for one, _ in chosen]
    whole = len(sample) == len(rows)
    masks = [one.inside for one in found] if whole else _members(runner, source, rows, classes, read, scaler, found)

    slices = []
    for number, ((one, side), inside) in enumerate(zip(chosen, masks), 1):
        shifts = (values[one.inside].mean(0) - values[~one.inside].mean(0)).numpy()
        name = one.name or f"neuron group {number}{likeness(shifts[len(neurons) :], properties)}"
        pairs = sample[contrasts(values.numpy(), one.inside, errors[sample])]
        plain = Slice.of(name, one.source, inside, half == side, errors, pairs)
        slices.append(replace(plain, neurons=apart(shifts, neurons)))
    return [one.among(rows) for one in in_words(slices, phrases, source, rows, errors, FALSE_ALARMS)]
