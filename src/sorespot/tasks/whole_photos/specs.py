"""What the `model` of a card names."""

from pathlib import Path

from sorespot.core.errors import import_extra
from sorespot.core.model.recorded import PREFIX


def predictions_path(spec: str) -> str | None:
    return spec[len(PREFIX) :].strip() if spec.lower().startswith(PREFIX) else None


def hub_name(spec: str) -> str | None:
    return spec.removeprefix("hf:") if spec.startswith("hf:") or (Path(spec) / "config.json").is_file() else None


def has_architecture(repository: str, ending: str) -> bool:
    """Whether a Hugging Face model's class has a name with that ending. Only its configuration is read."""
    config = import_extra("transformers", "hf").PretrainedConfig.get_config_dict(repository)[0]
    return any(kind.endswith(ending) for kind in config.get("architectures") or ())
