"""Finding the class scores, or the embedding, in whatever a module returns."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.errors import InputError

# Embeddings come in widths such as 192, 512 and 768; numbers of classes seldom do.
_EMBEDDING_STEP = 32
_NARROWEST_EMBEDDING = 64
_EMBEDDING_NAMES = (r"(^|[^a-z])(embed|embs?($|[^a-z])|[xd]_?vector)", r"pool(er|ed)", r"feat")
"""The surest first."""


def is_embedding_width(width: int) -> bool:
    return width >= _NARROWEST_EMBEDDING and width % _EMBEDDING_STEP == 0


def is_embedding_name(name: str) -> bool:
    return bool(re.search(_EMBEDDING_NAMES[0], name.lower()))


def likeliest_embedding(widths: Mapping[str, int], name: str, warn: bool) -> str:
    """Among outputs, by their names and widths. Of equals, the last: WeSpeaker's models put theirs there."""
    names = list(widths)
    for pattern in _EMBEDDING_NAMES:
        names = [key for key in names if re.search(pattern, key.lower())] or names
    names = [key for key in names if not re.search("logit|prob|score", key.lower())] or names
    is_named = len(names) == 1
    names = [key for key in names if is_embedding_width(widths[key])] or names
    if warn and not is_named:
        notices.warn(
            f"{name}: returns several outputs, of widths {', '.join(map(str, widths.values()))}, and number "
            f"{list(widths).index(names[-1]) + 1} is taken for the embedding. "
            'To choose, have the model return that output alone or under "embeddings".'
        )
    return names[-1]


def embeddings(output: Any, count: int, name: str, warn: bool = False) -> Tensor:
    """(count, width). With `warn`, a guess among outputs is announced."""
    parts: Mapping[Any, Any] = {"": output}
    if isinstance(output, Mapping):
        parts = output
    elif isinstance(output, tuple | list):
        parts = dict(zip(getattr(output, "_fields", range(len(output))), output))
    elif not isinstance(output, Tensor):
        parts = getattr(output, "__dict__", {})
    tensors = {str(key): part for key, part in parts.items() if isinstance(part, Tensor) and part.ndim}
    rows = {key: part for key, part in tensors.items() if _has_a_row_each(part, count)}
    if rows:
        widths = {key: part.numel() // count for key, part in rows.items()}
        return rows[likeliest_embedding(widths, name, warn)].reshape(count, -1).float()
    if isinstance(states := parts.get("last_hidden_state"), Tensor):  # a factory's Hugging Face model, without a pooler
        return (states[:, 0] if states.ndim == 3 else states.mean((2, 3))).float()
    raise InputError(
        f"{name}: the model returns {_described(output)} for {count} inputs. It must return embeddings of shape "
        "(batch, width): pool any frames or tokens inside it."
    )


def _has_a_row_each(output: Tensor, count: int) -> bool:
    is_flat = output.numel() and sum(side > 1 for side in output.shape[1:]) <= 1
    return bool(is_flat and output.is_floating_point() and (count == 1 or output.shape[:1] == (count,)))


def _described(output: Any) -> object:
    return f"{output.dtype} of shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output)


def class_scores(output: Any, count: int, classes: int, name: str, warn: bool = False) -> Tensor:
    """(count, classes). `classes` is 0 where the card names none. With `warn`, a guess among outputs is announced."""
    if isinstance(output, Tensor):
        if _has_a_row_each(output, count):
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
    raise InputError(
        f"{name}: the model returns {_described(output)} for {count} inputs. "
        "It must return class scores of shape (batch, classes). For a segmenter or a detector, give --task."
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


def are_probabilities(scores: Tensor) -> bool:
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-3).all())


def have_unit_length(outputs: Tensor) -> bool:
    return bool(((outputs.norm(dim=1) - 1).abs() < 1e-3).all())
