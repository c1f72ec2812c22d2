"""Small classifiers in closed form, fitted on a model's neurons."""

import torch
from torch import Tensor


def centre_and_spread(features: Tensor) -> tuple[Tensor, Tensor]:
    """For standardising. The spread has a floor, so that rarely active neurons stay small."""
    spread, centre = torch.std_mean(features.float(), 0, correction=0)
    return centre, spread + 0.3 * spread.median() + 1e-3 * spread.mean() + 1e-9


def standardised(features: Tensor, like: Tensor) -> Tensor:
    centre, spread = centre_and_spread(like)
    return (features - centre) / spread


def leave_one_out(features: Tensor, targets: Tensor) -> Tensor:
    """Each row's targets as predicted by kernel ridge regression on all the other rows."""
    points = standardised(features, features).double()
    distances = torch.cdist(points, points).square()
    kernel = (-distances / distances.mean().clamp_min(1e-12)).exp()
    inverse = torch.linalg.inv(kernel + 0.03 * torch.eye(len(points), device=points.device))
    targets = targets.double() - 1 / targets.shape[1]
    return targets - inverse @ targets / inverse.diagonal()[:, None]


def separating_scores(positive: Tensor, negative: Tensor, judged: Tensor) -> Tensor:
    """Fisher's discriminant: near 1 for rows like `positive`, and near 0 for rows like `negative`."""
    gap = positive.mean(0) - negative.mean(0)
    scatter = torch.cat([positive - positive.mean(0), negative - negative.mean(0)])
    covariance = scatter.T @ scatter / len(scatter)
    ridge = (0.1 * covariance.diagonal().mean() + 1e-6) * torch.eye(len(gap), device=gap.device)
    direction = torch.linalg.solve(covariance + ridge, gap)
    return (judged - negative.mean(0)) @ direction / (gap @ direction).clamp_min(1e-12)
