"""Loading a pretrained encoder, whose outputs describe an input and name no class."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sorespot.core import card as cards
from sorespot.core.errors import InputError, first_line, import_extra
from sorespot.core.medium import all_media
from sorespot.core.model import timm_models
from sorespot.core.model.hf_images import image_keys
from sorespot.core.model.huggingface import pretrained, without_progress_bars
from sorespot.core.model.loading import Recipe
from sorespot.core.model.subject import Subject


class Pooled(nn.Module):
    """A Hugging Face encoder's last states as one vector."""

    def __init__(self, network: Any, hears: bool) -> None:
        super().__init__()
        self.network, self._hears = network, hears

    def forward(self, x: Tensor) -> Tensor:
        states = self.network(x).last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        if self._hears:
            return torch.cat([states.mean(1), states.std(1, correction=0)], 1)
        return torch.cat([states[:, 0], states[:, 1:].mean(1)], 1)  # the class token, and the mean patch


def _hugging_face(name: str) -> tuple[nn.Module, dict[str, Any]]:
    transformers = import_extra("transformers", "hf")
    try:
        with without_progress_bars(transformers):
            network = pretrained(transformers.AutoModel, name)[0]
        network = getattr(network, "vision_model", network)  # CLIP and its like have two towers
        if network.main_input_name == "pixel_values":
            return Pooled(network, hears=False), {"image": image_keys(transformers, name, network.config)}
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        if network.main_input_name != "input_values" or extractor.feature_size != 1:
            raise ValueError("it takes neither pixels nor a waveform")
    except (OSError, ValueError, RuntimeError, ImportError, AttributeError) as error:
        raise InputError(
            f"--encoder {name}: cannot be loaded ({first_line(error)}). Check the name, or give a card for it."
        ) from error
    audio = {"sample_rate": extractor.sampling_rate, "normalize": extractor.do_normalize}
    return Pooled(network, hears=True), {"audio": audio}


def load_encoder(spec: Any, model: Subject, recipe: Recipe | None = None) -> Subject:
    """What neither the spec nor its card says of the input's shape is taken from the model's card.

    `recipe` is the model's, and has the device as the user gave it. The two may end on different ones.
    """
    text, keys = str(spec) if isinstance(spec, str | Path) else "", dict[str, Any]()
    if name := timm_models.name_in(text):
        spec, keys = timm_models.load(name, headless=True)
    elif text.startswith("hf:") or (text and (Path(text) / "config.json").exists()):
        spec, keys = _hugging_face(text.removeprefix("hf:"))
    medium, own = model.medium.name, model.card.inputs

    def guess(known: Any) -> dict[str, Any]:
        if any(other.name in known for other in all_media() if other.name != medium):
            raise InputError(
                f"--encoder {text}: does not take {medium} inputs, as {model.name} does. Give one that does."
            )
        return {medium: own.model_dump(include=set(model.medium.shape_keys))}

    # Its outputs are never read as classes, so no kind of model is refused.
    keys = cards.merged(keys, {"output": "logits"})
    device = recipe.device if recipe else model.device
    return Subject(Recipe(spec, keys, device, folder=Path.cwd()).opened().encoder(guess))
