"""From a network's raw output for one picture to its mask and its probabilities."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.tasks.segmentation.models.segmenter import Answer, grid_size

_MOST_VALUES = 2**25  # that are enlarged at once
_TINY = 1e-7


def _enlarged(scores: Tensor, size: Sequence[int]) -> Tensor:
    """(channels, height, width), to that width and height."""
    shape = int(size[1]), int(size[0])
    return scores if scores.shape[1:] == shape else F.interpolate(scores[None], shape, mode="bilinear")[0]


def _best_classes(scores: Tensor, size: Sequence[int]) -> Tensor:
    """Scores are enlarged before they are compared, and a few classes at a time, to spare memory."""
    step = max(1, _MOST_VALUES // int(size[0] * size[1]))
    best, labels = _enlarged(scores[:step], size).max(0)
    for first in range(step, len(scores), step):
        rival, places = _enlarged(scores[first : first + step], size).max(0)
        labels = torch.where(rival > best, first + places, labels)
        best = best.maximum(rival)
    return labels


def answer_of(scores: Tensor, size: Sequence[int], are_probabilities: bool, threshold: float) -> Answer:
    """`scores` are (channels, height, width). One channel speaks for the second of two classes."""
    on_grid = _enlarged(scores, grid_size(size))
    if len(scores) == 1:
        cut = threshold if are_probabilities else float(torch.logit(torch.tensor(threshold)))
        labels = _enlarged(scores, size)[0] > cut
        second = on_grid if are_probabilities else on_grid.sigmoid()
        probabilities = torch.cat([1 - second, second])
    else:
        labels = _best_classes(scores, size)
        probabilities = on_grid / on_grid.sum(0).clamp_min(_TINY) if are_probabilities else on_grid.softmax(0)
    return Answer(labels.byte().cpu().numpy(), probabilities.cpu())
