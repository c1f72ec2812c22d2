"""The usual 2×2 max-pooling as two maxima: the same values as torch's, in under half its time on a CPU."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

_ARGUMENTS = ("input", "kernel_size", "stride", "padding", "dilation", "ceil_mode")
_USUAL = {"kernel_size": (2, (2, 2)), "stride": (None, 2, (2, 2)), "padding": (0,), "dilation": (1,)}


def is_plain_halving(args: Any, kwargs: Mapping[str, Any]) -> bool:
    """Whether `halved` can stand in for this call of max_pool2d. Its gradient would differ at ties."""
    given = dict(zip(_ARGUMENTS, args)) | dict(kwargs)
    x = given.pop("input")
    if not all(value in _USUAL.get(name, (False,)) for name, value in given.items()):
        return False
    return bool(x.ndim == 4 and x.is_cpu and not x.requires_grad and x.shape[2] % 2 == x.shape[3] % 2 == 0)


def halved(input: Tensor, *_: Any, **__: Any) -> Tensor:
    rows = input[:, :, ::2].maximum(input[:, :, 1::2])
    return rows[..., ::2].maximum(rows[..., 1::2])
