"""What may be asked of a pretrained encoder, and the cache of what it has seen and read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices, store
from sorespot.core.data import Source
from sorespot.core.medium import Medium
from sorespot.core.model.towers import prompt_for
from sorespot.core.randomness import projected
from sorespot.core.store import Records

_WIDEST = 2048
_BLOCK_ROWS = 1024  # of one entry in the cache
_SAVED_EVERY = 128  # rows, so that an interrupted pass loses little
_READ_AT_ONCE = 16
_MOST_KEPT_TEXTS = 30_000


@dataclass(frozen=True)
class Embedded:
    rows: np.ndarray
    """Those that could be read, in order."""
    values: Tensor
    """(rows, width), on the CPU."""


class Pretrained(ABC):
    name: str

    def __init__(self, name: str) -> None:
        self.name = name
        self._uncached: dict[tuple[Source, int], Records] = {}

    @property
    @abstractmethod
    def key(self) -> str | None:
        """Of what decides its embeddings. None where they must not be kept."""

    @abstractmethod
    def _embed(self, medium: Medium, x: Tensor, lengths: np.ndarray) -> Tensor: ...

    def embed(self, medium: Medium, x: Tensor, lengths: np.ndarray | None = None) -> Tensor:
        """(inputs, width) on the CPU, for inputs in that medium's shape and units. Nothing is cached."""
        lengths = np.full(len(x), x.shape[-1]) if lengths is None else lengths
        with torch.no_grad():
            return projected(self._embed(medium, x.cpu(), lengths).float().cpu(), _WIDEST).nan_to_num(0, 0, 0)

    def embedded(self, source: Source, rows: np.ndarray, task: str = "inputs") -> Embedded:
        """It is shown what the model sees, after the card's crop. Each row goes through it once."""
        rows = np.unique(rows)
        blocks = {number: self._recalled(source, number) for number in np.unique(rows // _BLOCK_ROWS).tolist()}
        missing = np.setdiff1d(rows, np.concatenate([rows[:0], *(block["row"] for block in blocks.values())]))
        pieces = np.split(missing, range(_SAVED_EVERY, len(missing), _SAVED_EVERY)) if len(missing) else []
        for piece in notices.track(pieces, f"{task}, by {self.name}"):
            self._add(source, piece, blocks)
        filled = [block for block in blocks.values() if len(block["row"])]
        if not filled:
            return Embedded(rows[:0], torch.zeros(0, 0))
        known = np.concatenate([block["row"] for block in filled])
        places = np.flatnonzero(np.isin(known, rows))
        places = places[np.argsort(known[places])]
        values = np.concatenate([block["values"] for block in filled])
        return Embedded(known[places], torch.from_numpy(values[places]))

    def _entry(self, source: Source, number: int) -> str | None:
        if not (source.fingerprint and self.key):
            return None
        return store.fingerprint(self.key, source.fingerprint, source.fitted, source.medium.spec, number)

    def _recalled(self, source: Source, number: int) -> Records:
        entry = self._entry(source, number)
        block = self._uncached.get((source, number)) or (store.recall(entry) if entry else None)
        return block or {"row": np.zeros(0, int)}

    def _add(self, source: Source, rows: np.ndarray, blocks: dict[int, Records]) -> None:
        parts = [
            (batch.rows, self.embed(source.medium, batch.x, batch.lengths).numpy())
            for batch in source.batches(rows, _READ_AT_ONCE)
        ]
        if not parts:
            return
        read, values = map(np.concatenate, zip(*parts))
        for number in np.unique(read // _BLOCK_ROWS).tolist():
            is_here = read // _BLOCK_ROWS == number
            earlier = blocks[number]
            blocks[number] = {
                "row": np.append(earlier["row"], read[is_here]),
                "values": np.concatenate([earlier.get("values", values[:0]), values[is_here]]),
            }
            if entry := self._entry(source, number):
                store.remember(entry, blocks[number])
            if not (entry and store.holds(entry)):
                self._uncached[source, number] = blocks[number]


class Reader(Pretrained):
    """It also embeds texts, in the space of its pictures. Both have unit length."""

    @abstractmethod
    def _read(self, texts: Sequence[str]) -> Tensor:
        """(texts, width), times what it multiplies a cosine by."""

    def read(self, texts: Sequence[str]) -> Tensor:
        """(texts, width) on the CPU. A picture's embedding times one of these is a logit. Each text is read once."""
        entry = f"{self.key} texts"
        kept = (store.recall(entry) if self.key else None) or {"text": np.zeros(0, str)}
        known = dict(zip(kept["text"].tolist(), kept.get("values", ())))
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known |= dict(zip(new, self._read(new).numpy()))
        if new and self.key:
            latest = list(known)[-_MOST_KEPT_TEXTS:]
            store.remember(entry, {"text": np.array(latest), "values": np.stack([known[text] for text in latest])})
        return torch.from_numpy(np.stack([known[text] for text in texts]))

    def read_classes(self, names: Sequence[str]) -> Tensor:
        return self.read(list(map(prompt_for, names)))
