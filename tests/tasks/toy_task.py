"""A task that the product has never met: one output, rounded to a grade. It is all that a new task's folder holds."""

import torch

from sorespot.core.data.classes import Classes
from sorespot.tasks.base import SingleInputs
from sorespot.tasks.classification.card_check import ClassCheck
from sorespot.tasks.classification.head import ClassHead
from sorespot.tasks.classification.scorecard import ClassScorecard

GRADES = ("low", "middle", "high")


class GradeHead(ClassHead):
    def logits(self, outputs):
        return -4 * (outputs - torch.arange(len(GRADES))).square()


class GradeScorecard(ClassScorecard):
    MEASURES = (*ClassScorecard.MEASURES, "near_misses")

    def measure(self, name):
        return (
            (abs(self.matches.answer - self.matches.truth) == 1).mean()
            if name == "near_misses"
            else super().measure(name)
        )


class Grading(SingleInputs):
    model_noun, output_noun, threshold_meaning = "a grader", "grades", ""
    cannot = {**SingleInputs.cannot, "diagnose": "needs classes without an order."}  # noqa: RUF012
    card_check = ClassCheck
    parts = (GradeScorecard, *SingleInputs.parts)

    def head(self, encoder):
        return GradeHead(Classes(GRADES))

    def output_names(self, encoder, data):
        return None
