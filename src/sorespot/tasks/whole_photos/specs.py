"""What the `model` of a card names."""

from pathlib import Path

from sorespot.core.model.recorded import PREFIX


def predictions_path(spec: str) -> str | None:
    return spec[len(PREFIX) :].strip() if spec.lower().startswith(PREFIX) else None


def hub_name(spec: str) -> str | None:
    return spec.removeprefix("hf:") if spec.startswith("hf:") or (Path(spec) / "config.json").is_file() else None
