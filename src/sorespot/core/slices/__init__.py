"""Weak slices: groups with more errors than their classes explain, confirmed on rows that did not suggest them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices, randomness
from sorespot.core.data import Source
from sorespot.core.model import Subject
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
_FAVOURED_ERRORS = 0.25  # the share of a sample that is kept for errors, since they may be rare
_SEED_SHARES = (0.025, 0.06)  # a property's tail of about this size is also a start for a group of neurons


def _profile(neurons: int, properties: int, seen: Outputs) -> dict[str, Tensor]:
    """Each input's pooled neurons and properties, without the sketch, which lies between the two."""
    return {"profile": torch.cat([seen.values[:, :neurons], seen.values[:, -properties:]], 1).nan_to_num_(0, 0, 0)}


def _beyond(
    read: Measure, cuts: Sequence[Cut], scaler: ClassScaler, classes: Tensor, seen: Outputs
) -> dict[str, Tensor]:
    """Whether each input lies beyond each cut. `classes` are the stratum and the guess of each row of the source."""
    profiles = read(seen)["profile"].cpu()
    views = profiles.double(), scaler(profiles, scaler.nearer(profiles, *classes[:, seen.rows])).double()
    inside = [views[cut.within_class] @ torch.from_numpy(cut.weights).double() > cut.threshold for cut in cuts]
    return {"inside": torch.stack(inside, 1)}


