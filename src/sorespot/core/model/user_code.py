"""A key for the cache that changes with any of the user's code that a model can run.

It has the source files, since a branch may import one later. It also has the code and settings in memory, since a
notebook's have no file, and a running program's may be older than their file.
"""

import sys
import uuid
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import partial
from itertools import chain
from numbers import Number
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sorespot.core import notices, store
from sorespot.core.data.listed import stamps
from sorespot.core.errors import first_line
from sorespot.core.model.exported import Loaded
from sorespot.core.model.hidden_state import contents
from sorespot.core.model.user_files import is_library, sources_of, with_inner_code

_PLAIN = (type(None), str, bytes, Number, np.generic, Enum, PurePath, range, slice, torch.dtype)
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


def user_code_key(loaded: Loaded) -> str:
    """Of the user's code and settings that the module can reach. The tensors of its state_dict are left out."""
    with loaded.imports():
        walk = _Walk(loaded.module)
        try:
            values = walk.values_from(loaded.module, loaded.code)
        except Exception as error:  # an object may refuse to be looked at in any way
            notices.warn(f"the model's settings cannot be read ({first_line(error)}), so no earlier outputs are used.")
            return uuid.uuid4().hex
        sources = sources_of(walk.files, walk.functions)
    return store.fingerprint(*values, *sources, stamps(sorted(walk.libraries)))


def _file_of(module: object) -> str | None:
    return getattr(module, "__dict__", {}).get("__file__")


def _is_users(module: object) -> bool:
    if file := _file_of(module):
        return not is_library(file)
    # A notebook's module and a package without __init__.py have no file, but nor have those built into Python.
    name = getattr(module, "__dict__", {}).get("__name__", "")
    return name.partition(".")[0] not in {*sys.stdlib_module_names, "torch"}


class _Walk:
    """Visits all that a module can reach. Of a library's objects it takes only the public settings."""

    def __init__(self, module: nn.Module) -> None:
        self._seen: dict[int, tuple[int, object]] = {}
        self._weights = set(map(id, module.state_dict(keep_vars=True).values()))
        self.files: set[Path] = set()
        self.functions: list[CodeType] = []
        self.libraries: set[Path] = set()
        """The top file of each, which a new installation replaces."""

    def values_from(self, *roots: object) -> list[object]:
        values: list[object] = []
        waiting = deque(roots)
        while waiting:
            value = waiting.popleft()
            if isinstance(value, _PLAIN):
                values.append(value)
            elif id(value) in self._seen:
                values.append(("again", self._seen[id(value)][0]))
            else:
                self._seen[id(value)] = len(self._seen), value  # kept, so that nothing else takes its id
                parts = list(self._parts(value))
                values.append(("parts", len(parts)))
                waiting.extend(parts)
        return values

    def _parts(self, value: Any) -> Iterator[object]:
        if isinstance(value, Tensor):
            if id(value) not in self._weights and not value.is_meta:
                yield store.fingerprint(*contents(value))
        elif isinstance(value, np.ndarray):
            yield store.fingerprint(value)
        elif isinstance(value, dict):
            yield from chain.from_iterable(value.items())
        elif isinstance(value, list | tuple | deque):
            yield from value
        elif isinstance(value, set | frozenset):
            yield from sorted(value, key=repr)
        elif isinstance(value, CodeType):
            yield from (value.co_code, *value.co_names, *value.co_consts)
        elif isinstance(value, FunctionType):
            yield from self._of_function(value)
        elif isinstance(value, type):
            yield from self._of_class(value)
        elif isinstance(value, ModuleType):
            self._note(value)
        else:
            yield from _wrapped(value)
            yield from self._of_instance(value)

    def _note(self, module: object) -> None:
        if _is_users(module):
            self.files.update(map(Path, filter(None, [_file_of(module)])))
        elif file := _file_of(sys.modules.get(vars(module)["__name__"].partition(".")[0])):
            self.libraries.add(Path(file))

    def _of_function(self, function: FunctionType) -> Iterator[object]:
        code = function.__code__
        yield function.__qualname__
        if is_library(code.co_filename):
            self._note(sys.modules.get(function.__module__))
            # A library's decorator holds the user's function.
            held = chain.from_iterable(map(_wrapped, function.__closure__ or ()))
            yield from (value for value in held if isinstance(value, FunctionType | MethodType))
            return
        self.functions.append(code)
        self.files.add(Path(code.co_filename))
        yield from (code, function.__defaults__, function.__kwdefaults__, *(function.__closure__ or ()))
        yield from _named_in(function)

    def _of_class(self, kind: type) -> Iterator[object]:
        home = sys.modules.get(kind.__module__)
        self._note(home)
        yield kind.__qualname__
        if _is_users(home):
            yield from kind.__bases__
            for name, member in vars(kind).items():
                if callable(member) or not name.startswith("__"):
                    yield from (name, member)

    def _of_instance(self, value: Any) -> Iterator[object]:
        yield type(value)
        is_users = _is_users(sys.modules.get(type(value).__module__))
        is_module = isinstance(value, nn.Module)
        if is_module:
            yield from _of_torch_module(value)
        for name, setting in _attributes(value).items():
            if is_module and name in _OF_EVERY_MODULE:
                continue
            if is_users or (not name.startswith("_") and (is_module or _is_setting(setting))):
                yield from (name, setting)


def _attributes(value: object) -> Mapping[str, Any]:
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    in_slots = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return in_slots | dict(getattr(value, "__dict__", {}))


def _is_setting(value: object) -> bool:
    """False for a library's further objects: from a logger or a trainer, they lead to the whole program."""
    if isinstance(value, dict | list | tuple):
        return all(map(_is_setting, value.values() if isinstance(value, dict) else value))
    is_data = isinstance(value, (*_PLAIN, Tensor, np.ndarray, FunctionType, nn.Module))
    return is_data or _is_users(sys.modules.get(type(value).__module__))


def _of_torch_module(module: nn.Module) -> Iterator[object]:
    yield from (module._modules, module._parameters, module._buffers)
    yield from (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
    if isinstance(module, torch.jit.ScriptModule):
        yield str(getattr(module, "inlined_graph", ""))
    elif isinstance(module, torch.fx.GraphModule):
        yield module.code


def _wrapped(value: object) -> list[object]:
    """What one of Python's own wrappers holds."""
    if isinstance(value, CellType):
        return [] if value == CellType() else [value.cell_contents]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, BuiltinFunctionType | MethodDescriptorType | np.ufunc):
        return [value.__name__]
    return [getattr(value, "__dict__", {}).get("__wrapped__")]


def _named_in(function: FunctionType) -> Iterator[object]:
    """The globals that a function names, and what it names in the user's modules, also in those that it imports."""
    names = sorted({name for code in with_inner_code(function.__code__) for name in code.co_names})
    package = function.__globals__.get("__package__")
    imported = [sys.modules.get(whole) for name in names for whole in (name, f"{package}.{name}")]
    spaces = [function.__globals__, *(vars(module) for module in imported if module and _is_users(module))]
    for space in spaces:
        for name in filter(space.__contains__, names):
            yield from (name, value := space[name])
            if isinstance(value, ModuleType) and _is_users(value) and not any(vars(value) is one for one in spaces):
                spaces.append(vars(value))
