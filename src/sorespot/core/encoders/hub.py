"""Hugging Face's encoders. They are only ever run forwards, so they need none of the examination of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from sorespot.core import card as cards
from sorespot.core import store
from sorespot.core.encoders.pretrained import Pretrained, Reader
from sorespot.core.errors import import_extra
from sorespot.core.medium import Medium, medium_of
from sorespot.core.model import towers
from sorespot.core.model.devices import Placement
from sorespot.core.model.hub_files import HubFiles, announce_download
from sorespot.core.model.pretrained import hub_encoder, shape_keys
from sorespot.core.passes.precision import has_bf16

_BATCH_VALUES = 2**20  # of inputs at once on a CPU, whose cache a larger batch would overflow


@dataclass(frozen=True)
class _Running:
    module: nn.Module
    medium: Medium
    device: torch.device
    dtype: torch.dtype

    def __call__(self, x: Tensor) -> Tensor:
        size = max(1, _BATCH_VALUES // x[0].numel()) if self.device.type == "cpu" else len(x)
        inputs = (self.medium.normalise(part).to(self.device, self.dtype) for part in x.split(size))
        return torch.cat([self.module(part) for part in inputs])


class HubEncoder(Pretrained):
    def __init__(self, files: HubFiles, medium: Medium, device: object) -> None:
        super().__init__(files.name)
        self._files = files
        self._model_medium = medium
        self._placement = Placement(files.name, device)

    @staticmethod
    def of(name: str, medium: Medium, device: object) -> "HubEncoder":
        files = HubFiles.of(name)
        kind = HubReader if towers.has_text_tower(files.config) else HubEncoder
        return kind(files, medium, device)

    @cached_property
    def key(self) -> str:
        return store.fingerprint(self._files.version, self._placement.device)

    @cached_property
    def _running(self) -> _Running:
        announce_download(self._files, self._model_medium)
        module, keys = hub_encoder(self.name)
        keys = cards.merged(shape_keys(self.name, keys, self._model_medium), keys)
        medium = medium_of(cards.validated(keys, self.name))

        def placed(name: str) -> _Running:
            # An opinion needs no exactness, and half precision is three times as fast. Waveforms lose too much in it.
            device = torch.device(name)
            dtype = torch.bfloat16 if has_bf16(device) and not medium.has_snr else torch.float32
            return _Running(module.to(device, dtype).eval(), medium, device, dtype)

        return self._placement.tried(placed, lambda running: running(medium.probes(1)))

    def _embed(self, medium: Medium, x: Tensor, lengths: np.ndarray) -> Tensor:
        running = self._running
        return running(running.medium.taken_from(medium, x, lengths))


class HubReader(HubEncoder, Reader):
    def _read(self, texts: Sequence[str]) -> Tensor:
        network = self._running.module.network
        transformers = import_extra("transformers", "hf")
        return towers.logit_scale(network) * towers.embedded_texts(transformers, self.name, network, texts)
