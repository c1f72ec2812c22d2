"""What `drift` sees of the inputs: a sample of both sides in full, and a score for every row of the pool."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import InputError, count
from sorespot.core.matching import IF_SEPARATE
from sorespot.core.model import Subject
from sorespot.core.model.pooled_neurons import profiled_neurons
from sorespot.core.neural.novelty import Seen, doubt_of
from sorespot.core.neural.repeats import Looks
from sorespot.core.passes import Runner
from sorespot.core.passes.table import Column, block_rows
from sorespot.core.randomness import projected
from sorespot.core.stats.clusters import FEWEST_CLUSTERS, Clusters
from sorespot.features.drift.comparison import Comparison
from sorespot.features.drift.outage import Outage, Stuck
from sorespot.features.drift.outcome import Outcome

_MOST_COMPARED = 2000  # of each side
_WIDEST = 2048  # a wider embedding is projected to this
_ROWS_AT_ONCE = 4096
_LEAST_STUCK_SCORE = 9  # stuck inputs score above this, and above all others


@dataclass(frozen=True)
class Read:
    rows: np.ndarray
    seen: Seen
    answers: Tensor
    """(rows, classes): 1 where the model names the class."""


@dataclass(frozen=True)
class _Column:
    """One column of a table of outputs, for the rows that have it."""

    rows: np.ndarray
    values: Tensor

    @classmethod
    def read(cls, runner: Runner, source: Source, name: Column, rows: np.ndarray) -> "_Column":
        found = runner.table(source).read(runner.subject, source, rows, name)
        return cls(found.rows, found.values.nan_to_num(0, 0, 0).cpu())

    def of(self, rows: np.ndarray) -> Tensor:
        return self.values[torch.from_numpy(np.isin(self.rows, rows))]


def _doubt_and_answers(subject: Subject, logits: Tensor) -> tuple[Tensor, Tensor]:
    """With several labels for an input, the doubt is that of the label nearest to its threshold."""
    decided = subject.head.decide(logits.to(subject.device))
    doubt = doubt_of(logits) if decided.ndim == 1 else -logits.abs().amin(1, keepdim=True)
    return doubt, subject.head.certainty(decided).cpu()


def _tell_if_blind(viewer: Runner) -> None:
    if not viewer.subject.encoder.can("neurons"):
        notices.skip("neurons", "none can be read, so only coarse differences show. An --encoder would do better")


@dataclass(frozen=True)
class Side:
    """The pool or the reference."""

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
        _tell_if_blind(viewer)
        model = runner if is_answered else None
        return [cls(one, model, viewer, one.for_medium(encoder.medium) if encoder else one) for one in sources]

    @classmethod
    def without_answers(cls, viewer: Runner, *sources: Source) -> list["Side"]:
        """For a model that gives no row of scores."""
        notices.skip("the model's doubt and class mix", "they need one answer for each input")
        _tell_if_blind(viewer)
        return [cls(one, None, viewer, one.for_medium(viewer.subject.medium)) for one in sources]

    def _read(self, rows: np.ndarray) -> Read:
        """What the test needs of those rows. A row is kept only if every column has it."""
        embedder = self.model if self.model and self.shown is self.source else self.viewer
        embedding = _Column.read(embedder, self.shown, "embedding", rows)
        profile = _Column.read(self.viewer, self.shown, "profile", embedding.rows)
        logits = _Column.read(self.model, self.source, "logits", profile.rows) if self.model else None
        self.source.skipped |= self.shown.skipped

        rows = logits.rows if logits else profile.rows
        doubt = answers = profile.of(rows)[:, :0]
        if self.model and logits and len(rows):
            doubt, answers = _doubt_and_answers(self.model.subject, logits.of(rows))
        return Read(rows, Seen(doubt, projected(embedding.of(rows), _WIDEST), profile.of(rows)), answers)

    def reads(self, rows: np.ndarray) -> Iterator[Read]:
        size = min(_ROWS_AT_ONCE, block_rows(self.viewer.subject))
        parts = notices.track(np.split(rows, range(size, len(rows), size)), self.source.name)
        return (read for read in map(self._read, parts) if len(read.rows))

    def sample(self, role: str) -> tuple[list[Read], int]:
        """Those rows of a sample that can be used, and how many were tried."""
        if len(self.source) > _MOST_COMPARED:
            notices.skip(
                f"the whole {role}", f"the test and the share rest on {_MOST_COMPARED:,} of its inputs, at random"
            )
        rows = self.viewer.sample(self.source, _MOST_COMPARED, "drift")
        return list(self.reads(rows)), len(rows)


def _joined(reads: list[Read]) -> Read:
    seen = Seen(*map(torch.cat, zip(*(vars(read.seen).values() for read in reads))))
    return Read(np.concatenate([read.rows for read in reads]), seen, torch.cat([read.answers for read in reads]))


def _named_clusters(
    sides: Sequence[Side], rows: np.ndarray, in_pool: np.ndarray, found: np.ndarray, column: str | None
) -> tuple[np.ndarray, bool]:
    """Each row's cluster, and whether all are named. A side without the `column` keeps those that were `found`."""
    numbers = found.copy()
    named = 0
    for side, here in zip(sides, (in_pool, ~in_pool)):
        if column and side.source.can_group_by(column):
            named += 1
            groups = side.source.grouped(column, np.arange(len(side.source)))[rows[here]]
            numbers[here] = named * len(numbers) + np.unique(groups, return_inverse=True)[1]
        elif column:
            notices.skip("--cluster", f"{side.source.name} has no column {column}, so its repeated shots were sought")
    return numbers, named == len(sides)


