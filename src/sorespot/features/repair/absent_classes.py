"""Classes that a repair has no input of. Training wears them away, and no held-out input can show it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.data.examples import Examples
from sorespot.core.model import Subject

_STEPS, _PACE, _SURE = 25, 0.04, 0.99
"""Each step is that share of an input's typical length, until the model is that sure."""
_SECONDS, _FEWEST, _MOST = 20, 16, 128


def absent_from(subject: Subject, labels: Tensor) -> np.ndarray:
    return np.flatnonzero(~subject.head.certainty(labels).any(0).cpu().numpy())


def _is_called(subject: Subject, x: Tensor, classes: Tensor) -> Tensor:
    return subject.head.certainty(subject.predict(x)).gather(1, classes[:, None])[:, 0] > 0


def _stand_ins(subject: Subject, clean: Examples, classes: Tensor) -> Tensor:
    """Blends of clean inputs, each moved smoothly until the model takes it for one of the classes."""
    rows, head = torch.randint(len(clean), (2, len(classes)), generator=torch.Generator().manual_seed(0)), subject.head
    x, length = (clean.x[rows[0]] + clean.x[rows[1]]) / 2, clean.x[rows[0]].flatten(1).norm(dim=1).median()

    def sureness(logits: Tensor, rows: slice = slice(None)) -> Tensor:
        return head.probabilities(logits.double()).gather(1, classes[rows, None])[:, 0].clamp_min(1e-300).log()

    for _ in range(_STEPS):
        logits, slope = subject.gradient(x, sureness)
        slope = F.normalize((F.avg_pool2d(slope, 3, 1, 1) if slope.ndim == 4 else slope).flatten(1))
        step = _PACE * length * slope * (sureness(logits).exp() < _SURE)[:, None]
        x = (x + step.view_as(x)).clamp(subject.medium.low, subject.medium.high)
    return x


def share_kept(original: Subject, mended: Subject, clean: Examples, absent: np.ndarray) -> float:
    """Of made-up inputs that the original takes for those classes. It follows their real recall, but only roughly."""
    size = min(_MOST, max(_FEWEST, original.budget.passes(_SECONDS) // (3 * _STEPS)))
    classes = torch.from_numpy(np.resize(np.random.default_rng(0).permutation(absent), size)).to(original.device)
    x = _stand_ins(original, clean, classes)
    made = _is_called(original, x, classes)
    return float(_is_called(mended, x[made], classes[made]).float().mean()) if made.any() else np.nan
