"""One folder for each feature: its flags, its public functions and results, its algorithms and its report."""

import tomllib
from pathlib import Path
from typing import Any

COMMANDS: dict[str, dict[str, Any]] = {
    name: command | {"feature": file.parent.name}
    for file in sorted(Path(__file__).parent.glob("*/commands.toml"))
    for name, command in tomllib.loads(file.read_text(encoding="utf-8")).items()
}
"""They are declared as data, so that `sorespot --help` need not wait for torch."""
