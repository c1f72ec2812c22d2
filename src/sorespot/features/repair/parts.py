"""Labelled rows that stay on disk, with what the table knows of them, until their inputs are needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.data.examples import Examples
from sorespot.core.data.sampling import stratified_order
from sorespot.core.model import Subject
from sorespot.core.stats.clusters import Clusters

FOLDS = 5
TUNING_FOLD = 0
"""It chooses how deep a repair goes, so no verdict is scored on it."""
MOST_MEGABYTES = 1024


@dataclass(frozen=True)
class Part:
    name: str
    source: Source
    rows: np.ndarray
    y: Tensor
    logits: Tensor
    """The original model's."""
    embedding: Tensor
    folds: np.ndarray
    """By content: copies of an input, and tests with the same seed, share a fold in every part. So does a cluster."""
    clusters: Clusters

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: np.ndarray) -> "Part":
        columns = self.y[at], self.logits[at], self.embedding[at]
        return Part(self.name, self.source, self.rows[at], *columns, self.folds[at], self.clusters[at])

    def labelled(self, y: Tensor) -> "Part":
        return replace(self, y=y)

    def without(self, *folds: int) -> "Part":
        return self[~np.isin(self.folds, folds)]

    def only(self, *folds: int) -> "Part":
        return self[np.isin(self.folds, folds)]


def in_turn(y: Tensor, seed: int = 0) -> np.ndarray:
    """An order whose every start is a stratified sample. A set of labels counts as a class."""
    return stratified_order(y.cpu().numpy(), np.random.default_rng(seed))


def are_alike(y: Tensor) -> bool:
    return bool((y == y[:1]).all())


@dataclass(frozen=True)
class Sample(Examples):
    """Examples to judge by."""

    clusters: Clusters

    def shuffled(self, seed: int = 0) -> "Sample":
        """A costly measure takes only the start of them."""
        order = in_turn(self.y, seed)
        return Sample(self.x[order], self.y[order], self.clusters[order])


def joined(samples: Sequence[Sample]) -> Sample:
    """Of the same clusters."""
    if len(samples) == 1:
        return samples[0]
    clusters = Clusters(np.concatenate([sample.clusters.numbers for sample in samples]))
    return Sample(torch.cat([sample.x for sample in samples]), torch.cat([sample.y for sample in samples]), clusters)


def loaded(subject: Subject, parts: Sequence[Part]) -> Sample:
    """As many of each part's inputs as fit in memory."""
    x = []
    y = []
    clusters = []
    for number, part in enumerate(parts):
        room = subject.budget.inputs(part.name, len(part), megabytes=MOST_MEGABYTES)
        if room < len(part):
            part = part[np.sort(in_turn(part.y)[:room])]
        batch = part.source.read(part.rows)
        part = part[np.isin(part.rows, batch.rows)]
        x.append(batch.x.to(subject.device))
        y.append(part.y)
        clusters.append(len(parts) * part.clusters.numbers + number)
    return Sample(torch.cat(x) if len(x) > 1 else x[0], torch.cat(y), Clusters(np.concatenate(clusters)))
