"""Groups that the model's neurons set apart, whatever their class. They are found without a look at the errors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.slices.candidates import FEWEST_ROWS, Candidate, Cut

AXES, SEEDS, ROUNDS = 128, 64, 10
_LARGEST_SHARE = 0.2


@dataclass(frozen=True)
class Space:
    """Profiles less the mean of their stratum."""

    centres: Tensor
    spread: Tensor
    standard: Tensor
    """(rows, values), each value in standard deviations."""

    @classmethod
    def of(cls, profiles: np.ndarray, strata: np.ndarray, count: int) -> "Space":
        values, y = torch.from_numpy(profiles), torch.from_numpy(strata)
        mean = values.mean(0)
        sums = values.new_zeros(count, values.shape[1]).index_add_(0, y, values - mean)
        centres = mean + sums / (y.bincount(minlength=count)[:, None] + 1)
        centred = values - centres[y]
        spread = centred.square().mean(0).sqrt()
        spread = spread.where(spread > 1e-5 * mean.abs() + 1e-12, torch.inf)
        return cls(centres, spread, centred / spread)

    def shifts(self, group: np.ndarray) -> np.ndarray:
        """How far each value lies from that of the other rows, in standard deviations."""
        return (self.standard[group].mean(0) - self.standard[~group].mean(0)).numpy()

    def whitening(self, generator: torch.Generator) -> Tensor:
        """(values, axes): onto the main axes, each of unit variance."""
        x = self.standard
        axes = min(AXES, x.shape[1], max(2, len(x) // 10))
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


def by_neurons(space: Space, strata: np.ndarray, seeds: list[np.ndarray], seed: int) -> Iterator[Candidate]:
    """Each seed, and the neighbourhoods of some rows, grows into the group that a plane best sets apart."""
    generator = torch.Generator().manual_seed(seed)
    whitening = space.whitening(generator)
    z = space.standard @ whitening
    unit = F.normalize(z)
    near = unit[torch.randperm(len(z), generator=generator)[:SEEDS]] @ unit.T
    groups = near >= near.topk(max(FEWEST_ROWS, len(z) // 30), 1).values[:, -1:]
    groups = torch.cat([groups, *(torch.from_numpy(mask)[None] for mask in seeds)])
    own = z.square().sum(1)
    for _ in range(ROUNDS):
        sums = groups.float() @ z
        # A row's own pull on the direction is left out, or any group would confirm itself.
        scores = sums @ z.T - groups * own
        groups = scores > _split(scores)
    directions = F.normalize(groups.float() @ z)
    scores = directions @ z.T
    thresholds = _split(scores)
    weights = (directions @ whitening.T / space.spread).double()
    offsets = weights @ space.centres.double().T + thresholds
    for inside, along, offset in zip((scores > thresholds).numpy(), weights.numpy(), offsets.numpy()):
        yield Candidate("", "neurons", inside, Cut(along, offset))
