"""Watching a forward pass. Module hooks would miss functional activations; a function mode does not."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sorespot.core.model.layers import Kind
from sorespot.core.model.pooling import halved, is_plain_halving

_OPERATIONS: dict[Kind, str] = {
    "activation": "relu relu6 leaky_relu prelu rrelu elu selu celu gelu silu mish hardswish hardtanh "
    "hardsigmoid softplus tanh sigmoid glu softmax log_softmax",
    "pool": " ".join(
        f"{prefix}{how}_pool{rank}d" for prefix in ("", "adaptive_") for how in ("max", "avg") for rank in "123"
    ),
    "norm": "layer_norm rms_norm",
    "recurrent": "lstm gru rnn_tanh rnn_relu",
    "weights": "linear matmul addmm mm conv1d conv2d conv3d convolution",
}
KINDS = {operation: kind for kind, operations in _OPERATIONS.items() for operation in operations.split()}
SQUASHES = ("softmax", "log_softmax", "sigmoid")

Tap = Callable[[str, Tensor, Tensor], Tensor]
"""(operation, its input, its output) to the output that the model goes on with."""


@cache
def _operation(func: Any) -> tuple[str | None, bool]:
    """The watched operation that `func` performs, if any, and whether it does so in place."""
    name = getattr(func, "__name__", "").partition(".")[0]
    operation = name.strip("_")
    return (operation if operation in KINDS else None), name.endswith("_") and not name.endswith("__")


class Watcher(TorchFunctionMode):
    """Counts the watched operations, and hands those with a tap to it."""

    def __init__(self, taps: Mapping[int, Tap], otherwise: Tap | None = None) -> None:
        super().__init__()
        self._taps = taps
        self._otherwise = otherwise
        self._calls = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operation, in_place = _operation(func)
        if operation is None or (args and getattr(args[0], "is_quantized", False)):
            return func(*args, **kwargs)
        if operation == "max_pool2d" and is_plain_halving(args, kwargs):
            func = halved
        tap = self._taps.get(self._calls, self._otherwise)
        self._calls += 1
        if tap is None:
            return func(*args, **kwargs)
        given = args[operation == "addmm"] if args else kwargs["input"]
        if in_place or kwargs.get("inplace"):
            # Work on a copy, so that what the tap saw is not overwritten, and autograd keeps what it saved.
            copy = given.clone()
            result = func(copy, *args[1:], **kwargs) if args else func(**kwargs | {"input": copy})
            result = tap(operation, given, result)
            return given.copy_(result) if result.shape == given.shape else result
        result = func(*args, **kwargs)
        if not isinstance(result, tuple):
            return tap(operation, given, result)
        first, *others = result
        tapped = tap(operation, given, first)
        if KINDS[operation] == "recurrent" and tapped is not first and tapped.shape == first.shape:
            others[0] = _final_state(tapped, others[0], *args[7:9])
        return (tapped, *others)


def _final_state(steps: Tensor, state: Tensor, bidirectional: bool, batch_first: bool) -> Tensor:
    """A recurrent layer hands out its last step twice, and an edit must reach both."""
    steps = steps.transpose(0, 1) if batch_first else steps
    width = state.shape[-1]
    ends = [steps[-1, :, :width], steps[0, :, width:]] if bidirectional else [steps[-1]]
    return torch.cat([state[: -len(ends)], torch.stack(ends)])
