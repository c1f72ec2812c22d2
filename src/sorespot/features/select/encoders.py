"""A second opinion from a pretrained encoder: loading one, and showing it what the model sees."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sorespot.core import card as cards
from sorespot.core import store
from sorespot.core.card import Card
from sorespot.core.data import Batch, Source
from sorespot.core.data.classes import Classes
from sorespot.core.errors import InputError, first_line, import_extra
from sorespot.core.medium import Medium, all_media
from sorespot.core.model import Recipe, Subject, timm_models
from sorespot.core.model.hf_images import image_keys
from sorespot.core.model.huggingface import pretrained, without_progress_bars
from sorespot.core.passes import Outputs, Runner
from sorespot.core.randomness import projected
from sorespot.core.runs.options import Model
from sorespot.core.store import Records
from sorespot.features.select.ranking import RankingRequest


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


def load_encoder(spec: Model, model: Subject) -> Subject:
    """What neither the spec nor its card says of the input's shape is taken from the model's card."""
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
    return Subject(
        Recipe(spec, cards.merged(keys, {"output": "logits"}), model.device, folder=Path.cwd()).opened().encoder(guess)
    )


class AsSeen(Source):
    """Another source's inputs after its model's crop, in the encoder's size or rate."""

    def __init__(self, inner: Source, card: Card, medium: Medium) -> None:
        super().__init__(inner.name, medium, inner.ids, inner.path)
        self._inner, self._crop, self.skipped = inner, card.inputs, inner.skipped

    def _load(self, rows: np.ndarray) -> Batch:
        batch = self._inner.read(rows)
        files = dict(zip(batch.rows.tolist(), map(self._inner.medium.encode, batch.x, batch.lengths.tolist())))
        return self._one_by_one(batch.rows, lambda row: self.medium.decode(files[row], fitted=True))

    def _raw(self, row: int) -> object:
        return self._inner._raw(row)

    def labels(self, classes: Classes) -> np.ndarray:
        return self._inner.labels(classes)

    @cached_property
    def fingerprint(self) -> str | None:
        inner = self._inner
        return inner.fingerprint and store.fingerprint(inner.fingerprint, inner.fitted, self._crop)


_WIDEST = 2048


def embedded(seen: Outputs) -> dict[str, Tensor]:
    return {"logits": seen.logits, "embedding": projected(seen.values, _WIDEST)}


def second_embeddings(request: RankingRequest, source: Source, rows: np.ndarray, role: str) -> Records:
    assert request.encoder
    shown = AsSeen(source, request.runner.subject.card, request.encoder.medium)
    runner = Runner(request.encoder, cached=request.runner.cached)
    return runner.measure(shown, embedded, f"{role}, by the encoder", rows, column="embedding")
