"""A second device that computes on the CPU but keeps CUDA's rules: no mixing with CPU tensors, and no NumPy.

Registering a backend cannot be undone, so tests use it in a process of their own.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("pretend")
DEVICE, CPU, aten = torch.device("pretend:0"), torch.device("cpu"), torch.ops.aten
TAKE_CPU_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        remote = cls._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        remote.held = held
        return remote

    def tolist(self):
        return self.held.tolist()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def __repr__(self):
        return f"Remote({self.held})"

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _tensors(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _held(value):
    if isinstance(value, list):
        return [_held(item) for item in value]
    return value.held if isinstance(value, Remote) else value


def _remote(value):
    if isinstance(value, list | tuple):
        return [_remote(item) for item in value]
    return Remote(value) if isinstance(value, torch.Tensor) else value


def _run(func, args, kwargs):
    remote = any(isinstance(tensor, Remote) for tensor in _tensors([*args, *kwargs.values()]))
    if remote and func is not aten.copy_.default:
        operands = [args[0], *args[2:]] if func.overloadpacket in TAKE_CPU_INDICES else [*args, *kwargs.values()]
        assert all(isinstance(t, Remote) or not t.ndim for t in _tensors(operands)), f"{func} mixes two devices"
    if kwargs.get("device") is not None:
        remote, kwargs = kwargs["device"].type == DEVICE.type, kwargs | {"device": CPU}
    assert not (remote and kwargs.get("generator")), f"{func} was given a generator of the CPU"
    held = [_held(value) for value in args]
    result = func(*held, **{name: _held(value) for name, value in kwargs.items()})
    if held and result is held[0]:
        # An operation such as transpose_ changes the wrapper's shape too.
        reshaped = remote and torch.Tag.inplace_view in func.tags
        return return_and_correct_aliasing(func, args, kwargs, args[0]) if reshaped else args[0]
    return _remote(result) if remote else result


class Placement(TorchDispatchMode):
    """Catches the calls that make a tensor on the device from none, or from one on the CPU."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


# torch.tensor, and indexing by a list, reach the backend without passing through the mode.
@torch.library.impl("aten::empty_strided", "privateuseone")
def _empty_strided(size, stride, dtype=None, **_):
    return Remote(torch.empty_strided(size, stride, dtype=dtype))


@torch.library.impl("aten::_copy_from", "privateuseone")
def _copy_from(source, target, non_blocking=False):
    target.held.copy_(source)
    return target
