"""What is known of a Hugging Face encoder before its weights are fetched or loaded."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sorespot.core import notices, store
from sorespot.core.errors import InputError, first_line, import_extra
from sorespot.core.medium import Medium
from sorespot.core.model import timm_models

_WEIGHT_SUFFIXES = (".safetensors", ".bin")


def hub_name(spec: object) -> str | None:
    """The repository or the folder, where the spec is Hugging Face's."""
    text = os.fspath(spec) if isinstance(spec, str | os.PathLike) else ""
    if not text or timm_models.name_in(text):
        return None
    if text.startswith("hf:"):
        return text.removeprefix("hf:")
    return text if (Path(text) / "config.json").is_file() else None


@dataclass(frozen=True)
class HubFiles:
    name: str
    folder: Path
    config: dict[str, Any]

    @classmethod
    def of(cls, name: str) -> "HubFiles":
        try:
            file = Path(name) / "config.json"
            if not file.is_file():
                file = Path(import_extra("huggingface_hub", "hf").hf_hub_download(name, file.name))
            return cls(name, file.parent, json.loads(file.read_bytes()))
        except InputError:
            raise
        except Exception as error:  # the hub's client has many types of its own
            raise InputError(
                f"--encoder {name}: cannot be loaded ({first_line(error)}). Check the name, and that it can be reached."
            ) from error

    @property
    def version(self) -> str:
        """A download lies in a folder that is named for its commit."""
        if not Path(self.name).is_dir():
            return store.fingerprint(self.name, self.folder.name)
        stats = [(file.name, file.stat()) for file in sorted(self.folder.iterdir())]
        return store.fingerprint(self.folder.resolve(), [(name, one.st_size, one.st_mtime_ns) for name, one in stats])

    @property
    def has_weights(self) -> bool:
        return any(file.suffix in _WEIGHT_SUFFIXES for file in self.folder.iterdir())


def announce_download(files: HubFiles, medium: Medium) -> None:
    """Of a recommended encoder, which the user did not name."""
    about = medium.encoders.get(f"hf:{files.name}")
    if about and not files.has_weights:
        notices.announce(f"Downloading {files.name} from Hugging Face ({about}). It is kept for later runs.")
