"""What a repair learns from a pool: the answers, and the ranker's belief about the other inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.label_arrays import UNLABELLED, Label, equal, is_known
from sorespot.core.model import Subject
from sorespot.features.repair.objective import Objective
from sorespot.features.repair.parts import Part
from sorespot.features.repair.retraining import Remedy, Step
from sorespot.features.select import Ranking

_SHARPENING = 2  # of the belief, where it is a target
_LEAST_GAIN = 0.005  # in accuracy, that the belief must promise over the model
_POOL_INPUTS = 3  # in a step, for each clean one
_EPOCHS = 7
_FEWEST_INPUTS = 400  # of the pool; with fewer, each is drilled no harder than among so many
_MIX_PRIOR = 1.0  # inputs of each class, towards an even mix
_MOST_TUNING = 128


@dataclass(frozen=True)
class Teacher:
    """The belief about a pool, after the answers that may be trained on."""

    ranking: Ranking
    answers: Mapping[int, Label]

    def belief(self, rows: np.ndarray, classes: int) -> Tensor:
        assert self.ranking.belief
        return self.ranking.belief[np.searchsorted(self.ranking.rows, rows)].table(classes)

    @cached_property
    def rows(self) -> np.ndarray:
        """Those that it knows well enough to teach. Beside encoders, that is not so of the ones that they never saw."""
        return self.ranking.advice.rows if self.ranking.advice else self.ranking.rows

    @cached_property
    def objection(self) -> str:
        """Why it is no better than the model, if so."""
        ranking = self.ranking
        belief = ranking.belief
        assert belief
        # The belief about an answered input is cross-fitted, so every answer can test it.
        y = np.array([self.answers.get(row, UNLABELLED) for row in ranking.rows.tolist()])
        differs = belief.classes[:, 0] != ranking.predicted
        mended = int((differs & (belief.classes[:, 0] == y)).sum())
        broken = int((differs & (ranking.predicted == y)).sum())
        if broken > mended:
            return f"where the two differ, {broken} answers side with the model and {mended} with its teacher"
        promised = (belief.chances[:, 0] - belief.chance_of(ranking.predicted))[np.isin(ranking.rows, self.rows)].mean()
        if promised < _LEAST_GAIN:
            return f"its teacher would change {differs.mean():.1%} of the answers, and expects to gain little by that"
        return ""


def _log_mix(targets: Tensor) -> Tensor:
    counts = targets.sum(0) + _MIX_PRIOR
    return (counts / counts.sum()).log()


@dataclass(frozen=True)
class Lesson:
    """Inputs of the pool, and what to learn of each."""

    part: Part
    """Its `y` is the answer, or else the likeliest class."""
    is_answer: np.ndarray
    confidence: Tensor
    targets: Tensor
    offset: Tensor
    """Added to the logits in training, so that the pool's mix of classes is not learnt (logit adjustment)."""

    @classmethod
    def of(cls, subject: Subject, part: Part, teacher: Teacher | None, clean: Tensor) -> "Lesson":
        """`part` has the answers, and `clean` the labels of the other inputs that are trained on."""
        head = subject.head
        is_answer = is_known(part.y.cpu().numpy())
        targets = head.certainty(part.y.clamp_min(0))
        confidence = torch.ones_like(targets[:, 0])
        if teacher and not is_answer.all():
            belief = teacher.belief(part.rows[~is_answer], targets.shape[1]).to(targets)
            confidence[~is_answer] = belief.amax(1)
            targets[~is_answer] = (_SHARPENING * belief.log()).softmax(1)
        offset = torch.zeros_like(targets[0])
        if subject.task.chooses_one_class:
            offset = _log_mix(targets) - _log_mix(head.certainty(clean))
        return cls(part.labelled(head.likeliest(targets)), is_answer, confidence, targets, offset)

    @cached_property
    def x(self) -> Tensor:
        return self.part.source.read(self.part.rows).x.to(self.targets.device)

    def loss(self, objective: Objective, logits: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        return self.confidence[rows] * objective.loss(logits + self.offset, self.targets[rows])

    def learnt(self, student: Subject) -> float:
        """The share of some of its inputs that get their class."""
        some = slice(None, None, 1 + len(self.part) // _MOST_TUNING)
        return 1 - float(student.head.is_wrong(student.predict(self.x[some]), self.part.y[some]).float().mean())

    def remedy(self, is_large: bool) -> Remedy:
        """A small network takes many steps, and a handful of answers must not be drilled at each."""
        size = len(self.part)
        weight = 1 if is_large else min(1, size / _FEWEST_INPUTS)
        passes = _POOL_INPUTS if is_large else 1

        def loss(step: Step) -> Tensor:
            rows = step.views.next_rows(self.x, min(size, passes * len(step.clean)))
            logits = step.logits_of(step.views.varied(self.x, rows))
            return weight * passes * self.loss(step.objective, logits, rows).mean()

        return Remedy(
            "fine-tune",
            loss,
            passes,
            seconds=45 if is_large else 8,
            keeps_clean=is_large,
            uses_views=True,
            enough_inputs=_EPOCHS * size / passes,
        )


def teachable(y: np.ndarray, teacher: Teacher | None) -> np.ndarray:
    """Which rows of the pool there is something to learn of. `y` has its answers."""
    is_believed = np.zeros(len(y), bool)
    if teacher and not teacher.objection:
        is_believed[teacher.rows] = True
    return is_known(y) | (is_believed & equal(y, UNLABELLED))
