"""Calling a function, and turning what happens into output and an exit status."""

import inspect
import json
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

import sorespot
from sorespot.core.errors import InputError

DONE = 0
GATE_FAILED = 1
BAD_INPUT = 2
OUR_BUG = 3
INTERRUPTED = 130


@contextmanager
def _noting_if_written(out: Path) -> Iterator[None]:
    """A Ctrl-C that comes after `out` was written says so in its message."""
    from sorespot.core.runs.folder import edition_of

    before = edition_of(out)
    try:
        yield
    except KeyboardInterrupt:
        if edition_of(out) == before:
            raise
        raise KeyboardInterrupt(f"{out} was already written, and holds this run's results.") from None


def run(command: str, options: dict[str, Any], default_out: str | None) -> int:
    as_json = options.pop("json")
    given = {name: value for name, value in options.items() if value not in (None, ())}
    try:
        # Whatever the user's model prints must not mix with the summary.
        with redirect_stdout(sys.stderr):
            from sorespot.core.passes.allocator import keep_freed_memory
            from sorespot.core.runs.folder import new_folder

            keep_freed_memory()
            function = inspect.unwrap(getattr(sorespot, command))  # so that its errors name flags, not parameters
            given.setdefault("out", default_out or new_folder(command))
            with _noting_if_written(Path(given["out"]).expanduser()):
                result = function(**given)
    except InputError as error:
        click.echo(f"error: {error}", err=True)
        return BAD_INPUT
    except KeyboardInterrupt as interruption:
        click.echo(f"interrupted: {str(interruption) or 'earlier results are untouched.'}", err=True)
        return INTERRUPTED
    except Exception:
        traceback.print_exc()
        click.echo("This is a bug in sorespot, unless the lines above end in your model's code.", err=True)
        return OUR_BUG
    click.echo(json.dumps(result.summary, indent=2) if as_json else str(result))
    if result.summary.get("interrupted"):
        return INTERRUPTED
    return DONE if result.passed else GATE_FAILED
