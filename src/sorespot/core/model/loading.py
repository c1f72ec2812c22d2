"""From a card, a spec or a module to a `Subject`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from torch import nn

from sorespot.core import card as cards
from sorespot.core.data.classes import Classes
from sorespot.core.errors import InputError
from sorespot.core.model import (
    exported,
    factories,
    huggingface,
    keras_models,
    onnx_encoder,
    timm_models,
    torchvision_models,
)
from sorespot.core.model.devices import Placement
from sorespot.core.model.encoder import Encoder, Origin
from sorespot.core.model.exported import Loaded
from sorespot.core.model.other_formats import refuse_other_format
from sorespot.core.model.subject import Subject, subject_of
from sorespot.core.model.torch_encoder import TorchEncoder
from sorespot.core.model.weights import load_weights
from sorespot.core.task import task_named

_FILE_FORMATS: dict[str, Callable[[Path, str], Loaded]] = {
    ".pt2": exported.load_program,
    ".keras": keras_models.load,
    ".h5": keras_models.load,
    ".pt": exported.load_script,
    ".pth": exported.load_script,
}


Guess = Callable[[Mapping[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True)
class Opened:
    """A model in memory that has not run yet, so that several cards can be tried on it."""

    name: str
    keys: Mapping[str, Any]
    """Those that the user gave."""
    implied: Mapping[str, Any]
    """Those that the model's own files give."""
    examine: Callable[[cards.Card], Encoder]
    sides: Sequence[int | None] | None
    loaded: Loaded | None = None

    @property
    def known(self) -> dict[str, Any]:
        # The shape of a spectrogram looks like that of an image.
        hears = self.sides is not None and {"audio", "features"} & self.keys.keys()
        return cards.merged({k: v for k, v in self.implied.items() if not (hears and k == "image")}, self.keys)

    def given(self, keys: Mapping[str, Any]) -> "Opened":
        return replace(self, keys=cards.merged(self.keys, keys))

    def encoder(self, guess: Guess | None = None) -> Encoder:
        known = self.known
        encoder = self.examine(cards.validated(cards.merged(guess(known), known) if guess else known, self.name))
        if encoder.card.layer:
            encoder.layer(encoder.card.layer)
        return encoder


