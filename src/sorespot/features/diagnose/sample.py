"""The clean inputs of a diagnosis, and which of them are repeated shots of others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError
from sorespot.core.matching import IF_SEPARATE, clusters_among
from sorespot.core.passes import Outputs, Runner

FEWEST_INPUTS = 20
_MOST_INPUTS = 2000  # more would hardly sharpen any check
_HELD_OUT = (48, 400)  # the fewest and the most inputs that triggers are judged on, by the model's cost


def first_shots(clusters: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Marks the first row of each class in each cluster."""
    first = np.unique(np.stack([clusters, y]), axis=1, return_index=True)[1]
    return np.isin(np.arange(len(y)), first)


@dataclass(frozen=True)
class Sample:
    """In a random order, so that any first few are a fair sample too."""

    seen: Outputs
    """With pooled neurons, in the order of the source."""
    order: np.ndarray
    y: Tensor
    clusters: np.ndarray
    column: str | None
    """That names the clusters. Without one, they were found."""

    @classmethod
    def of(cls, runner: Runner, clean: Labelled, column: str | None) -> "Sample":
        subject = runner.subject
        size = subject.budget.inputs("sample of the diagnosis", min(_MOST_INPUTS, len(clean.rows)), megabytes=400)
        seen = runner.read(clean.source, runner.sample(clean.source, size, "diagnosis", clean.rows, clean.y), "neurons")
        if len(seen.rows) < FEWEST_INPUTS or len(np.unique(clean.y[seen.rows])) < 2:
            raise InputError(
                f"{clean.source.name}: a diagnosis needs {FEWEST_INPUTS} labelled inputs or more, of several classes. "
                "Give a few hundred."
            )
        clusters = clusters_among(runner, clean.source, seen.rows, column, clean.y)
        order = np.random.default_rng(runner.seed).permutation(len(seen.rows))
        y = torch.from_numpy(clean.y[seen.rows[order]]).to(subject.device)
        return cls(seen, order, y, clusters.dense[order], column)

    @cached_property
    def x(self) -> Tensor:
        return self.seen.source.read(self.seen.rows).x[self.order].to(self.y.device)

    @property
    def rows(self) -> np.ndarray:
        return np.asarray(self.seen.rows[self.order])

    @property
    def logits(self) -> Tensor:
        return self.seen.logits[self.order]

    @property
    def neurons(self) -> Tensor:
        return self.seen.values[self.order]

    @cached_property
    def distinct(self) -> np.ndarray:
        """The positions of the inputs that count: a further shot of a scene asks nothing new."""
        return np.flatnonzero(first_shots(self.clusters, self.y.cpu().numpy()))

    def too_few(self, needed: str) -> str:
        """Why a check is skipped."""
        if len(self.distinct) == len(self.y):
            return f"it needs {needed}"
        reason = f"it needs {needed}, and the {len(self.y):,} inputs count as {len(self.distinct):,} for their clusters"
        return reason if self.column else f"{reason}. {IF_SEPARATE.rstrip('.')}"

    def _one_of_each_scene(self) -> np.ndarray:
        scenes_of_a_class = np.median(np.unique(self.y.cpu().numpy()[self.distinct], return_counts=True)[1])
        if self.column or scenes_of_a_class > 1 or len(self.distinct) == len(self.y):
            return self.distinct
        notices.skip(
            "repeated shots",
            "each class looks like a single scene, so triggers were judged on inputs much like those they were "
            "fitted to. Name the scenes with --cluster",
        )
        return np.arange(len(self.y))

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the inputs that triggers are fitted to, and of others that they are judged on.

        The classes take turns to be held out, so that a rare one has its say. Each keeps half of its scenes. Further
        shots are left out: a control that has learnt one shot would seem to know the next.
        """
        first = self._one_of_each_scene()
        y = self.y.cpu().numpy()[first]
        turn = np.tril(y[:, None] == y, -1).sum(1)
        spare = np.flatnonzero(turn < np.bincount(y)[y] // 2)
        affordable = int(np.clip(self.seen.subject.budget.passes(1), *_HELD_OUT))
        held = first[spare[np.argsort(turn[spare], kind="stable")][: min(len(y) // 3, affordable)]]
        return np.setdiff1d(first, held), held
