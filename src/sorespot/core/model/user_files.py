"""The user's own source files that some code can import, found without running any of it."""

import importlib.util
import modulefinder
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[2])
_COMPUTED_IMPORTS = {"import_module", "__import__", "spec_from_file_location", "run_path", "exec"}


@cache
def is_library(file: str) -> bool:
    """Whether a file is Python's, sorespot's or an installed package's."""
    if file.startswith("<"):
        return file.startswith("<frozen")
    path = Path(file).resolve()
    return bool(_PACKAGE_FOLDERS & set(path.parts)) or any(map(path.is_relative_to, _LIBRARY_FOLDERS))


def with_inner_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of each function and class inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner_code(constant)


def sources_of(files: Iterable[Path], functions: Iterable[CodeType]) -> list[bytes]:
    """The contents of the files, and of all the user's that they or the functions import, on any branch."""
    waiting = [*files, *(file for code in functions for file in _imported(code))]
    sources: dict[Path, bytes] = {}
    while waiting:
        file = waiting.pop().resolve()
        if file in sources or is_library(str(file)):
            continue
        try:
            sources[file] = file.read_bytes()
            waiting += _imported(compile(sources[file], file, "exec", dont_inherit=True))
        except (OSError, SyntaxError, ValueError):  # gone, compiled or broken: it imports nothing
            continue
    return sorted(sources.values())


def _imported(code: CodeType) -> Iterator[Path]:
    if any(_COMPUTED_IMPORTS.intersection(part.co_names) for part in with_inner_code(code)):
        yield from _all_code_in(Path(code.co_filename).parent)
    yield from named_imports(code)


def named_imports(code: CodeType) -> Iterator[Path]:
    """The files of the code's import statements, on any branch. Installed packages are left out."""
    folder = Path(code.co_filename).parent
    for part in with_inner_code(code):
        for kind, statement in modulefinder.ModuleFinder().scan_opcodes(part):
            if kind == "absolute_import":
                members, name = statement
                top, *inner = name.split(".")
                for place in _places_of(top):
                    yield from _along(place, inner, members or ())
            elif kind == "relative_import":
                level, members, name = statement
                yield from _along(folder.joinpath(*[".."] * (level - 1)), name.split("."), members or ())


def _places_of(top: str) -> list[Path]:
    """The file of a top-level module, or the folders of a package."""
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    places = spec.submodule_search_locations or ([spec.origin] if spec.origin and spec.has_location else [])
    return [Path(place) for place in places if not is_library(str(place))]


def _along(place: Path, inner: list[str], members: Iterable[str]) -> Iterator[Path]:
    """The files that `from place.inner import members` may run."""
    steps = [place.joinpath(*inner[:depth]) for depth in range(len(inner) + 1)]
    for step in [*steps, *(steps[-1] / member for member in members)]:
        yield from filter(Path.is_file, (step, Path(f"{step}.py"), step / "__init__.py"))
    if "*" in members:
        yield from steps[-1].glob("*.py")


def _all_code_in(folder: Path) -> Iterator[Path]:
    """The modules and packages in a folder: an import whose name is computed may mean any of them."""
    yield from folder.glob("*.py")
    for package in {file.parent for file in folder.glob("*/*.py")}:
        yield from package.rglob("*.py")
