"""Small classifiers in closed form, fitted on a model's neurons."""

import torch
import torch.nn.functional as F
from torch import Tensor


def centre_and_spread(features: Tensor) -> tuple[Tensor, Tensor]:
    """For standardising. The spread has a floor, so that rarely active neurons stay small."""
    spread, centre = torch.std_mean(features.float(), 0, correction=0)
    return centre, spread + 0.3 * spread.median() + 1e-3 * spread.mean() + 1e-9


def standardised(features: Tensor, like: Tensor) -> Tensor:
    centre, spread = centre_and_spread(like)
    return (features - centre) / spread


def kernel_ridge(points: Tensor, targets: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's centred targets as predicted from all the other points; and the predictions for `others`."""
    distances = torch.cdist(points.double(), points.double()).square()
    reach = distances.mean().clamp_min(1e-12)
    inverse = torch.linalg.inv((-distances / reach).exp() + 0.03 * torch.eye(len(points), device=points.device))
    weights = inverse @ (targets := targets.double() - 1 / targets.shape[1])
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
    ridge = (0.1 * covariance.diagonal().mean() + 1e-6) * torch.eye(len(gap), device=gap.device)
    direction = torch.linalg.solve(covariance + ridge, gap)
    return (judged - negative.mean(0)) @ direction / (gap @ direction).clamp_min(1e-12)


class Ridge:
    """Linear regressions of any targets on one set of features, which are factorised once."""

    def __init__(self, features: Tensor) -> None:
        self._centre, self._spread = centre_and_spread(features)
        points = self._points(features)
        penalty = (0.02 * len(points) + 0.3 * points.shape[1]) * torch.eye(points.shape[1], device=points.device)
        self._root = torch.linalg.cholesky((points.T @ points + penalty).double()).float()
        self._white = torch.linalg.solve_triangular(self._root, points.T, upper=False).T
        self._leverage = self._white.square().sum(1, keepdim=True)

    def _points(self, features: Tensor) -> Tensor:
        return F.pad((features - self._centre) / self._spread, (0, 1), value=3)

    def left_out(self, targets: Tensor) -> Tensor:
        """Each row's targets, as the fit to all the other rows predicts them."""
        return (self._white @ (self._white.T @ targets) - self._leverage * targets) / (1 - self._leverage)

    def affine(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The fit to all rows, as weights and a bias for the plain features."""
        fitted = torch.linalg.solve_triangular(self._root.T, self._white.T @ targets, upper=True)
        weights = fitted[:-1] / self._spread[:, None]
        return weights, 3 * fitted[-1] - self._centre @ weights