def _numbered(strata: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """The strata and the guesses, renumbered: (2, rows). Classes too small for a rate of their own share number 0."""
    _, both = np.unique(np.concatenate([strata, guesses]), return_inverse=True)
    is_common = np.bincount(both[: len(strata)], minlength=both.max() + 1) >= _FEWEST_OF_A_CLASS
    numbers = np.where(is_common, is_common.cumsum(), 0)
    return numbers[both].reshape(2, -1)


def _sample(wrong: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The places to search among, in order. Rare errors are favoured, which the test allows."""
    order = generator.permutation(len(wrong))
    is_error = wrong[order]
    if wrong.mean() < _FAVOURED_ERRORS:
        errors = order[is_error]
        favoured = int(_FAVOURED_ERRORS * SAMPLE_ROWS)
        order = np.concatenate([errors[:favoured], order[~is_error], errors[favoured:]])
    return np.sort(order[:SAMPLE_ROWS])


def _can_search(subject: Subject, wrong: np.ndarray, clusters: Clusters) -> bool:
    """Whether a slice could be confirmed at all. If not, the record of skipped checks says why."""
    if "weak slices" in subject.task.cannot:
        notices.skip("slices", "trials share their inputs, so one half of them cannot confirm what the other suggests")
        return False
    if not can_confirm(wrong):
        if wrong.any() and not wrong.all():
            split = f"{len(wrong):,} inputs, which split {wrong.sum():,} to {(~wrong).sum():,},"
            notices.skip("slices", f"{split} are too few to confirm a group that does worse than the rest")
        return False
    fewest = 2 * FEWEST_CLUSTERS
    if clusters.count < fewest:
        notices.skip("slices", f"it takes {fewest} clusters to find one and confirm it, not {clusters.count}")
        return False
    return True


class _Profiles:
    """The neurons and properties of a sample of the rows, and the groups that they suggest."""

    def __init__(
        self, runner: Runner, source: Source, rows: np.ndarray, classes: np.ndarray, sampled: np.ndarray
    ) -> None:
        """`classes` are the stratum and the guess of each of `rows`, and `sampled` the places to read."""
        self._runner = runner
        self._source = source
        self._rows = rows
        self._classes = classes
        self._neurons = profiled_neurons(runner.subject)
        self._properties = runner.subject.medium.properties
        self._read = partial(_profile, len(self._neurons), len(self._properties))
        records = runner.measure(source, self._read, "slices", rows[sampled], column="profile")
        self.sample = np.searchsorted(rows, records["row"])
        self._raw = torch.from_numpy(records["profile"])
        self._strata, guesses = torch.from_numpy(classes[:, self.sample])
        self._scaler = ClassScaler.of(self._raw, self._strata)
        # A row with a wrong label is odd for that class, so each is measured against the class that it looks like.
        self.apparent_strata = self._scaler.nearer(self._raw, self._strata, guesses)
        self._scaled = self._scaler(self._raw, self.apparent_strata)

    def candidates(self, within_class: bool, generator: np.random.Generator) -> tuple[list[Candidate], Guided | None]:
        """Groups by metadata, properties and neurons, and the guide to further ones that start from the errors."""
        tails = list(by_properties(self._raw.numpy(), self._properties, within_class=False))
        if within_class:
            tails += by_properties(self._scaled.numpy(), self._properties, within_class=True)
        candidates = [*by_metadata(self._source, self._rows, self.sample), *tails]
        guided = None
        if not self._neurons:
            notices.skip("slices by neurons", self._runner.subject.encoder.lacks["neurons"])
        elif len(self.sample) >= FEWEST_INPUTS:
            least, most = _SEED_SHARES
            starts = [one.inside for one in tails if least < one.inside.mean() < most]
            seed = int(generator.integers(2**31))
            by_label = self._scaler(self._raw, self._strata)
            candidates += by_neurons(by_label, self._scaled, len(self._neurons), starts, seed)
            guided = Guided(self._raw, self._scaler, len(self._neurons), seed)
        most_rows = len(self.sample) - FEWEST_ROWS
        return [one for one in candidates if FEWEST_ROWS <= one.inside.sum() <= most_rows], guided

    def members(self, found: Sequence[Candidate]) -> list[np.ndarray]:
        """Each candidate's mask over all the rows, also those outside the sample."""
        rows = self._rows
        if len(self.sample) == len(rows):
            return [one.inside for one in found]
        cuts = [one.rule for one in found if isinstance(one.rule, Cut)]
        beyond = np.zeros((len(cuts), len(rows)), bool)
        if cuts:
            classes = torch.zeros(2, len(self._source), dtype=torch.long)
            classes[:, rows] = torch.from_numpy(self._classes)
            measure = partial(_beyond, self._read, cuts, self._scaler, classes)
            records = self._runner.measure(self._source, measure, "members of slices", rows, column="profile")
            beyond[:, np.searchsorted(rows, records["row"])] = records["inside"].T
        masks = iter(beyond)
        return [next(masks) if isinstance(one.rule, Cut) else one.rule() for one in found]

    def slice_of(
        self, candidate: Candidate, number: int, inside: np.ndarray, confirming: np.ndarray, errors: Errors
    ) -> Slice:
        """A confirmed candidate, with a name, contrasting pairs and the neurons that set it apart."""
        shifts = (self._scaled[candidate.inside].mean(0) - self._scaled[~candidate.inside].mean(0)).numpy()
        property_shifts = shifts[len(self._neurons) :]
        name = candidate.name or f"neuron group {number}{likeness(property_shifts, self._properties)}"
        pairs = self.sample[contrasts(self._scaled.numpy(), candidate.inside, errors[self.sample])]
        plain = Slice.of(name, candidate.source, inside, confirming, errors, pairs)
        return replace(plain, neurons=apart(shifts, self._neurons))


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
    wrong = np.asarray(wrong, bool)
    if not _can_search(runner.subject, wrong, clusters):
        return []
    classes = _numbered(strata, strata if guesses is None else guesses)
    errors = Errors(wrong, classes[0], clusters)
    generator = np.random.default_rng(randomness.keys_of(["slices"], runner.seed))
    half = halves(errors, generator)

    if len(rows) > SAMPLE_ROWS:
        notices.skip("slices", f"they were sought among {SAMPLE_ROWS:,} of {len(rows):,} inputs")
    profiles = _Profiles(runner, source, rows, classes, _sample(wrong, generator))
    within_class = guesses is not None and bool(np.count_nonzero(errors.sizes) > 1)
    candidates, guided = profiles.candidates(within_class, generator)

    sample = profiles.sample
    chance = chance_left(phrases, FALSE_ALARMS)
    chosen = confirmed(candidates, errors[sample], half[sample], profiles.apparent_strata.numpy(), guided, chance)
    masks = profiles.members([one for one, _ in chosen])
    slices = [
        profiles.slice_of(one, number, inside, half == side, errors)
        for number, ((one, side), inside) in enumerate(zip(chosen, masks), 1)
    ]
    return [one.among(rows) for one in in_words(slices, phrases, source, rows, errors, FALSE_ALARMS)]
