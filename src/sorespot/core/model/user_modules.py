"""The modules that a model's code imports from its own folder, kept apart from those of other models."""

import importlib
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

PRIVATE_PREFIX = "_sorespot_model_"
_NEVER_HIDDEN = {*sys.stdlib_module_names, "__main__", "numpy", "sorespot", "torch"}


class Neighbours:
    """One folder's imports. They are in force while its model is built or run, since `forward` may import too."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paths = [str(folder)]
        self._modules: dict[str, ModuleType] = {}
        self._sources: dict[Path, bytes] = {}
        self._names: set[str] = set()
        self._public: set[str] = set()
        """Those that stay in `sys.modules`, where pickle looks: the caller's own import would give the same."""

    @contextmanager
    def in_force(self) -> Iterator[None]:
        rivals = {name for name in self._names if name in sys.modules and self._is_rival(name)}
        hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if _top(name) in rivals} if rivals else {}
        sys.modules.update(self._modules)
        path = sys.path[:]
        dont_write = sys.dont_write_bytecode
        known = list(sys.modules)
        sys.path[:0] = self._paths
        sys.dont_write_bytecode = True  # a .pyc would hide an edit made within the second
        try:
            yield
        finally:
            self._paths += [entry for entry in sys.path if entry not in path and entry not in self._paths]
            if len(sys.modules) != len(known):
                self._adopt(sys.modules.keys() - known, path)
            sys.path[:] = path
            sys.dont_write_bytecode = dont_write
            for name in self._modules:
                if _top(name) in rivals or name not in self._public:
                    sys.modules.pop(name, None)
            sys.modules.update(hidden)

    def _is_rival(self, name: str) -> bool:
        module = sys.modules[name]
        return module is not self._modules.get(name) and self._folder not in _roots(module)

    def _adopt(self, imported: Iterable[str], callers_path: list[str]) -> None:
        ours, callers = ({Path(entry).resolve() for entry in path} for path in (self._paths, callers_path))
        for name in imported:
            module = sys.modules[name]
            roots = _roots(sys.modules.get(_top(name)))
            if name.startswith(PRIVATE_PREFIX) or roots & ours:
                self._modules[name] = module
                self._names.add(_top(name))
                if name.startswith(PRIVATE_PREFIX) or roots & callers:
                    self._public.add(name)
                if (file := Path(_attribute(module, "__file__") or "")).is_file():
                    self._sources[file] = file.read_bytes()

    def _is_edited(self) -> bool:
        return any(not file.is_file() or file.read_bytes() != source for file, source in self._sources.items())

    @classmethod
    def of(cls, folder: Path) -> "Neighbours":
        """The folder's code is run once, and again after an edit."""
        if (known := _of_folder.get(folder)) and known._is_edited():
            for name in known._public:
                if sys.modules.get(name) is known._modules[name]:
                    del sys.modules[name]
            del _of_folder[folder]
        importlib.invalidate_caches()
        found = _of_folder.setdefault(folder, cls(folder))
        found._names |= {module.name for module in pkgutil.iter_modules([str(folder)])} - _NEVER_HIDDEN
        return found


_of_folder: dict[Path, Neighbours] = {}


def _top(name: str) -> str:
    return name.partition(".")[0]


def _attribute(module: object, name: str) -> Any:
    """Without waking a module that loads its attributes lazily."""
    return getattr(module, "__dict__", {}).get(name)


def _roots(module: object) -> set[Path]:
    """The entries of `sys.path` that a top-level module or package was found in."""
    places = _attribute(module, "__path__") or [_attribute(module, "__file__")]
    return {Path(place).parent.resolve() for place in places if place}
