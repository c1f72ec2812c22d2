"""Running a model without its activation checkpoints, whose second pass would be neither watched nor edited."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode


class _KeepingActivations(TorchFunctionMode):
    """The innermost hooks win, so a checkpoint's own are never given a tensor to drop."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda kept: kept):
            return func(*args, **kwargs or {})


@contextmanager
def without_checkpoints() -> Iterator[None]:
    plain_call = SimpleNamespace(apply=lambda function, _keep_random_state, *args: function(*args))
    with patch("torch.utils.checkpoint.CheckpointFunction", plain_call), _KeepingActivations():
        yield
