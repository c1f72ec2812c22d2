"""Groups that the model's neurons set apart, whatever their class. They are found without a look at the errors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.slices.candidates import FEWEST_ROWS, Candidate, Cut, edge_worth

_SEEDS, _ROUNDS = 64, 10
_VIEWS = ((1.0, 256), (0.4, 128), (0.4, 32))
"""Each a share of the profile, from the first layer on, and its axes.

In all of it, the content drowns a faint flaw. On many axes, a strong one falls apart into its classes.
"""
_LARGEST_SHARE, _PRIOR_ROWS = 0.2, 20


@dataclass(frozen=True)
class Standard:
    """Each stratum's mean and spread of every value, drawn towards those of all where its rows are few."""

    strata: Tensor
    """Those of the sample, in order. The tables have one more row, for any other."""
    centres: Tensor
    spreads: Tensor

    @classmethod
    def of(cls, profiles: Tensor, strata: Tensor) -> "Standard":
        present, y = strata.unique(return_inverse=True)
        mean, sizes = profiles.mean(0), y.bincount(minlength=len(present) + 1)[:, None]

        def sums(values: Tensor) -> Tensor:
            return values.new_zeros(len(sizes), values.shape[1]).index_add_(0, y, values)

        centres = mean + sums(profiles - mean) / (sizes + 1)
        squares = (profiles - centres[y]).square_()
        usual = squares.mean(0)
        spreads = ((sums(squares) + _PRIOR_ROWS * usual) / (sizes + _PRIOR_ROWS)).sqrt()
        return cls(present, centres, spreads.where(usual.sqrt() > 1e-5 * mean.abs() + 1e-12, torch.inf))

    def __call__(self, profiles: Tensor, strata: Tensor) -> Tensor:
        """Each value in standard deviations from the mean of its stratum."""
        y = torch.searchsorted(self.strata, strata).where(torch.isin(strata, self.strata), -1)
        return (profiles - self.centres[y]).div_(self.spreads[y])


def _whitening(x: Tensor, axes: int, generator: torch.Generator) -> Tensor:
    """(values, axes): onto the main axes, each of unit variance."""
    axes = min(axes, x.shape[1], max(2, len(x) // 6))
    basis = torch.randn(x.shape[1], axes, generator=generator)
    for _ in range(2):
        basis = torch.linalg.qr(x.T @ (x @ basis)).Q
    variances, turn = torch.linalg.eigh((x @ basis).T.cov(correction=0).reshape(axes, axes))
    return basis @ turn / (variances.clamp_min(0) + 1e-2).sqrt()


def _split(scores: Tensor) -> Tensor:
    """For each row of scores, the threshold that best parts a minority at its top from the rest."""
    size = scores.shape[1]
    top = scores.topk(max(FEWEST_ROWS + 1, int(_LARGEST_SHARE * size)), 1).values
    count = torch.arange(1, top.shape[1])
    share = count / size
    between = (top[:, :-1].cumsum(1) / count - scores.mean(1, keepdim=True)).square() * share / (1 - share)
    within = (scores.var(1, correction=0, keepdim=True) - between).clamp_min(1e-9)
    fit = -within.log() / 2 + share * share.log() + (1 - share) * (1 - share).log()
    least = max(FEWEST_ROWS, size // 100) - 1
    at = least + fit[:, least:].argmax(1, keepdim=True)
    return (top.gather(1, at) + top.gather(1, at + 1)) / 2


def _directions(z: Tensor, seeds: list[np.ndarray], generator: torch.Generator) -> Tensor:
    """Each seed, and the neighbourhoods of some rows, grows into the group that a plane best sets apart."""
    unit = F.normalize(z)
    near = unit[torch.randperm(len(z), generator=generator)[:_SEEDS]] @ unit.T
    groups = near >= near.topk(max(FEWEST_ROWS, len(z) // 30), 1).values[:, -1:]
    groups = torch.cat([groups, *(torch.from_numpy(mask)[None] for mask in seeds)])
    own = z.square().sum(1)
    for _ in range(_ROUNDS):
        # A row's own pull on the direction is left out, or any group would confirm itself.
        scores = groups.float() @ z @ z.T - groups * own
        groups = scores > _split(scores)
    return F.normalize(groups.float() @ z)


def by_neurons(values: Tensor, properties: int, seeds: list[np.ndarray], seed: int) -> Iterator[Candidate]:
    """`values` are standard profiles, which end in that many properties."""
    generator, places = torch.Generator().manual_seed(seed), torch.arange(values.shape[1])
    for share, axes in _VIEWS:
        used = (places < share * len(places)) | (places >= len(places) - properties)
        x = values if used.all() else values[:, used]
        z = x @ (whitening := _whitening(x, axes, generator))
        directions = _directions(z, seeds, generator)
        thresholds = _split(scores := directions @ z.T)
        weights = torch.zeros(len(directions), len(places)).index_copy_(1, places[used], directions @ whitening.T)
        for beyond, along, threshold in zip(
            (scores - thresholds).numpy(), weights.numpy(), thresholds.flatten().tolist()
        ):
            yield Candidate("", "neurons", beyond > 0, Cut(along, threshold, True), edge_worth(beyond[beyond > 0]))
