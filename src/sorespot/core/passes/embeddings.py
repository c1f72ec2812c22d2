"""The unit embeddings of a source's clips or images, from which trials are scored without the model."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.data.trials import Trials
from sorespot.core.model import Subject
from sorespot.core.passes.table import Column, Outputs
from sorespot.core.store import Records


def cosines_of(points: Tensor, pairs: np.ndarray) -> np.ndarray:
    parts = torch.from_numpy(pairs).split(1024)
    return torch.cat([torch.linalg.vecdot(*(points[half] for half in part.T)) for part in parts]).numpy()


class Embeddings:
    def __init__(self, size: int, width: int) -> None:
        self.values = torch.zeros(size, width)
        """For every row of the source, and zero where it is not known."""
        self._known, self._asked = np.zeros(size, bool), np.zeros(size, bool)

    @staticmethod
    def recorded(seen: Outputs) -> dict[str, Tensor]:
        return {"embedding": seen.logits}

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self._known)

    def missing(self, rows: np.ndarray) -> np.ndarray:
        """Those that were not asked for before. One that cannot be read is not tried twice."""
        before = self._asked.copy()
        self._asked[rows] = True
        return np.flatnonzero(self._asked & ~before)

    def fill(self, records: Records) -> None:
        if len(rows := records["row"]):
            self.values[rows], self._known[rows] = torch.from_numpy(records["embedding"]), True

    def with_means(self, groups: Sequence[np.ndarray]) -> "Embeddings":
        """With a further row for each group of rows: the mean direction of those that are known."""
        whole = Embeddings(0, 0)
        whole.values = torch.cat([self.values, F.normalize(torch.stack([self.values[rows].sum(0) for rows in groups]))])
        whole._known = np.append(self._known, [self._known[rows].any() for rows in groups])
        return whole

    def cosines(self, pairs: np.ndarray) -> np.ndarray:
        return cosines_of(self.values, pairs)

    def compared(self, subject: Subject, trials: Trials, seed: int, rows: np.ndarray, column: Column) -> Outputs:
        """A trial's own embedding is the product of its halves', whose sum is its score."""
        pairs = trials.pairs[rows]
        values = logits = subject.head.logits(torch.from_numpy(self.cosines(pairs))[:, None].to(subject.device))
        if column == "embedding":
            values = (self.values[pairs[:, 0]] * self.values[pairs[:, 1]]).to(subject.device)
        return Outputs(subject, trials, seed, rows, logits, values)
