"""sorespot.toml: a project's defaults for flags, in a table for each command."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from sorespot.core.errors import InputError, suggestion

FILE = "sorespot.toml"
_PATHS = {"FILE", "FILE|RUN", "RUN", "PATH", "DATA", "POOL"}  # as the help names a flag's value


def nearest_file() -> Path | None:
    here = Path.cwd()
    return next((folder / FILE for folder in (here, *here.parents) if (folder / FILE).is_file()), None)


def _tables(path: Path, commands: Mapping[str, click.Command]) -> dict[str, dict[str, Any]]:
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as TOML ({error}).") from error
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(f"{path}: put {name} under the command that it is for, such as [evaluate].")
        if name not in commands:
            raise InputError(f"{path}: [{name}] is not a command. {suggestion(name, commands)}")
    return tables


def _as_typed(value: Any, option: click.Option, folder: Path) -> Any:
    """One value, as it would be written on the command line. A path starts from the file's folder."""
    if isinstance(value, list):
        return ",".join(map(str, value))
    is_local_encoder = option.metavar == "SPEC" and (folder / str(value).partition(":")[0]).exists()
    if (option.metavar in _PATHS or is_local_encoder) and not Path(str(value)).expanduser().is_absolute():
        return os.path.relpath(folder / str(value))
    return value if option.is_flag else str(value)


def _default(value: Any, option: click.Option, folder: Path) -> Any:
    if not option.multiple:
        return _as_typed(value, option, folder)
    if isinstance(value, dict):
        return [f"{key}={one}" for key, one in value.items()]
    return [_as_typed(one, option, folder) for one in (value if isinstance(value, list) else [value])]


def defaults_for(name: str, commands: Mapping[str, click.Command], path: Path) -> dict[str, Any]:
    """By the names of the command's parameters."""
    options = {one.opts[0].removeprefix("--"): one for one in commands[name].params if isinstance(one, click.Option)}
    defaults = {}
    for key, value in _tables(path, commands).get(name, {}).items():
        option = options.get(key.removeprefix("--").replace("_", "-").lower())
        if option is None:
            raise InputError(f'{path}: {name} has no flag "{key}". {suggestion(key, options)}')
        if option.is_flag != isinstance(value, bool):
            raise InputError(f"{path}: [{name}] {key} takes {'true or false' if option.is_flag else option.metavar}.")
        if value is not False:
            defaults[str(option.name)] = _default(value, option, path.parent)
    return defaults
