"""What `drift` sees of the inputs: a sample of both sides in full, and a score for every row of the pool."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.model import Subject
from sorespot.core.model.pooled_neurons import profiled_neurons
from sorespot.core.neural.novelty import Seen, doubt_of
from sorespot.core.neural.repeats import Looks
from sorespot.core.passes import Runner
from sorespot.core.passes.table import Column, block_rows
from sorespot.core.randomness import projected
from sorespot.core.stats.clusters import Clusters
from sorespot.features.drift.comparison import Comparison

_MOST_COMPARED = 2000  # of each side
_WIDEST = 2048
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Read:
    rows: np.ndarray
    seen: Seen
    answers: Tensor
    """(rows, classes): 1 where the model names the class."""


@dataclass(frozen=True)
class Side:
    source: Source
    model: Runner | None
    """None where it has not answered both sides."""
    viewer: Runner
    shown: Source
    """The same rows, as the viewer takes them."""

    @classmethod
    def both(cls, runner: Runner, encoder: Subject | None, *sources: Source) -> list["Side"]:
        is_answered = all(runner.subject.answers(source).all() for source in sources)
        if not is_answered:
            notices.skip("the model's doubt and class mix", "they need its predictions for every input of both sides")
        viewer = Runner(encoder, runner.seed, runner.cached) if encoder else runner.viewing
        if not viewer.subject.encoder.can("neurons"):
            notices.skip("neurons", "none can be read, so only coarse differences show. An --encoder would do better")
        model = runner if is_answered else None
        return [cls(one, model, viewer, one.for_medium(encoder.medium) if encoder else one) for one in sources]

    def _parts(self, rows: np.ndarray) -> Read:
        def column(runner: Runner, source: Source, name: Column, rows: np.ndarray) -> tuple[np.ndarray, Tensor]:
            found = runner.table(source).read(runner.subject, source, rows, name)
            return found.rows, found.values.nan_to_num(0, 0, 0).cpu()

        embedder = self.model if self.model and self.shown is self.source else self.viewer
        columns = [column(embedder, self.shown, "embedding", rows)]
        columns.append(column(self.viewer, self.shown, "profile", columns[0][0]))
        columns += [column(self.model, self.source, "logits", columns[1][0])] if self.model else []
        self.source.skipped |= self.shown.skipped
        rows = columns[-1][0]
        embedding, profile, *logits = (values[torch.from_numpy(np.isin(own, rows))] for own, values in columns)
        doubt = answers = profile[:, :0]
        if self.model and len(rows):
            head = self.model.subject.head
            answers = head.certainty(decided := head.decide(logits[0].to(self.model.subject.device))).cpu()
            doubt = doubt_of(logits[0]) if decided.ndim == 1 else -logits[0].abs().amin(1, keepdim=True)
        return Read(rows, Seen(doubt, projected(embedding, _WIDEST), profile), answers)

    def reads(self, rows: np.ndarray) -> Iterator[Read]:
        size = min(_ROWS_AT_ONCE, block_rows(self.viewer.subject))
        parts = notices.track(np.split(rows, range(size, len(rows), size)), self.source.name)
        return (read for read in map(self._parts, parts) if len(read.rows))

    def sample(self, role: str) -> Read:
        if len(self.source) > _MOST_COMPARED:
            notices.skip(
                f"the whole {role}", f"the test and the share rest on {_MOST_COMPARED:,} of its inputs, at random"
            )
        if not (reads := list(self.reads(self.viewer.sample(self.source, _MOST_COMPARED, "drift")))):
            raise self.source.nothing_readable()
        return _joined(reads)


def _joined(reads: list[Read]) -> Read:
    seen = Seen(*map(torch.cat, zip(*(vars(read.seen).values() for read in reads))))
    return Read(np.concatenate([read.rows for read in reads]), seen, torch.cat([read.answers for read in reads]))


def compare_sides(pool: Side, reference: Side, column: str | None) -> tuple[Comparison, np.ndarray]:
    """With the rows of the sample, the pool's first. A side without the `column` has its clusters found."""
    samples = [pool.sample("pool"), reference.sample("reference")]
    whole, viewer = _joined(samples), pool.viewer.subject
    in_pool, profile = np.arange(len(whole.rows)) < len(samples[0].rows), whole.seen.profile
    looks = Looks(profile, len(profiled_neurons(viewer)), len(viewer.medium.properties))
    numbers, named = looks.repeats(looks(profile)), 0
    for side, sample, here in zip((pool, reference), samples, (in_pool, ~in_pool)):
        if column and side.source.can_group_by(column):
            named += 1
            groups = side.source.grouped(column, np.arange(len(side.source)))[sample.rows]
            numbers[here] = named * len(numbers) + np.unique(groups, return_inverse=True)[1]
        elif column:
            notices.skip("--cluster", f"{side.source.name} has no column {column}, so its repeated shots were sought")
    properties = profile[:, -len(viewer.medium.properties) :]
    return Comparison(
        whole.seen, whole.answers, properties, in_pool, Clusters(numbers), named == 2, pool.viewer.seed
    ), whole.rows


@dataclass(frozen=True)
class Scored:
    """Every row of the pool that can be read, in order."""

    rows: np.ndarray
    scores: np.ndarray
    groups: np.ndarray
    """From 1, the largest first; 0 for an input that is not among the strange."""

    @classmethod
    def of(cls, pool: Side, comparison: Comparison, sampled: np.ndarray) -> "Scored":
        novelty, here = comparison.novelty, comparison.in_pool

        def nearest_group(points: Tensor) -> np.ndarray:
            return (points @ comparison.group_centres.T).argmax(1).numpy()

        parts = [(sampled, novelty.scores[here], nearest_group(novelty.points[: len(sampled)]))]
        for read in pool.reads(np.setdiff1d(np.arange(len(pool.source)), sampled)):
            parts.append((read.rows, novelty.scores_of(read.seen), nearest_group(novelty.placed(read.seen))))
        rows, scores, nearest = map(np.concatenate, zip(*parts))
        is_strange, order = scores >= comparison.least_strange, np.argsort(rows)
        rank = np.argsort(-np.bincount(nearest, is_strange), kind="stable").argsort() + 1
        return cls(rows[order], scores[order], (rank[nearest] * is_strange)[order])
