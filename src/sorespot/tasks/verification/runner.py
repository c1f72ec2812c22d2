"""The unit embeddings of a source's clips or images, from which trials are scored without the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.source import Source
from sorespot.core.errors import first_few
from sorespot.core.model import Subject
from sorespot.core.passes import joined
from sorespot.core.passes.runner import Measure, Runner, measure_rows
from sorespot.core.passes.table import Column, Outputs
from sorespot.core.store import Records
from sorespot.tasks.verification.enrolments import Enrolments
from sorespot.tasks.verification.model import embedder_of
from sorespot.tasks.verification.trials import Trials

_TRIALS_AT_ONCE = 8192


def cosines_of(points: Tensor, pairs: np.ndarray) -> np.ndarray:
    parts = torch.from_numpy(pairs).split(1024)
    return torch.cat([torch.linalg.vecdot(*(points[half] for half in part.T)) for part in parts]).numpy()


class Embeddings:
    def __init__(self, size: int, width: int) -> None:
        self.values = torch.zeros(size, width)
        """For every row of the source, and zero where it is not known."""
        self._known = np.zeros(size, bool)
        self._asked = np.zeros(size, bool)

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
            self.values[rows] = torch.from_numpy(records["embedding"])
            self._known[rows] = True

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


@dataclass(frozen=True)
class TrialRunner(Runner):
    """Scores trials from their halves' embeddings, so that each clip goes through the model once."""

    _embeddings: dict[Source, Embeddings] = field(default_factory=dict, compare=False, repr=False)

    def embeddings(self, clips: Source, rows: np.ndarray | None = None) -> Embeddings:
        """Of those rows at least."""
        if isinstance(clips, Enrolments):
            members = clips.members(np.arange(len(clips)) if rows is None else rows)
            found = self.embeddings(clips.clips, members).with_means(clips.groups)
            if lost := sorted(clips.skipped.keys() & set(np.concatenate(clips.groups).tolist())):
                names = first_few([clips.ids[row] for row in lost], 3)
                notices.skip("enrolled clips", f"speakers are enrolled without {names}: {clips.skipped[lost[0]]}")
            return found
        held = self._embeddings.setdefault(clips, Embeddings(len(clips), self.subject.encoder.probed.shape[1]))
        if len(missing := held.missing(np.arange(len(clips)) if rows is None else rows)):
            embedder = replace(self, subject=embedder_of(self.subject))
            embedder.subject.precision = self.subject.precision
            job = partial(measure_rows, embedder.table(clips), "logits", Embeddings.recorded)
            for records in embedder.chunks(clips, job, "embedding", missing, embedder.chunk_size(missing)):
                held.fill(records)
        return held

    def _outputs(self, source: Source, rows: np.ndarray, column: Column) -> Outputs:
        if not isinstance(source, Trials):
            return super()._outputs(source, rows, column)
        embeddings = self.embeddings(source.clips, source.pairs[rows])
        return embeddings.compared(self.subject, source, self.seed, source.usable(rows, embeddings.rows), column)

    def measure(
        self,
        source: Source,
        measure: Measure,
        task: str,
        rows: np.ndarray | None = None,
        key: str | None = None,
        column: Column = "logits",
    ) -> Records:
        if not isinstance(source, Trials):
            return super().measure(source, measure, task, rows, key, column)
        rows = np.arange(len(source)) if rows is None else rows
        embeddings = self.embeddings(source.clips, source.pairs[rows])
        if not len(rows := source.usable(rows, embeddings.rows)):
            raise source.nothing_readable()
        parts = []
        for part in np.split(rows, range(_TRIALS_AT_ONCE, len(rows), _TRIALS_AT_ONCE)):
            found = measure(embeddings.compared(self.subject, source, self.seed, part, column))
            parts.append({"row": part} | {name: values.cpu().numpy() for name, values in found.items()})
        return joined(parts)


def embeddings_of(runner: Runner, clips: Source, rows: np.ndarray | None = None) -> Embeddings:
    assert isinstance(runner, TrialRunner)
    return runner.embeddings(clips, rows)
