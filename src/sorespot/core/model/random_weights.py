"""Which of a module's weights were drawn at random while it was built, and never replaced."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_DRAWS = ("uniform_", "normal_", "orthogonal_", "rand", "randn")
_CONVERSIONS = ("to", "cuda", "half", "float", "double", "bfloat16", "clone", "__deepcopy__", "mul", "div")
_drawn: WeakSet[torch.UntypedStorage] = WeakSet()
"""It outlives one build, as a file may make its model once, when it is imported."""


def _storage(value: object) -> torch.UntypedStorage | None:
    is_plain = type(value) in (Tensor, nn.Parameter)
    return value.untyped_storage() if isinstance(value, Tensor) and is_plain and value.layout == torch.strided else None


class WatchingDraws(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name == "copy_" or name in _CONVERSIONS:
            source = args[1:2] if name == "copy_" else args[:1]
            self._mark(result, any(_storage(value) in _drawn for value in source))
        elif name.endswith(_DRAWS):
            self._mark(result, True)
        elif name in ("fill_", "zero_", "constant_"):
            self._mark(result, False)
        return result

    @staticmethod
    def _mark(value: object, is_drawn: bool) -> None:
        if (storage := _storage(value)) is not None:
            (_drawn.add if is_drawn else _drawn.discard)(storage)


def still_random(module: nn.Module) -> list[str]:
    """The names of such parameters, in a module built under `WatchingDraws`. A lazy one is yet to be drawn."""
    parameters = module.named_parameters()
    return [name for name, value in parameters if nn.parameter.is_lazy(value) or _storage(value) in _drawn]
