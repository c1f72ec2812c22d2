"""Where the data has few of a model's classes: how good the model would be if it could answer only those."""

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.classes import Classes
from sorespot.core.errors import first_few

_FEW = 0.5  # of the model's classes
_MOST_LONE = 0.1
"""The share of inputs that are alone in their class estimates how much of the field is of classes not seen yet."""
_WORTH_TELLING = 0.005  # of accuracy


def classes_in_use(y: np.ndarray, classes: int) -> np.ndarray | None:
    """The classes that have a label, if they are few, and the data is large enough to show that there are no more."""
    present, sizes = np.unique(y[y >= 0], return_counts=True)
    are_few = 2 <= len(present) <= _FEW * classes
    are_all = (sizes == 1).sum() <= _MOST_LONE * sizes.sum()
    return present if are_few and are_all else None


def likeliest_among(present: np.ndarray, logits: Tensor) -> Tensor:
    columns = torch.from_numpy(present).to(logits.device)
    return columns[logits[:, columns].argmax(1)]


def keep_note(classes: Classes, present: np.ndarray, accuracy: float, among_them: float) -> str | None:
    if among_them - accuracy < _WORTH_TELLING:
        return None
    names = first_few([classes.names[at] for at in present], 3)
    return (
        f"The data has {len(present):,} of the model's {len(classes.names):,} classes ({names}). If it could answer "
        f"only those, accuracy would be {among_them:.1%}, not {accuracy:.1%}. If no others occur where it runs, "
        "list them under `keep` in the card."
    )
