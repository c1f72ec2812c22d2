"""Models that are built by the user's own code: FILE.py:FACTORY and MODULE:FACTORY."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from sorespot.core import notices, store
from sorespot.core.errors import InputError, first_few, first_line, suggestion
from sorespot.core.model.exported import Loaded
from sorespot.core.model.random_weights import WatchingDraws, still_random
from sorespot.core.model.user_modules import PRIVATE_PREFIX, Neighbours
from sorespot.core.model.weights import class_counts


def build(spec: str, folder: Path, arguments: Mapping[str, Any], weights: Path | None = None) -> Loaded:
    """The caller is to load the `weights`. They may show how many classes to ask the factory for."""
    place, _, name = spec.rpartition(":")
    file = folder / place if place.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"{file}: no such file. A path in a card is relative to the card.")
    neighbours = Neighbours.of(file.resolve().parent if file else folder.resolve())
    with _running(spec), neighbours.in_force(), WatchingDraws():
        code = _import_file(file.resolve()) if file else importlib.import_module(place)
        if not hasattr(code, name.partition(".")[0]):
            public = [key for key, value in vars(code).items() if callable(value) and key[0] != "_"]
            raise InputError(f'{file or place}: defines no "{name}". {suggestion(name, public)}')
        factory: Any = reduce(getattr, name.split("."), code)
        module = factory if isinstance(factory, nn.Module) else factory(**arguments)
    if not isinstance(module, nn.Module):
        raise InputError(f"{spec}: returns a {type(module).__name__}. It must return a torch.nn.Module.")
    if weights and (found := _for_saved_classes(factory, module, weights)).keys() - arguments.keys():
        return replace(build(spec, folder, {**arguments, **found}), keys={"arguments": found})
    return Loaded(module, imports=neighbours.in_force, code=code)


def warn_if_untrained(module: nn.Module, name: str) -> None:
    """For a module from `build` that is given no weights. Its factory may have loaded its own."""
    if names := still_random(module):
        notices.warn(f"{name}: no weights are given, and its factory leaves {first_few(names, 2)} random.")


def _for_saved_classes(factory: Any, module: nn.Module, weights: Path) -> dict[str, int]:
    """The one parameter whose default is the module's number of classes, with the file's number."""
    if factory is module or not (counts := class_counts(module, weights)):
        return {}
    parameters = inspect.signature(factory).parameters.values()
    names = [one.name for one in parameters if type(one.default) is int and one.default == counts[1]]
    return dict.fromkeys(names, counts[0]) if len(names) == 1 else {}


@contextmanager
def _running(spec: str) -> Iterator[None]:
    """The user's code prints to standard error, and fails with a plain message."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{spec}: building the model failed with {type(error).__name__}: {first_line(error)}. "
            "The file must import cleanly; give the factory's arguments with --arguments, or under [arguments]."
        ) from error


def _import_file(file: Path) -> ModuleType:
    name = f"{PRIVATE_PREFIX}{store.fingerprint(file, file.read_bytes())[:12]}"
    if name not in sys.modules:
        # As a package, so that its relative imports work.
        spec = importlib.util.spec_from_file_location(name, file, submodule_search_locations=[str(file.parent)])
        assert spec
        sys.modules[name] = code = importlib.util.module_from_spec(spec)
        try:
            exec(compile(file.read_bytes(), file, "exec"), vars(code))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
