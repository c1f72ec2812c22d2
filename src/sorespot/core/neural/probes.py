"""Small classifiers in closed form, fitted on a model's neurons."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

_BIAS = 3  # the constant feature: above 1, so that the bias is penalised less
_SPREAD_FLOOR = 0.3  # of the median spread, that is added to each
_KERNEL_PENALTY = 0.03
_SHRINKAGE = 0.1  # of the mean variance, that is added to a covariance's diagonal
_PENALTY_FOR_A_ROW = 0.02
_PENALTY_FOR_A_NEURON = 0.3


def centre_and_spread(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's mean and spread. The spread has a floor, so that rarely active neurons stay small."""
    spread, centre = torch.std_mean(features.float(), 0, correction=0)
    return centre, spread + _SPREAD_FLOOR * spread.median() + 1e-3 * spread.mean() + 1e-9


def standardised(features: Tensor, like: Tensor) -> Tensor:
    centre, spread = centre_and_spread(like)
    return (features - centre) / spread


def kernel_ridge(points: Tensor, targets: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's centred targets as predicted from all the other points; and the predictions for `others`."""
    distances = torch.cdist(points.double(), points.double()).square()
    reach = distances.mean().clamp_min(1e-12)
    kernel = (-distances / reach).exp()
    inverse = torch.linalg.inv(kernel + _KERNEL_PENALTY * torch.eye(len(points), device=points.device))
    targets = targets.double() - 1 / targets.shape[1]
    weights = inverse @ targets
    predicted = (-torch.cdist(others, points).square() / float(reach)).exp() @ weights.to(others)
    return targets - weights / inverse.diagonal()[:, None], predicted


def leave_one_out(features: Tensor, targets: Tensor) -> Tensor:
    points = standardised(features, features)
    return kernel_ridge(points, targets, points[:0])[0]


def separating_scores(positive: Tensor, negative: Tensor, judged: Tensor) -> Tensor:
    """Fisher's discriminant: near 1 for rows like `positive`, and near 0 for rows like `negative`."""
    gap = positive.mean(0) - negative.mean(0)
    scatter = torch.cat([positive - positive.mean(0), negative - negative.mean(0)])
    covariance = scatter.T @ scatter / len(scatter)
    ridge = (_SHRINKAGE * covariance.diagonal().mean() + 1e-6) * torch.eye(len(gap), device=gap.device)
    direction = torch.linalg.solve(covariance + ridge, gap)
    return (judged - negative.mean(0)) @ direction / (gap @ direction).clamp_min(1e-12)


class Ridge:
    """Linear regressions of any targets on one set of points, which are factorised once."""

    def __init__(self, points: Tensor, penalty: float) -> None:
        gram = points.T @ points + penalty * torch.eye(points.shape[1], device=points.device)
        self._points = points
        self._root = torch.linalg.cholesky(gram.double()).float()

    @cached_property
    def _white(self) -> Tensor:
        return torch.linalg.solve_triangular(self._root, self._points.T, upper=False).T

    @cached_property
    def _leverage(self) -> Tensor:
        return self._white.square().sum(1, keepdim=True)

    def weights(self, targets: Tensor) -> Tensor:
        return torch.cholesky_solve(self._points.T @ targets, self._root)

    def left_out(self, targets: Tensor) -> Tensor:
        """Each row's targets, as the fit to all the other rows predicts them."""
        return (self._white @ (self._white.T @ targets) - self._leverage * targets) / (1 - self._leverage)


class NeuronRidge(Ridge):
    """On standardised neurons, with a bias, and with a penalty that suits their number."""

    def __init__(self, neurons: Tensor) -> None:
        self._centre, self._spread = centre_and_spread(neurons)
        points = F.pad((neurons - self._centre) / self._spread, (0, 1), value=_BIAS)
        super().__init__(points, _PENALTY_FOR_A_ROW * len(points) + _PENALTY_FOR_A_NEURON * points.shape[1])

    def affine(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The fit to all rows, as weights and a bias for the plain neurons."""
        fitted = self.weights(targets)
        weights = fitted[:-1] / self._spread[:, None]
        return weights, _BIAS * fitted[-1] - self._centre @ weights


def principal_axes(centred: Tensor) -> tuple[Tensor, Tensor]:
    """The sums of squares along each, rising, and the axes as columns."""
    squares, axes = torch.linalg.eigh(centred.T @ centred)
    return squares.clamp_min(0), axes


def softened(embedding: Tensor) -> Tensor:
    """The signed square root, which keeps a few strong neurons from ruling."""
    return embedding.sign() * embedding.abs().sqrt()


@dataclass(frozen=True)
class HalfWhitening:
    """To unit length along the main axes. What all inputs share, such as a microphone, then counts for less."""

    centre: Tensor
    axes: Tensor

    @classmethod
    def of(cls, points: Tensor, count: int) -> "HalfWhitening":
        centre = points.mean(0)
        squares, axes = principal_axes(points - centre)
        main_squares = squares[-count:].clamp_min(1e-6 * squares[-1] + 1e-12)
        return cls(centre, axes[:, -count:] / main_squares**0.25)

    def __call__(self, points: Tensor) -> Tensor:
        return F.normalize((points - self.centre) @ self.axes, dim=1)


def half_whitened(points: Tensor, count: int) -> Tensor:
    return HalfWhitening.of(points, count)(points)
