"""Recognising the data that a run of ours wrote."""

import json
from contextlib import suppress
from pathlib import Path

from sorespot.core.data import Source
from sorespot.core.runs.folder import Run, read_run

_DEEPEST = 2
"""The folders between a run and the data inside it, as in RUN/label-studio/export.json."""


def run_around(path: Path | None, *commands: str) -> Run | None:
    """The run of one of these commands that the path is, or lies in."""
    for folder in [path, *path.parents[:_DEEPEST]] if path else []:
        with suppress(OSError, ValueError, LookupError, TypeError):
            if json.loads((folder / "summary.json").read_bytes())["command"] in commands:
                return read_run(folder, *commands)
    return None


def is_chosen_to_fail(source: Source) -> bool:
    """Whether it is a suite, or the answers to a selection. A sound model does badly on those."""
    return source.inputs.fitted or run_around(source.inputs.path, "generate", "select", "diff") is not None