@dataclass(frozen=True)
class Sample:
    """Of both sides, the pool's rows first."""

    rows: np.ndarray
    in_pool: np.ndarray
    stuck: Stuck
    outcome: Outcome

    @classmethod
    def of(cls, pool: Side, reference: Side, column: str | None) -> "Sample":
        field, tried = pool.sample("pool")
        known, tried_known = reference.sample("reference")
        if not known:
            raise reference.source.nothing_readable()
        whole = _joined([*field, *known])
        in_pool = np.arange(len(whole.rows)) < sum(len(read.rows) for read in field)
        viewer = pool.viewer.subject
        properties = len(viewer.medium.properties)
        looks = Looks(whole.seen.profile, len(profiled_neurons(viewer)), properties)
        found = looks.repeats(placed := looks(whole.seen.profile))
        stuck = Stuck.of(looks, placed, found, in_pool)
        outage = Outage(
            tried=tried,
            unusable=tried - int(in_pool.sum()),
            reason=next(iter(pool.source.skipped.values()), ""),
            unusable_in_reference=1 - (~in_pool).sum() / tried_known,
            repeats=[len(places) for places in stuck.places],
        )
        numbers, are_given = _named_clusters((pool, reference), whole.rows, in_pool, found, column)
        kept = stuck.in_sample < 0
        comparison = Comparison(
            seen=whole.seen[kept],
            answers=whole.answers[torch.from_numpy(kept)],
            properties=whole.seen[kept].profile[:, -properties:],
            in_pool=in_pool[kept],
            first_clusters=Clusters(numbers[kept]),
            are_given=are_given,
            seed=pool.viewer.seed,
            repeats=found[kept],
        )
        return cls(whole.rows, in_pool, stuck, Outcome(_if_testable(comparison, outage), outage))

    @property
    def compared(self) -> np.ndarray:
        """The rows of the pool that the comparison has."""
        return self.rows[self.in_pool & (self.stuck.in_sample < 0)]


def _if_testable(comparison: Comparison, outage: Outage) -> Comparison | None:
    """The comparison, if it has enough clusters. Too few are refused, unless an outage already gives the verdict."""
    fewest = min(comparison.on_each_side(comparison.clusters)) if comparison.in_pool.any() else 0
    if fewest >= FEWEST_CLUSTERS:
        return comparison
    if outage.failed:
        notices.skip("the rest of the pool", f"it takes {FEWEST_CLUSTERS} distinct inputs on each side to compare them")
        return None
    cure = "" if comparison.are_given else f" Repeated shots and copies count as one. {IF_SEPARATE}"
    raise InputError(
        f"the data cannot tell: one side has only {count(fewest, 'cluster')} of inputs, and it takes "
        f"{FEWEST_CLUSTERS}. Give more scenes.{cure}"
    )


@dataclass(frozen=True)
class Scored:
    """Every row of the pool that can be read, in order."""

    rows: np.ndarray
    scores: np.ndarray
    groups: np.ndarray
    """From 1, the largest first; 0 for an input that is not among the strange."""
    is_stuck: np.ndarray

    @classmethod
    def of(cls, pool: Side, sample: Sample) -> "Scored":
        comparison = sample.outcome.comparison
        sampled = sample.rows[sample.in_pool]
        parts = [(sampled, sample.stuck.in_sample[sample.in_pool], *_scores_in_sample(sample))]
        for read in pool.reads(np.setdiff1d(np.arange(len(pool.source)), sampled)):
            parts.append((read.rows, sample.stuck.among(read.seen.profile), *_further_scores(comparison, read.seen)))
        rows, stuck, scores, nearest = map(np.concatenate, zip(*parts))
        is_stuck = stuck >= 0
        is_strange = is_stuck | (scores >= (comparison.least_strange if comparison else np.inf))
        scores = np.where(is_stuck, scores.max(initial=_LEAST_STUCK_SCORE) + 1, scores)
        group = np.where(is_stuck, stuck, len(sample.stuck.places) + nearest)
        strange_members = np.bincount(group, is_strange)
        rank = np.argsort(-strange_members, kind="stable").argsort() + 1
        order = np.argsort(rows)
        return cls(rows[order], scores[order], np.where(is_strange, rank[group], 0)[order], is_stuck[order])


def _scores_in_sample(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """For the pool's rows, each one's score and nearest group. They are 0 for a row that was not compared."""
    is_compared = sample.stuck.in_sample[sample.in_pool] < 0
    scores = np.zeros(len(is_compared), np.float32)
    nearest = np.zeros(len(is_compared), int)
    if comparison := sample.outcome.comparison:
        scores[is_compared] = comparison.novelty.scores[comparison.in_pool]
        nearest[is_compared] = comparison.nearest_group(comparison.novelty.points[comparison.in_pool])
    return scores, nearest


def _further_scores(comparison: Comparison | None, seen: Seen) -> tuple[np.ndarray, np.ndarray]:
    """The same, for rows outside the sample."""
    if not comparison:
        return np.zeros(len(seen.profile), np.float32), np.zeros(len(seen.profile), int)
    return comparison.novelty.scores_of(seen), comparison.nearest_group(comparison.novelty.placed(seen))
