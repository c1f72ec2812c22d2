"""Groups that the model's neurons set apart, whatever their class."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.slices.candidates import FEWEST_ROWS, Candidate, Cut, edge_worth

_SEEDS = 64  # inputs that directions start from; more find rarer slices, more slowly
_ROUNDS = 10  # of refining each
_GUIDED_SHARES = (0.015, 0.022, 0.03, 0.04, 0.05, 0.065, 0.085)  # the sizes that are tried
_GUIDED_ROUNDS = 4  # of refining each
_GUIDED_VIEWS = 2  # whitenings that are tried
_VIEWS = ((1.0, 256), (0.4, 128), (0.4, 32))
"""Each a share of the profile, from the first layer on, and its axes.

In all of it, the content drowns a faint flaw. On many axes, a strong one falls apart into its classes.
"""
_LARGEST_SHARE = 0.2  # of the inputs, in one slice
_PRIOR_ROWS = 20  # a small class's spread leans on the usual one as on so many rows
_SMALLEST_ONE_IN = 100  # a slice has at least one input in so many
_NEIGHBOURS_ONE_IN = 30  # and a neighbourhood to start from has one in so many
_ROWS_PER_AXIS = 6  # with fewer, an axis would be fitted to noise
_POWER_ITERATIONS = 2  # towards the main axes
_VARIANCE_FLOOR = 1e-2  # keeps whitening from blowing up an axis that hardly varies
_NEURONS_PER_CLASS_AXIS = 4  # taking the classes' axes out must leave most of the neurons' space


@dataclass(frozen=True)
class ClassScaler:
    """Each stratum's mean and spread of every value, drawn towards those of all where its rows are few."""

    strata: Tensor
    """Those of the sample, in order. The tables have one more row, for any other."""
    centres: Tensor
    spreads: Tensor

    @classmethod
    def of(cls, profiles: Tensor, strata: Tensor) -> "ClassScaler":
        present, y = strata.unique(return_inverse=True)
        mean = profiles.mean(0)
        sizes = y.bincount(minlength=len(present) + 1)[:, None]

        def sums(values: Tensor) -> Tensor:
            return values.new_zeros(len(sizes), values.shape[1]).index_add_(0, y, values)

        centres = mean + sums(profiles - mean) / (sizes + 1)
        squares = (profiles - centres[y]).square_()
        usual = squares.mean(0)
        spreads = ((sums(squares) + _PRIOR_ROWS * usual) / (sizes + _PRIOR_ROWS)).sqrt()
        varies = usual.sqrt() > 1e-5 * mean.abs() + 1e-12  # by more than rounding; any other value scales to 0
        return cls(present, centres, spreads.where(varies, torch.inf))

    def nearer(self, profiles: Tensor, strata: Tensor, others: Tensor) -> Tensor:
        """For each row, that of its two strata whose mean it is nearer."""
        own, other = (
            ((profiles - self.centres[self._places(y)]) / self.spreads[-1]).norm(dim=1) for y in (strata, others)
        )
        return others.where(other < own, strata)

    def _places(self, strata: Tensor) -> Tensor:
        return torch.searchsorted(self.strata, strata.contiguous()).where(torch.isin(strata, self.strata), -1)

    def __call__(self, profiles: Tensor, strata: Tensor) -> Tensor:
        """Each value in standard deviations from the mean of its stratum."""
        y = self._places(strata)
        return (profiles - self.centres[y]).div_(self.spreads[y])


