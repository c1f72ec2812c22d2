"""Loading a pretrained encoder, whose outputs describe an input and name no class."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sorespot.core import card as cards
from sorespot.core import notices
from sorespot.core.data.entries import several
from sorespot.core.errors import InputError, first_line, import_extra
from sorespot.core.medium import Medium, all_media
from sorespot.core.model import timm_models, towers
from sorespot.core.model.hf_images import image_keys
from sorespot.core.model.hub_files import HubFiles, announce_download, hub_name
from sorespot.core.model.huggingface import pretrained, without_progress_bars, without_remarks
from sorespot.core.model.loading import Recipe
from sorespot.core.model.subject import Subject

_VOICE_LAYERS = 1
"""Of a speech encoder's transformer. Its later layers learn what is said, and forget who says it."""


class Pooled(nn.Module):
    """A Hugging Face encoder's states as one vector: the last for a picture, and the first for a clip."""

    def __init__(self, network: Any, hears: bool) -> None:
        super().__init__()
        self.network = network
        self._hears = hears
        if hears and hasattr(getattr(network, "encoder", None), "layers"):
            del network.encoder.layers[_VOICE_LAYERS:]  # they would only cost time

    def forward(self, x: Tensor) -> Tensor:
        if self._hears:
            early = torch.stack(self.network(x, output_hidden_states=True).hidden_states[: 1 + _VOICE_LAYERS])
            return torch.cat([early.mean(2), early.std(2, correction=0)], 2).mean(0)
        states = self.network(x).last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        return torch.cat([states[:, 0], states[:, 1:].mean(1)], 1)  # the class token, and the mean patch


class _XVector(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return torch.as_tensor(self.network(x).embeddings)


def _of_pictures(network: Any) -> nn.Module:
    if towers.has_text_tower(network.config.to_dict()):
        return towers.PictureTower(network)
    return Pooled(getattr(network, "vision_model", network), hears=False)


def _hub_encoder(transformers: Any, name: str) -> tuple[nn.Module, dict[str, Any]]:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    is_x_vector = any(kind.endswith("XVector") for kind in config.architectures or ())
    network = pretrained(transformers.AutoModelForAudioXVector if is_x_vector else transformers.AutoModel, name)[0]
    if hasattr(network, "vision_model") or network.main_input_name == "pixel_values":
        with notices.skips():  # an opinion does not need its processor's very pixels
            keys = image_keys(transformers, name, getattr(config, "vision_config", config))
        return _of_pictures(network), {"image": keys}
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
    if network.main_input_name != "input_values" or extractor.feature_size != 1:
        raise ValueError("it takes neither pixels nor a waveform")
    audio = {"sample_rate": extractor.sampling_rate, "normalize": extractor.do_normalize}
    return _XVector(network) if is_x_vector else Pooled(network, hears=True), {"audio": audio}


def hub_encoder(name: str) -> tuple[nn.Module, dict[str, Any]]:
    """The module, and the card keys that its configs imply."""
    transformers = import_extra("transformers", "hf")
    try:
        with without_progress_bars(transformers), without_remarks(transformers):
            return _hub_encoder(transformers, name)
    except (OSError, ValueError, RuntimeError, ImportError, AttributeError) as error:
        raise InputError(
            f"--encoder {name}: cannot be loaded ({first_line(error)}). Check the name, or give a card for it."
        ) from error


def shape_keys(name: str, known: Mapping[str, Any], medium: Medium) -> dict[str, Any]:
    """The shape of the model's inputs, for an encoder whose `known` keys may not give its own."""
    if any(other.name in known for other in all_media() if other.name != medium.name):
        raise InputError(
            f"--encoder {name}: does not take {medium.name} inputs, as the model does. Give one that does."
        )
    return {medium.name: medium.spec.model_dump(include=set(medium.shape_keys))}


def is_auto(spec: object) -> bool:
    return isinstance(spec, str) and spec.strip().lower() == "auto"


def encoder_specs(given: Any, medium: Medium) -> list[Any]:
    """Each of `--encoder` once. "auto" stands for those that the medium recommends."""
    specs: list[Any] = []
    for one in several(given):
        specs += [spec for spec in (medium.encoders if is_auto(one) else [one]) if spec not in specs]
    return specs


def reads_texts(spec: Any) -> bool:
    name = hub_name(spec)
    return name is not None and towers.has_text_tower(HubFiles.of(name).config)


def viewing_spec(specs: Sequence[Any]) -> Any:
    """The encoder that sees the inputs in a model's stead, if any can. One that reads texts costs most, so is last."""
    models = [spec for spec in specs if isinstance(spec, str | os.PathLike | nn.Module)]
    return min(models, key=reads_texts, default=None)


def load_encoder(spec: Any, medium: Medium, device: object) -> Subject:
    """As a model whose neurons can be read. `medium` is that of the model under test, and `device` the user's word."""
    name = str(spec) if isinstance(spec, str | Path) else type(spec).__name__
    keys: dict[str, Any] = {}
    if isinstance(spec, str | Path) and (timm_name := timm_models.name_in(name)):
        spec, keys = timm_models.load(timm_name, headless=True)
    elif repository := hub_name(spec):
        announce_download(HubFiles.of(repository), medium)
        spec, keys = hub_encoder(repository)
    # Its outputs are never read as classes, so no kind of model is refused.
    recipe = Recipe(spec, cards.merged(keys, {"output": "logits"}), device, folder=Path.cwd())
    return Subject(recipe.opened().encoder(lambda known: shape_keys(name, known, medium)))
