"""Full precision and repeatable kernels on a GPU, so that a test found there fails on a CPU too.

The settings are the process's, so they hold for a whole command, backward passes included, and are then put back.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
import torch.utils.deterministic
from torch.nn.attention import SDPBackend, sdpa_kernel

_CUBLAS = "CUBLAS_WORKSPACE_CONFIG"


@contextmanager
def setting(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _without_tf32(stack: ExitStack) -> None:
    """torch has an old switch and a new one, and refuses to read the old once only the new has been set."""
    cudnn: Any = torch.backends.cudnn
    owners: list[Any] = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn] if hasattr(cudnn, "conv") else []
    for owner in owners:
        stack.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
    with suppress(RuntimeError):
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            stack.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
    with suppress(RuntimeError):
        stack.enter_context(setting(cudnn, "allow_tf32", False))
    for owner in owners:
        owner.fp32_precision = "ieee"


@contextmanager
def exact_on(device: torch.device | str) -> Iterator[None]:
    with ExitStack() as stack:
        if torch.device(device).type == "cuda":
            _without_tf32(stack)
            stack.enter_context(setting(torch.backends.cudnn, "benchmark", False))
            stack.enter_context(setting(torch.backends.cudnn, "deterministic", True))
            if not torch.are_deterministic_algorithms_enabled():
                stack.enter_context(setting(torch.utils.deterministic, "fill_uninitialized_memory", False))
                stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", ".*does not have a deterministic implementation")
                # Some versions ask for the variable below if cuBLAS was called before it was set. It is needed only
                # where streams share a workspace, and torch gives each stream its own.
                warnings.filterwarnings("ignore", ".*not deterministic because it uses CuBLAS")
                stack.callback(torch.use_deterministic_algorithms, False)
                torch.use_deterministic_algorithms(True, warn_only=True)
            if _CUBLAS not in os.environ:
                stack.callback(os.environ.pop, _CUBLAS)
                os.environ[_CUBLAS] = ":4096:8"
        yield


@contextmanager
def for_gradients_on(device: torch.device, is_recurrent: bool) -> Iterator[None]:
    """Around a forward pass that will be differentiated, since that pass chooses the kernels of the backward one."""
    with ExitStack() as stack:
        if device.type == "cuda":
            # The fused kernels of attention sum their gradients in any order.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            if is_recurrent:  # cuDNN has no backward pass for such a layer in eval mode
                stack.enter_context(setting(torch.backends.cudnn, "enabled", False))
        yield