@dataclass(frozen=True)
class Recipe:
    """All that is needed to build a subject, here or on a worker."""

    model: Any
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Card keys that win over the card's own."""
    device: object = None
    batch_size: int | None = None
    folder: Path = Path()
    """What relative paths start from."""

    def build(self, guess: Guess | None = None) -> Subject:
        """`guess` is given the keys so far, and supplies those that are still missing."""
        return subject_of(self.opened().encoder(guess))

    def opened(self) -> Opened:
        name, path, keys = self.card_keys()
        spec = keys.get("model")
        placement = Placement(name, self.device)

        def examining(build: Callable[[Origin], Encoder]) -> Callable[[cards.Card], Encoder]:
            return lambda card: placement.tried(lambda device: build(Origin(card, name, path, device, self.batch_size)))

        if spec and spec.lower().startswith("predictions:"):
            raise InputError(f"{name}: this needs a model to run, and that is a file of predictions.")
        if spec and spec.lower().endswith(".onnx"):
            graph = onnx_encoder.read_graph(existing(spec))
            implied = exported.keys_from_shape(onnx_encoder.input_shape(graph))
            if not (path and path.suffix.lower() == ".toml"):  # a card without classes numbers them
                implied = cards.merged(implied, onnx_encoder.stated_keys(graph, keys))
            sides = onnx_encoder.declared_sides(graph)
            return Opened(name, keys, implied, examining(partial(onnx_encoder.OnnxEncoder, graph)), sides)
        if path and path.suffix.lower() == ".toml":
            # A misspelt key is reported as such, and not as whatever its absence causes.
            cards.check_spelling(keys, name)
        load_for = lru_cache(1)(partial(self._load, keys, name, path))
        loaded = placement.tried(load_for)

        def encoder(origin: Origin) -> Encoder:
            own = load_for(origin.device) if loaded.is_tied_to_its_device else loaded
            return TorchEncoder(own.module, origin, own)

        implied = keras_models.with_scale(loaded, keys, name, placement.device)
        return Opened(name, keys, implied, examining(encoder), loaded.sides, loaded)

    def card_keys(self) -> tuple[str, Path | None, dict[str, Any]]:
        """The model's name, its file, and its keys with every path made absolute."""
        overrides = _anchored(self.overrides, self.folder)
        if isinstance(self.model, nn.Module):
            return type(self.model).__name__, None, overrides
        if not isinstance(self.model, str | os.PathLike):
            raise InputError(f"a {type(self.model).__name__} is not a model. Give a card, a spec or a torch module.")
        name = os.fspath(self.model)
        path = (self.folder / Path(name).expanduser()).absolute()
        if path.is_dir() and (path / "model.toml").exists():
            path /= "model.toml"
        if path.suffix.lower() != ".toml":
            return name, path if path.exists() else None, _anchored({"model": name}, self.folder) | overrides
        keys = cards.read_keys(path)
        if not isinstance(keys.get("model"), str):
            cards.check_spelling(keys, name)
            raise InputError(f'{name}: names no model. Add a line such as: model = "net.py:Net"')
        return name, path, cards.merged(_anchored(keys, path.parent), overrides)

    def _load(self, keys: Mapping[str, Any], name: str, path: Path | None, device: str) -> Loaded:
        spec = keys.get("model")
        weights = Path(str(keys["weights"])) if keys.get("weights") else None
        if spec is None:
            if weights:
                raise InputError(f"{name}: weights go with a spec. Load them into the module yourself.")
            is_keras = hasattr(self.model, "input_shape") and hasattr(self.model, "get_config")
            return keras_models.wrap(self.model, device) if is_keras else Loaded(self.model)
        folder = path.parent if path else self.folder
        arguments = keys.get("arguments", {})
        embeds = task_named(keys.get("task")).gives_embeddings
        if timm_name := timm_models.name_in(spec):
            arguments = {"num_classes": 0} | arguments if embeds else arguments
            return Loaded(*timm_models.load(timm_name, False, arguments, weights, _given_size(keys, name)))
        if spec.startswith("hf:") or (Path(spec) / "config.json").exists():
            loaded = Loaded(*huggingface.load(spec.removeprefix("hf:"), embeds, _readable_classes(keys, name)))
        elif load := _FILE_FORMATS.get(Path(spec).suffix.lower()):
            loaded = load(existing(spec), device)
        elif ":" in Path(spec).name:
            if spec.startswith(torchvision_models.PREFIX):
                loaded = torchvision_models.build(spec, folder, keys, _given_size(keys, name))
            else:
                loaded = factories.build(spec, folder, arguments, weights)
            if not weights:
                factories.warn_if_untrained(loaded.module, name)
        else:
            refuse_other_format(spec)
            raise InputError(
                f"{name}: {spec} is not a model. Give a .toml card, FILE.py:FACTORY or MODULE:FACTORY with "
                "--weights, timm:NAME, hf:ORG/NAME, a Hugging Face folder, or a .pt2, .onnx, .keras or .h5 file."
            )
        if weights:
            load_weights(loaded.module, weights)
        return loaded


def _given_size(keys: Mapping[str, Any], name: str) -> tuple[int, int] | None:
    size = keys["image"].get("size") if isinstance(keys.get("image"), Mapping) else None
    image = None if size is None else cards.validated({"image": {"size": size}}, name).image
    return image.size if image else None


def _readable_classes(keys: Mapping[str, Any], name: str) -> Sequence[str]:
    named = {key: keys[key] for key in ("classes", "names") if key in keys}
    card = cards.validated(named | {"image": {"size": 1}}, name)
    return Classes(card.classes).chosen(None, card.names, name).names if card.classes else ()


def existing(spec: str) -> Path:
    if not Path(spec).is_file():
        raise InputError(f"{spec}: no such file.")
    return Path(spec)


def _anchored(keys: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    anchored = dict(keys)
    for key in ("model", "weights", "trained_on"):
        if isinstance(value := keys.get(key), str | os.PathLike):
            text = os.fspath(value).strip().replace("\\", "/")
            place, colon, _ = text.rpartition(":")
            is_name = key == "model" and colon and not place.endswith(".py") and "/" not in place and len(place) > 1
            anchored[key] = text if is_name else str((folder / Path(text).expanduser()).absolute())
    return anchored
