"""What summary.json says of every run."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import count, first_few
from sorespot.core.predictor import Predictor
from sorespot.core.runs.folder import FORMAT
from sorespot.core.version import VERSION


def opening(command: str, seconds: float = 0) -> dict[str, Any]:
    """The first keys of a summary, for a run that began so many seconds ago."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "command": command,
        "status": "complete",
        "started": (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat(timespec="milliseconds"),
        "seconds": round(seconds, 3),
    }


def short_name(model: Predictor) -> str:
    """Its file's name. Every repair writes a model.toml, so a repaired model keeps its folder's name too."""
    path = Path(model.name)
    is_in_a_run = path.name == "model.toml" and model.trained_on is not None
    return Path(path.parent.name, path.name).as_posix() if is_in_a_run else path.name


def of_model(model: Predictor) -> dict[str, Any]:
    return {"name": short_name(model), "path": model.path, "fingerprint": model.fingerprint}


def of_data(sources: Mapping[str, Source]) -> dict[str, Any]:
    return {
        role: {"path": source.path, "fingerprint": source.fingerprint, "edition": source.edition, "size": len(source)}
        for role, source in sources.items()
    }


def of_reading(sources: Mapping[str, Source]) -> dict[str, Any]:
    """The inputs that were skipped, and the number that were cut. Both are also told to the user."""
    if cut := sum(len(source.inputs.cut) for source in sources.values()):
        notices.warn(
            f"{cut} clips are longer than the card's seconds, and were cut. Its crop says where, "
            "but a silent part gives way to the loudest."
        )
    skipped = [
        {"id": source.ids[row], "reason": reason, "data": role}
        for role, source in sources.items()
        for row, reason in sorted(source.skipped.items())
    ]
    if skipped:
        named = first_few([entry["id"] for entry in skipped], 5)
        notices.skip(
            "inputs", f"{count(len(skipped), 'was', 'were')} skipped ({named}). The first: {skipped[0]['reason']}"
        )
    return {"skipped": skipped, "cut": cut}


def as_json(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, np.generic | np.ndarray | torch.Tensor):
        return as_json(value.tolist())
    if isinstance(value, list | tuple | range):
        return [as_json(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value if value is None or isinstance(value, bool | int | float) else str(value)
