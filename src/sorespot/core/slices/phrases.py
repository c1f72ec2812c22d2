"""Phrases as measured properties: how well each fits an input, by an encoder that reads texts."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.encoders import Pretrained, Reader, reader_among
from sorespot.core.medium import Medium

MOST_SEARCHED = 1000
"""Inputs that go through the encoder in a search for slices, at an effort of 1."""

Embed = Callable[[np.ndarray], np.ndarray]
"""From some places to their embeddings, (places, width). An input that cannot be read has NaN."""


def spread_of(scores: np.ndarray) -> float:
    """How far an input's scores lie apart. It is the unit of every threshold, since encoders differ in scale."""
    return float(np.sqrt(scores.var(1).mean())) + 1e-9


@dataclass(frozen=True, eq=False)
class Phrases:
    reader: Reader
    vocabulary: Mapping[str, Sequence[str]]
    """Each phrase, with its other wordings."""
    attributes: Sequence[str]
    """The user's own."""
    seed: int
    most_searched: int
    """With 0, slices are only described."""

    @classmethod
    def among(
        cls,
        encoders: Sequence[Pretrained],
        medium: Medium,
        seed: int,
        attributes: Sequence[str] = (),
        effort: float = 1,
    ) -> Self | None:
        """None unless one of the encoders reads texts, and the medium has phrases. Nothing is loaded yet."""
        reader = reader_among(encoders)
        if not (reader and medium.phrases):
            return None
        vocabulary = {phrase: others for phrase, others in medium.phrases.items() if phrase not in attributes}
        return cls(reader, vocabulary, attributes, seed, math.ceil(effort * MOST_SEARCHED))

    @property
    def texts(self) -> list[str]:
        return [*self.attributes, *self.vocabulary]

    @cached_property
    def _directions(self) -> np.ndarray:
        """(phrases, width), each of unit length. What all the phrases share is taken out."""
        wordings = [[text, *self.vocabulary.get(text, ())] for text in self.texts]
        read = self.reader.read([text for own in wordings for text in own])
        means = torch.stack([own.mean(0) for own in read.split(list(map(len, wordings)))])
        return F.normalize(means - means.mean(0), dim=1).numpy()

    def scores(self, seen: np.ndarray) -> np.ndarray:
        """(inputs, phrases), from their embeddings."""
        return np.asarray(seen @ self._directions.T)

    def look_at(self, source: Source, rows: np.ndarray) -> Embed:
        """A function that embeds the inputs at some places among `rows`. Rows may repeat, and are encoded once."""

        def embed(places: np.ndarray) -> np.ndarray:
            embedded = self.reader.embedded(source, rows[places], "phrases")
            seen = np.full((len(places), self._directions.shape[1]), np.nan, np.float32)
            is_read = np.isin(rows[places], embedded.rows)
            if is_read.any():
                seen[is_read] = embedded.values.numpy()[np.searchsorted(embedded.rows, rows[places][is_read])]
            return seen

        return embed

    def look_at_inputs(self, medium: Medium, x: Tensor | Callable[[np.ndarray], Tensor]) -> Embed:
        """The same for inputs that are in no source. `x` has them, or makes those at some places."""
        return lambda places: self.reader.embed(
            medium, x(places) if callable(x) else x[torch.from_numpy(places)]
        ).numpy()
