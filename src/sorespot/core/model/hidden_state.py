"""What decides a module's predictions, besides the plain tensors of its state_dict."""

import io
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sorespot.core import store

# A window or a filter bank is computed as the model is built, so its last bits differ between machines.
_LEVELS = 256


def hidden_state(module: nn.Module, run: Callable[[int], object]) -> list[str]:
    """Digests, in a fixed order. `run` passes the probe of that number through the module."""
    state = module.state_dict(keep_vars=True)
    unseen = [value for value in state.values() if not isinstance(value, Tensor) or value.is_complex()]
    digests = [store.fingerprint(*contents(value)) for value in unseen]
    stored = [value for value in state.values() if isinstance(value, Tensor)]
    for script in _scripts(module):
        digests += _script_constants(script, stored)
    if _loose_tensors(module, stored):
        # What a pass replaces or changes is a by-product of that pass, and no part of the model.
        run(0)
        before = {name: (tensor, _coarse(tensor)) for name, tensor in _loose_tensors(module, stored).items()}
        run(1)
        after = _loose_tensors(module, stored)
        digests += [
            content_hash
            for name, (t, content_hash) in before.items()
            if after.get(name) is t and _coarse(t) == content_hash
        ]
    return digests


def contents(value: Any) -> Iterator[object]:
    """The arrays and plain values inside a value, as they are on any machine."""
    if isinstance(value, Tensor):
        plain = (value.dequantize() if value.is_quantized else value).detach().to_dense().cpu()
        yield (torch.view_as_real(plain.resolve_conj()) if plain.is_complex() else plain).float().numpy()
    elif isinstance(value, torch.ScriptObject):
        yield from contents(value.__getstate__())
    elif isinstance(value, Mapping | list | tuple | set | frozenset):
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        for item in value.items() if isinstance(value, Mapping) else items:
            yield from contents(item)
    elif type(value).__repr__ is object.__repr__:  # that would give its address
        yield from contents(getattr(value, "__dict__", None))
    else:
        yield value


def _scripts(module: nn.Module) -> Iterator[torch.jit.ScriptModule]:
    if isinstance(module, torch.jit.ScriptModule):
        yield module
    else:
        for child in module.children():
            yield from _scripts(child)


def _script_constants(script: torch.jit.ScriptModule, stored: list[Tensor]) -> list[str]:
    """Its archive holds every tensor, be it an attribute, a constant of the graph or packed."""
    try:
        torch.jit.save(script, file := io.BytesIO())
    except RuntimeError:  # it calls Python, or was optimised for this machine
        graph: Any = script.inlined_graph
        nodes = graph.findAllNodes("prim::Constant")
        return [store.fingerprint(*contents(node.output().toIValue())) for node in nodes]
    storages = (torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage().cpu()) for tensor in stored)
    seen = {store.fingerprint(storage.numpy().tobytes()) for storage in storages}
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if name.split("/")[1:-1] in (["data"], ["constants"])]
        return [content_hash for name in names if (content_hash := store.fingerprint(archive.read(name))) not in seen]


def _loose_tensors(module: nn.Module, stored: list[Tensor]) -> dict[tuple[str, str], Tensor]:
    """Buffers that are not saved, and tensors that are plain attributes."""
    known = set(map(id, stored))
    return {
        (path, name): value
        for path, part in module.named_modules()
        if not isinstance(part, torch.jit.ScriptModule)
        for name, value in [*part.named_buffers(recurse=False), *vars(part).items()]
        if isinstance(value, Tensor) and id(value) not in known and not value.is_meta
    }


def _coarse(tensor: Tensor) -> str:
    values = torch.as_tensor(next(contents(tensor))).nan_to_num(0, 0, 0)
    if not (tensor.is_floating_point() or tensor.is_complex()) or not values.any():
        return store.fingerprint(values.long().numpy())
    peak = float(values.abs().max())
    return store.fingerprint(f"{peak:.3g}", (values / peak * _LEVELS).round().long().numpy())
