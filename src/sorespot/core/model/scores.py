"""Finding the class scores in whatever a module returns."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.errors import InputError


def class_scores(output: Any, count: int, classes: int, name: str, warn: bool = False) -> Tensor:
    """(count, classes). `classes` is 0 where the card names none. With `warn`, a guess among outputs is announced."""
    if isinstance(output, Tensor):
        one_row_each = output.numel() and sum(side > 1 for side in output.shape[1:]) <= 1
        if one_row_each and output.is_floating_point() and (count == 1 or output.shape[:1] == (count,)):
            return output.reshape(count, -1).float()
    elif hasattr(output, "logits"):
        return class_scores(output.logits, count, classes, name, warn)
    elif isinstance(output, Mapping | tuple | list):
        if isinstance(output, Mapping):
            named = [output[key] for key in ("logits", "logit", "scores", "out", "output") if key in output]
            output = named or list(output.values())
        parts = [part for part in output if isinstance(part, Tensor) and part.ndim]
        # Features may come before the logits, so the number of classes decides, else the narrowest.
        flat = [part for part in parts if part.ndim == 2 and part.is_floating_point()]
        flat.sort(key=lambda part: (max(2, part.shape[1]) != classes, part.shape[1] == 1, part.shape[1]))
        if flat or parts:
            scores = class_scores(chosen := (flat or parts)[0], count, classes, name)
            if warn:
                _warn_of_rivals(chosen, parts, classes, name)
            return scores
    found = f"{output.dtype} of shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output)
    raise InputError(
        f"{name}: the model returns {found} for {count} inputs. It must return class scores of shape (batch, classes)."
    )


def _warn_of_rivals(chosen: Tensor, parts: list[Tensor], classes: int, name: str) -> None:
    def is_rival(part: Tensor) -> bool:
        if not part.is_floating_point() or part.shape[:1] != chosen.shape[:1] or part.squeeze().ndim > 2:
            return False
        if part.shape == chosen.shape:  # logits often come with their own probabilities
            forms = (lambda z: z, lambda z: z.softmax(-1), lambda z: z.log_softmax(-1), torch.sigmoid)
            return not any(torch.allclose(form(a), b) for form in forms for a, b in ((part, chosen), (chosen, part)))
        return not classes

    if any(is_rival(part) for part in parts if part is not chosen):
        widths = ", ".join(str(part[0].numel()) for part in parts)
        place = next(number for number, part in enumerate(parts, 1) if part is chosen)
        notices.warn(
            f"{name}: returns several outputs, of widths {widths}, and number {place} is taken for the class scores. "
            'To choose, name the classes in the card, or have the model return that output alone or under "logits".'
        )
