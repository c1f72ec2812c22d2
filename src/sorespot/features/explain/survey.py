"""The one pass over the inputs in which concepts are sought."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.concepts.stage import Stage
from sorespot.core.data import Source
from sorespot.core.data.hashing import content_hashes
from sorespot.core.data.labelled import Labelled
from sorespot.core.passes import Runner

_SECONDS = 20
_FEWEST_INPUTS = 200
_MOST_INPUTS = 3000
_MOST_VALUES = 250_000_000  # of the stage, at two bytes each


@dataclass(frozen=True)
class Seen:
    """What a pass shows of some rows of one source."""

    rows: np.ndarray
    logits: Tensor
    properties: np.ndarray
    """(rows, the medium's properties and casts)"""
    hashes: list[str]
    values: Tensor
    """As they enter the last stage. It is empty where the model has none."""

    def __getitem__(self, places: np.ndarray) -> "Seen":
        hashes = [self.hashes[place] for place in places.tolist()]
        return Seen(self.rows[places], self.logits[places], self.properties[places], hashes, self.values[places])


def passes_over(runner: Runner, stage: Stage | None, source: Source, rows: np.ndarray) -> Iterator[Seen]:
    """A batch at a time. Rows that cannot be read or answered are left out."""
    subject = runner.subject
    size = subject.encoder.read_size
    for batch in notices.track(source.batches(rows, size), "explaining", -(-len(rows) // size)):
        if stage:
            logits, values = stage.trace(batch.x)
            is_answered = logits.isfinite().all(1).cpu().numpy()
            logits = logits[is_answered]
            values = values[is_answered]
        else:
            outputs = runner.table(source).read(subject, source, batch.rows, "logits")
            is_answered = np.isin(batch.rows, outputs.rows)
            logits = outputs.logits
            values = torch.zeros(len(outputs.rows), 0)
        if not is_answered.any():
            continue
        batch = batch.only(is_answered)
        measured = source.medium.measured(batch.x, batch.lengths, batch.sizes) | source.medium.casts(batch.x)
        properties = torch.stack(list(measured.values()), 1).cpu().numpy()
        yield Seen(batch.rows, logits, properties, content_hashes(source.medium, batch.x), values.bfloat16().cpu())


@dataclass(frozen=True)
class Survey:
    """A sample of DATA, and then one of the training data. A "place" in it counts through both."""

    runner: Runner
    stage: Stage | None
    sources: Sequence[Source]
    source_of: np.ndarray
    """For each place, 0 for DATA and 1 for the training data."""
    y: np.ndarray
    seen: Seen

    @classmethod
    def of(cls, runner: Runner, stage: Stage | None, parts: Sequence[Labelled]) -> "Survey":
        batches: list[Seen] = []
        source_of: list[int] = []
        y = []
        for number, (known, size) in enumerate(zip(parts, _sizes(runner, stage, parts))):
            rows = runner.sample(known.source, size, "concepts", known.rows, known.y)
            own = list(passes_over(runner, stage, known.source, rows))
            if not own:
                raise known.source.nothing_readable()
            batches += own
            y += [known.y[seen.rows] for seen in own]
            source_of += [number] * sum(len(seen.rows) for seen in own)
        sources = [known.source for known in parts]
        return cls(runner, stage, sources, np.array(source_of), np.concatenate(y), _joined(batches))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def is_of_data(self) -> np.ndarray:
        return np.asarray(self.source_of == 0)

    @cached_property
    def answers(self) -> np.ndarray:
        return self.runner.subject.head.decide(self.seen.logits).cpu().numpy()

    def lead(self, label: int) -> np.ndarray:
        """The model's log-odds for that class, at each place."""
        logits = self.seen.logits
        labels = torch.full((len(logits),), label, device=logits.device)
        return -self.runner.subject.head.log_odds(logits, labels).cpu().numpy()

    def by_source(self, places: np.ndarray) -> Iterator[tuple[Source, np.ndarray]]:
        """Each source, and which of these places are of it."""
        for number, source in enumerate(self.sources):
            if (is_its := self.source_of[places] == number).any():
                yield source, is_its

    def inputs(self, places: np.ndarray) -> Tensor:
        """Read again, in that order."""
        x = torch.zeros(len(places), *self.sources[0].medium.shape)
        for source, is_its in self.by_source(places):
            rows = self.seen.rows[places[is_its]]
            batch = source.read(np.unique(rows))
            x[is_its] = batch.x[np.searchsorted(batch.rows, rows)]
        return x


def _sizes(runner: Runner, stage: Stage | None, parts: Sequence[Labelled]) -> list[int]:
    """DATA comes first, as it has to be read anyway. The training data gets at least a third."""
    subject = runner.subject
    room = min(_MOST_INPUTS, max(_FEWEST_INPUTS, subject.budget.passes(_SECONDS)))
    if stage:
        room = min(room, max(_FEWEST_INPUTS, _MOST_VALUES // stage.trace(subject.medium.probes(1))[1].numel()))
    wanted = [len(known.rows) for known in parts]
    of_train = min(sum(wanted[1:]), max(room // 3, room - wanted[0]))
    sizes = [min(wanted[0], room - of_train), of_train][: len(parts)]
    subject.budget.cut("the search for concepts", sum(wanted), sum(sizes))
    return sizes


def _joined(batches: Sequence[Seen]) -> Seen:
    return Seen(
        np.concatenate([seen.rows for seen in batches]),
        torch.cat([seen.logits for seen in batches]),
        np.concatenate([seen.properties for seen in batches]),
        [content_hash for seen in batches for content_hash in seen.hashes],
        torch.cat([seen.values for seen in batches]),
    )
