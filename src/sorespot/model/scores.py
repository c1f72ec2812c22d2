"""Finding the class scores in whatever a module returns."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from sorespot.errors import InputError


def class_scores(output: Any, count: int, classes: int, name: str) -> Tensor:
    """(count, classes). `classes` is 0 where the card names none."""
    if isinstance(output, Tensor):
        one_row_each = output.numel() and sum(side > 1 for side in output.shape[1:]) <= 1
        if one_row_each and output.is_floating_point() and (count == 1 or output.shape[:1] == (count,)):
            return output.reshape(count, -1).float()
    elif hasattr(output, "logits"):
        return class_scores(output.logits, count, classes, name)
    elif isinstance(output, Mapping | tuple | list):
        if isinstance(output, Mapping):
            named = [output[key] for key in ("logits", "logit", "scores", "out", "output") if key in output]
            output = named or list(output.values())
        parts = [part for part in output if isinstance(part, Tensor) and part.ndim]
        # Features may come before the logits, so the number of classes decides, else the narrowest.
        flat = [part for part in parts if part.ndim == 2 and part.is_floating_point()]
        flat.sort(key=lambda part: (part.shape[1] != classes, part.shape[1] == 1, part.shape[1]))
        if flat or parts:
            return class_scores((flat or parts)[0], count, classes, name)
    found = f"{output.dtype} of shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output)
    raise InputError(
        f"{name}: the model returns {found} for {count} inputs. It must return class scores of shape (batch, classes)."
    )
