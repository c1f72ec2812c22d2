"""The user's code behind a factory, laid out so that it runs from one folder anywhere."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

from torch import nn

from sorespot.core.model.encoder import Encoder
from sorespot.core.model.user_files import is_library, named_imports, with_inner_code
from sorespot.core.model.user_modules import PRIVATE_PREFIX

_ENTRY = "model_factory.py"
_AS_A_SCRIPT = ("__name__ == '__main__'", "'__main__' == __name__")


@dataclass(frozen=True)
class CodeCopy:
    spec: str
    """FILE.py:FACTORY, from the copy's folder."""
    files: dict[str, bytes]

    def texts(self) -> Iterator[str]:
        """The strings in the code, some of which may be paths."""
        for name, source in self.files.items():
            for code in with_inner_code(_compiled(source, name)):
                yield from (constant for constant in code.co_consts if isinstance(constant, str))


def code_copy(spec: str, encoder: Encoder) -> CodeCopy | None:
    """For FILE.py:FACTORY or MODULE:FACTORY. None where the factory is not in a source file of the user's."""
    place, _, factory = spec.rpartition(":")
    with encoder.imports():
        is_file = place.endswith(".py")
        entry = Path(place).resolve() if is_file else _source_of(place)
        if entry is None or not entry.is_file():
            return None
        # The classes in use also show what was imported by a computed name.
        starts = [entry, *_sources_along([*_homes_of(encoder.module), *([] if is_file else [place])])]
        sources = _reached_from(starts)
        files = {name: sources[file] for file in sources for name in _names_of(file, entry if is_file else None)}
    if is_file:
        return CodeCopy(f"{entry.name}:{factory}", files)
    if f"{place}.py" in files:
        return CodeCopy(f"{place}.py:{factory}", files)
    # A file inside a package cannot be run by its path, since it imports from the package's root.
    files[_ENTRY] = f"from {place} import {factory.partition('.')[0]}\n".encode()
    return CodeCopy(f"{_ENTRY}:{factory}", files)


def _source_of(module: str) -> Path | None:
    """The file of an imported module of the user's. A script is none: importing it would run it."""
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    if module == "__main__" or not isinstance(file, str) or not file.endswith(".py") or is_library(file):
        return None
    return Path(file).resolve()


def _homes_of(module: nn.Module) -> set[str]:
    return {kind.__module__ for part in module.modules() for kind in type(part).__mro__}


def _sources_along(modules: Iterable[str]) -> Iterator[Path]:
    """Of those modules, and of the packages that hold them."""
    for parts in (module.split(".") for module in modules):
        yield from filter(None, (_source_of(".".join(parts[: depth + 1])) for depth in range(len(parts))))


def _compiled(source: bytes, name: str) -> CodeType:
    """Without the part that runs only as a script: what training imports is no part of the model."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # broken, on a branch that never ran
        tree = ast.parse("")
    for statement in tree.body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) in _AS_A_SCRIPT:
            statement.test = ast.copy_location(ast.Constant(True), statement.test)
            statement.body = statement.orelse or [ast.copy_location(ast.Pass(), statement)]
    return compile(tree, name, "exec", dont_inherit=True)


def _reached_from(starts: list[Path]) -> dict[Path, bytes]:
    waiting = list(starts)
    sources: dict[Path, bytes] = {}
    while waiting:
        file = waiting.pop().resolve()
        if file in sources or file.suffix != ".py":
            continue
        with suppress(OSError):  # gone since it was imported
            sources[file] = file.read_bytes()
            waiting += named_imports(_compiled(sources[file], str(file)))
    return sources


def _names_of(file: Path, entry: Path | None) -> set[str]:
    """Where the file must lie in the copy: as each import names it, and as it lies beside the factory's file."""
    names = set()
    if entry and file.is_relative_to(entry.parent):
        names.add(file.relative_to(entry.parent).as_posix())
    ending = "/__init__.py" if file.name == "__init__.py" else ".py"
    for module in list(sys.modules):
        is_candidate = module.rpartition(".")[2] in (file.stem, file.parent.name)
        if is_candidate and not module.startswith(PRIVATE_PREFIX) and _source_of(module) == file:
            names.add(module.replace(".", "/") + ending)
    if names:
        return names
    # Not imported yet, so the nearest entry of the search path names it.
    roots = [root for root in (Path(place).resolve() for place in sys.path) if file.is_relative_to(root)]
    return {file.relative_to(max(roots, key=lambda root: len(root.parts))).as_posix()} if roots else set()
