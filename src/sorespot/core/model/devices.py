"""Which device a model runs on. One that the default GPU cannot run goes to the CPU, and the reason is told."""

import copy
import gc
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sorespot.core import notices
from sorespot.core.errors import InputError, first_line
from sorespot.core.model.exactness import exact_on

T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)
CPU = "cpu"

_LACK_OF_MEMORY = re.compile(
    r"""
    can't\ allocate\ memory | not\ enough\ memory | bad[_\ ]alloc  # a CPU; the second is Windows' wording
    | out\ of\ memory                                              # CUDA itself
    | CU\w+_ALLOC(ATION)?_FAILED                                   # cuBLAS, cuDNN, cuFFT and cuSOLVER
    | CUBLAS_STATUS_NOT_INITIALIZED | CUFFT_INTERNAL_ERROR         # no room for a handle, or for a plan
    | unable\ to\ find\ (an\ engine|a\ valid\ cuDNN\ algorithm)    # no room for any convolution's workspace
    | failed\ to\ allocate\ memory | smaller\ than\ requested\ bytes  # ONNX Runtime
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LONGEST_REASON = 200  # characters


def is_out_of_memory(error: BaseException) -> bool:
    """Only torch's own allocator has a type for it. The libraries say so in their messages."""
    if isinstance(error, InputError):
        return False
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(_LACK_OF_MEMORY.search(str(error)))


def release_memory() -> None:
    """Hand back what torch holds on to, since cuBLAS, cuFFT and ONNX Runtime allocate for themselves."""
    if torch.cuda.is_initialized():
        gc.collect()
        with suppress(RuntimeError):  # after a failed kernel, every call to CUDA fails
            torch.cuda.empty_cache()


def reason_for(error: BaseException) -> str:
    """The first cause of an error, in one line."""
    while error.__cause__:
        error = error.__cause__
    line = first_line(error)
    if "TorchScript interpreter" in line:  # a traceback comes before the cause
        line = str(error).strip().splitlines()[-1]
    return line.partition(". ")[0][:_LONGEST_REASON].rstrip(".!")


def is_default(asked: object) -> bool:
    return asked in (None, "auto")


def _default_device() -> str:
    return "cuda" if torch.cuda.is_available() else CPU


def _in_working_order(name: str) -> str:
    """The device's full name, after real work on it: a wheel may see a card that it has no kernels for."""
    with exact_on(name):  # cuBLAS reads its settings once, at its first call
        ones = torch.ones(2, 2, device=name)
        (ones @ ones).sum().item()
    return str(ones.device)


def chosen_device(asked: object = None) -> str:
    """The device that was asked for, or by default a GPU that works."""
    name = _default_device() if is_default(asked) else str(asked)
    if name.lower().startswith("mps"):
        raise InputError('the device "mps" is not supported, since it has no float64. Use --device cpu.')
    try:
        return _in_working_order(name)
    except Exception as error:  # CUDA's start-up has error types of its own
        reason = reason_for(error)
        if not is_default(asked):
            raise InputError(f'the device "{name}" is not available here ({reason}). Use --device cpu.') from error
    notices.skip("the GPU", f"torch cannot compute on it, so the CPU is used: {reason}")
    return CPU


class Placement:
    """Where one model runs. Once it has gone to the CPU, it stays there."""

    def __init__(self, name: str, asked: object) -> None:
        self.device = chosen_device(asked)
        self._name = name
        self._may_move = is_default(asked)

    def tried(self, build: Callable[[str], T], probe: Callable[[T], object] = lambda _: None) -> T:
        """`build(device)`, on the GPU if it works there. `probe` runs a model that `build` itself does not run.

        A model that fails on the CPU too gets the CPU's error, since the device is not the cause.
        """
        if self.device == CPU:
            return build(CPU)
        try:
            return _probed(build(self.device), probe)
        except Exception as error:  # a model may fail in any way
            reason = reason_for(error)
        release_memory()
        built = build(CPU)
        if not self._may_move:
            probe(built)
            raise InputError(f'{self._name}: cannot run on "{self.device}" ({reason}). Use --device cpu.')
        notices.skip(f"the GPU for {self._name}", f"it fails there, so it ran on the CPU: {reason}")
        self.device = CPU
        return built


def _probed(built: T, probe: Callable[[T], object]) -> T:
    probe(built)
    return built


class _CopyingResults(TorchFunctionMode):
    """Lets `deepcopy` copy a computed tensor, such as the weight that `weight_norm` or pruning leaves on a layer."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copied(module: M, device: torch.device | str | None = None) -> M:
    """A copy that shares no weights with the module, on `device` if one is given."""
    if device is not None:
        refuse_int8(module, device)
    with _CopyingResults():
        twin = copy.deepcopy(module)
    return twin if device is None else twin.to(device)


def on_device(module: M, device: torch.device) -> M:
    """The module itself if it is there already, and otherwise a copy."""
    places = {tensor.device for tensor in chain(module.parameters(), module.buffers())} or {torch.device(CPU)}
    return module if places == {device} else copied(module, device)


def refuse_int8(module: nn.Module, device: torch.device | str) -> None:
    """Packed weights stay behind when a module is moved, and a GPU's kernels may crash the process on them."""
    if torch.device(device).type != CPU and any(map(_has_packed_weights, module.modules())):
        raise RuntimeError("torch runs quantised layers only on a CPU")


def _has_packed_weights(part: nn.Module) -> bool:
    if isinstance(part, torch.jit.ScriptModule):
        return "quantized::" in str(getattr(part, "graph", ""))
    return any(isinstance(value, torch.ScriptObject) for value in vars(part).values())
