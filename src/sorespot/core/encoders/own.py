"""Any model that can be loaded, as an encoder: timm's, a card's, a file's or a module."""

from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor, nn

from sorespot.core import store
from sorespot.core.encoders.pretrained import Pretrained
from sorespot.core.medium import Medium
from sorespot.core.model.pretrained import load_encoder


class OwnEncoder(Pretrained):
    def __init__(self, spec: Any, medium: Medium, device: object) -> None:
        super().__init__(type(spec).__name__ if isinstance(spec, nn.Module) else str(spec))
        self._subject = load_encoder(spec, medium, device)

    @cached_property
    def key(self) -> str | None:
        subject = self._subject
        return store.fingerprint(subject.behaviour, str(subject.device)) if subject.is_cacheable else None

    def _embed(self, medium: Medium, x: Tensor, lengths: np.ndarray) -> Tensor:
        return self._subject.embed(self._subject.medium.taken_from(medium, x, lengths))[1]
