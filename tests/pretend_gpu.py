"""A second device that computes on the CPU but keeps CUDA's rules: no mixing with CPU tensors, and no NumPy.

Registering a backend cannot be undone, so tests use it in a process of their own.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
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


def _check_not_mixed(func, args, kwargs):
    operands = (args[0], args[2:]) if func.overloadpacket in TAKE_CPU_INDICES else (args, kwargs)
    local = [t for t in tree_leaves(operands) if isinstance(t, torch.Tensor) and not isinstance(t, Remote) and t.ndim]
    if local and func is not aten.copy_.default:
        raise AssertionError(f"{func} was given tensors on two devices")


def _run(func, args, kwargs):
    remote = any(isinstance(value, Remote) for value in tree_leaves((args, kwargs)))
    if remote:
        _check_not_mixed(func, args, kwargs)
    if kwargs.get("device") is not None:
        remote = kwargs["device"].type == DEVICE.type
        kwargs = kwargs | {"device": CPU}
    if remote and kwargs.get("generator") is not None:
        raise AssertionError(f"{func} was given a generator of the CPU")
    held_args, held_kwargs = tree_map(lambda v: v.held if isinstance(v, Remote) else v, (args, kwargs))
    result = func(*held_args, **held_kwargs)
    if remote and torch.Tag.inplace_view in func.tags:  # such as transpose_, which changes the wrapper's shape too
        return return_and_correct_aliasing(func, args, kwargs, args[0])
    if func._schema.is_mutable and held_args and result is held_args[0]:
        return args[0]
    return tree_map(lambda v: Remote(v) if remote and isinstance(v, torch.Tensor) else v, result)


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
