"""Calling a function, and turning what happens into output and an exit status."""

import json
import sys
import traceback
from contextlib import redirect_stdout
from typing import Any

import click

import sorespot
from sorespot.core.errors import InputError

DONE, GATE_FAILED, BAD_INPUT, OUR_BUG, INTERRUPTED = 0, 1, 2, 3, 130


def run(command: str, options: dict[str, Any], default_out: str | None) -> int:
    as_json = options.pop("json")
    given = {name: value for name, value in options.items() if value not in (None, ())}
    try:
        # Whatever the user's model prints must not mix with the summary.
        with redirect_stdout(sys.stderr):
            from sorespot.core.passes.allocator import keep_freed_memory
            from sorespot.core.runs.folder import new_folder

            keep_freed_memory()
            given.setdefault("out", default_out or new_folder(command))
            result = getattr(sorespot, command)(**given)
    except InputError as error:
        click.echo(f"error: {error}", err=True)
        return BAD_INPUT
    except KeyboardInterrupt:
        click.echo("interrupted: earlier results are untouched.", err=True)
        return INTERRUPTED
    except Exception:
        traceback.print_exc()
        click.echo("This is a bug in sorespot, unless the lines above end in your model's code.", err=True)
        return OUR_BUG
    click.echo(json.dumps(result.summary, indent=2) if as_json else str(result))
    if result.summary.get("interrupted"):
        return INTERRUPTED
    return DONE if result.passed else GATE_FAILED