def _whitening(x: Tensor, axes: int, generator: torch.Generator) -> Tensor:
    """(values, axes): onto the main axes, each of unit variance."""
    axes = min(axes, x.shape[1], max(2, len(x) // _ROWS_PER_AXIS))
    basis = torch.randn(x.shape[1], axes, generator=generator)
    for _ in range(_POWER_ITERATIONS):
        basis = torch.linalg.qr(x.T @ (x @ basis)).Q
    variances, rotation = torch.linalg.eigh((x @ basis).T.cov(correction=0).reshape(axes, axes))
    return basis @ rotation / (variances.clamp_min(0) + _VARIANCE_FLOOR).sqrt()


def _split(scores: Tensor) -> Tensor:
    """For each row of scores, the threshold that best parts a minority at its top from the rest."""
    size = scores.shape[1]
    top = scores.topk(max(FEWEST_ROWS + 1, int(_LARGEST_SHARE * size)), 1).values
    count = torch.arange(1, top.shape[1])
    share = count / size
    between = (top[:, :-1].cumsum(1) / count - scores.mean(1, keepdim=True)).square() * share / (1 - share)
    within = (scores.var(1, correction=0, keepdim=True) - between).clamp_min(1e-9)
    # The log likelihood of two normal groups with one variance, as in minimum-error thresholding.
    fit = -within.log() / 2 + share * share.log() + (1 - share) * (1 - share).log()
    least = max(FEWEST_ROWS, size // _SMALLEST_ONE_IN) - 1
    at = least + fit[:, least:].argmax(1, keepdim=True)
    return (top.gather(1, at) + top.gather(1, at + 1)) / 2


def _after(scores: Tensor, sizes: Tensor) -> Tensor:
    """For each row of scores, the threshold with that many above it."""
    return scores.sort(1, descending=True).values.gather(1, torch.cat([sizes - 1, sizes], 1)).mean(1, keepdim=True)


def _towards(z: Tensor, groups: Tensor, judged: Tensor) -> Tensor:
    """How far each row lies towards each group. Its own part is left out, or any group would confirm itself."""
    return groups @ z @ judged.T - groups * (z * judged).sum(1)


def _candidates(scores: Tensor, thresholds: Tensor, cuts: Iterable[Cut]) -> Iterator[Candidate]:
    for beyond, cut in zip((scores - thresholds).numpy(), cuts):
        yield Candidate("", "neurons", beyond > 0, cut, edge_worth(beyond[beyond > 0]))


def _whitenings(values: Tensor, neurons: int, generator: torch.Generator) -> Iterator[Tensor]:
    """(axes, values), for each view. The values begin with that many neurons, and end in properties."""
    places = torch.arange(values.shape[1])
    for share, axes in _VIEWS:
        used = (places < share * len(places)) | (places >= neurons)
        whitening = _whitening(values if used.all() else values[:, used], axes, generator)
        yield torch.zeros(whitening.shape[1], len(places)).index_copy_(1, places[used], whitening.T)


def _neighbourhoods(z: Tensor, generator: torch.Generator) -> Tensor:
    """A mask for each of some random rows: its nearest neighbours, by cosine."""
    unit = F.normalize(z)
    cosines = unit[torch.randperm(len(z), generator=generator)[:_SEEDS]] @ unit.T
    size = max(FEWEST_ROWS, len(z) // _NEIGHBOURS_ONE_IN)
    return cosines >= cosines.topk(size, 1).values[:, -1:]


def by_neurons(
    by_label: Tensor, by_appearance: Tensor, neurons: int, seeds: list[np.ndarray], seed: int
) -> Iterator[Candidate]:
    """Groups grown from each of the seeds, and from the neighbourhoods of some rows. The errors play no part.

    A faint flaw shows best against each row's own class, so groups grow among the profiles `by_label`. But a wrong
    label looks odd there too. So a row joins a group by how it stands against the class that it looks like.
    """
    generator = torch.Generator().manual_seed(seed)
    for weights in _whitenings(by_label, neurons, generator):
        z = by_label @ weights.T
        groups = torch.cat([_neighbourhoods(z, generator), *(torch.from_numpy(mask)[None] for mask in seeds)]).float()
        for _ in range(_ROUNDS):
            scores = _towards(z, groups, z)
            groups = (scores > _split(scores)).float()
        thresholds = _split(_towards(z, groups, z))
        planes = (groups @ z @ weights).numpy()
        cuts = (Cut(plane, threshold, True) for plane, threshold in zip(planes, thresholds[:, 0].tolist()))
        yield from _candidates(_towards(z, groups, by_appearance @ weights.T), thresholds, cuts)


class Guided:
    """Groups that start from the errors. They join what one cause does to each class in a way of its own."""

    def __init__(self, profiles: Tensor, scaler: ClassScaler, neurons: int, seed: int) -> None:
        """Every way in which the classes' means differ is taken out, so no row's own label bears on its place."""
        self._centre = profiles.mean(0)
        spread = scaler.spreads[-1]
        centres = ((scaler.centres[:-1] - self._centre) / spread)[:, :neurons]
        class_axes = min(len(centres) - 1, neurons // _NEURONS_PER_CLASS_AXIS)
        classes = torch.linalg.svd(centres, full_matrices=False).Vh[:class_axes]
        classes = F.pad(classes, (0, len(spread) - neurons))
        values = (profiles - self._centre) / spread
        values -= values @ classes.T @ classes
        views = islice(_whitenings(values, neurons, torch.Generator().manual_seed(seed)), _GUIDED_VIEWS)
        self._views = [(values @ weights.T, (weights - weights @ classes.T @ classes) / spread) for weights in views]

    def __call__(self, excess: np.ndarray) -> Iterator[Candidate]:
        """Groups of several sizes. Each keeps its size as it settles, or it would shrink to its part in one class."""
        for z, weights in self._views:
            sizes = (torch.tensor(_GUIDED_SHARES) * len(z)).long().clamp_min(FEWEST_ROWS)[:, None]
            scores = _towards(z, torch.from_numpy(excess).float()[None], z).expand(len(sizes), -1)
            for _ in range(_GUIDED_ROUNDS):
                groups = (scores > _after(scores, sizes)).float()
                scores = _towards(z, groups, z)
            thresholds = _after(scores, sizes)
            planes = (groups @ z @ weights).double()
            offsets = (thresholds[:, 0] + planes @ self._centre.double()).tolist()
            cuts = (Cut(plane, offset, False) for plane, offset in zip(planes.numpy(), offsets))
            yield from _candidates(scores, thresholds, cuts)
