"""A pool as a repair meets it: split, believed, and turned into a lesson."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sorespot.core import notices
from sorespot.core.data.label_arrays import UNLABELLED, is_answered, is_known, label_at
from sorespot.core.data.labelled import Labelled
from sorespot.core.encoders import Pretrained
from sorespot.core.matching import clusters_among
from sorespot.features.repair import parts
from sorespot.features.repair.answers import Rounds
from sorespot.features.repair.holdout import HoldoutSplit, Split
from sorespot.features.repair.parts import Part
from sorespot.features.repair.pool_split import PoolSplit, held_count
from sorespot.features.repair.teacher import Lesson, Teacher, teachable
from sorespot.features.repair.vetting import Vetting, vet
from sorespot.features.select import Ranking, RankingRequest, auto

_MOST_TAUGHT = 20_000


@dataclass(frozen=True)
class Vetted:
    answers: Vetting
    audit: Vetting

    @classmethod
    def of(cls, holdout: HoldoutSplit, data: Part, rounds: Rounds, are_trusted: bool) -> "Vetted":
        def vetted(known: Labelled, are_picks: bool) -> Vetting:
            if are_trusted or not len(known.rows):
                return Vetting(is_borne_out=are_trusted)
            return vet(holdout.runner.subject, holdout.judging("answers", known, known.rows), are_picks, data)

        if are_trusted:
            notices.skip("the answers", "--trust-answers takes them as right")
        return cls(vetted(rounds.answers, not rounds.at_random), vetted(rounds.audited, not rounds.is_audit_fair))

    @property
    def objection(self) -> str:
        return self.audit.objection or self.answers.objection

    @property
    def refusal(self) -> str:
        """Why nothing should be trained on these answers, if so."""
        return next((one.objection for one in (self.audit, self.answers) if one.is_refused), "")

    @property
    def is_borne_out(self) -> bool:
        return self.answers.is_borne_out or self.audit.is_borne_out

    @property
    def is_doubted(self) -> bool:
        """Whether they are not borne out, though they are enough for that."""
        return not self.is_borne_out and (self.answers.could_tell or self.audit.could_tell)


def _ranked(holdout: HoldoutSplit, split: Split, rounds: Rounds, encoders: Sequence[Pretrained]) -> Ranking:
    """Only labels that may be trained on go into the belief."""
    known = split.trainable
    y = holdout.runner.subject.classes.blank(len(known.source))
    y[known.rows] = known.y.cpu().numpy()
    pool = rounds.answers.source
    return auto(RankingRequest(holdout.runner, pool, Labelled(known.source, y), encoders=encoders, wants_all=True))


def _teacher(ranking: Ranking, y: np.ndarray, trainable: np.ndarray) -> Teacher | None:
    """None for a task whose ranker has no belief."""
    if ranking.belief is None:
        return None
    answers = {row: label_at(y, row) for row in trainable[is_answered(y[trainable])].tolist()}
    revised = ranking.given(answers)
    if revised.advice:
        revised.advice.tell()
    return Teacher(revised, answers)


def _lesson(
    holdout: HoldoutSplit, split: Split, known: Labelled, rows: np.ndarray, teacher: Teacher | None
) -> Lesson | None:
    """Of as many of the rows as fit in memory, the answered ones first."""
    subject = holdout.runner.subject
    rows = rows[teachable(known.y, teacher)[rows]]
    rows = rows[np.argsort(~is_known(known.y[rows]), kind="stable")]
    room = subject.budget.inputs("learning from the pool", len(rows), megabytes=parts.MOST_MEGABYTES)
    room = subject.budget.cut("learning from the pool", room, _MOST_TAUGHT)
    part = holdout.admit_pool(known, np.sort(rows[:room])) if len(rows) else None
    return Lesson.of(subject, part, teacher, split.trainable.y) if part else None


@dataclass(frozen=True)
class Pool:
    rounds: Rounds
    vetted: Vetted
    teacher: Teacher | None
    lesson: Lesson | None
    """None where there is nothing to learn."""
    held: Part | None
    """A random sample of its clusters, with the answers that happen to be among them."""
    audit: Part | None
    """Its answered rows."""

    @classmethod
    def of(
        cls, holdout: HoldoutSplit, split: Split, rounds: Rounds, vetted: Vetted, encoders: Sequence[Pretrained]
    ) -> "Pool":
        runner = holdout.runner
        source = rounds.answers.source
        ranking = _ranked(holdout, split, rounds, encoders)
        column = holdout.cluster if source.can_group_by(holdout.cluster) else None
        clusters = clusters_among(runner, source, np.arange(len(source)), column, np.full(len(source), UNLABELLED))
        count = held_count(len(source), float(ranking.score.mean()), rounds.at_random)
        parted = PoolSplit.of(source, clusters, count, rounds.reserved, runner.seed)
        held = holdout.hold_out(rounds.everything, parted.held, clusters)
        teacher = _teacher(ranking, rounds.answers.y, parted.trainable)
        lesson = _lesson(holdout, split, rounds.answers, parted.trainable, teacher)
        audited = rounds.audited.rows
        audit = holdout.judging("audit", rounds.audited, audited) if len(audited) else None
        return cls(rounds, vetted, teacher, lesson, held, audit)

    @cached_property
    def declined(self) -> str:
        """Why nothing is learnt from its unlabelled inputs, if so."""
        return self.teacher.objection if self.teacher else "a model for this task learns only from answers"
