"""Small classifiers in closed form, fitted on a model's neurons."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.selection.features import centre_and_spread


def standardised(features: Tensor, like: Tensor) -> Tensor:
    centre, spread = centre_and_spread(like)
    return (features - centre) / spread


def left_out_classes(features: Tensor, y: Tensor, classes: int) -> Tensor:
    """Each row's class by kernel ridge regression on all the other rows."""
    points = standardised(features, features).double()
    distances = torch.cdist(points, points).square()
    kernel = (-distances / distances.mean().clamp_min(1e-12)).exp()
    inverse = torch.linalg.inv(kernel + 0.03 * torch.eye(len(y), device=y.device))
    targets = F.one_hot(y, classes).double() - 1 / classes
    return (targets - inverse @ targets / inverse.diagonal()[:, None]).argmax(1)


def separating_scores(positive: Tensor, negative: Tensor, judged: Tensor) -> Tensor:
    """Fisher's discriminant: near 1 for rows like `positive`, and near 0 for rows like `negative`."""
    gap = positive.mean(0) - negative.mean(0)
    scatter = torch.cat([positive - positive.mean(0), negative - negative.mean(0)])
    covariance = scatter.T @ scatter / len(scatter)
    ridge = (0.1 * covariance.diagonal().mean() + 1e-6) * torch.eye(len(gap), device=gap.device)
    direction = torch.linalg.solve(covariance + ridge, gap)
    return (judged - negative.mean(0)) @ direction / (gap @ direction).clamp_min(1e-12)
