"""One class of many for each input."""

from typing import Any

from sorespot.core.data.guessing import class_names
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.head import Head
from sorespot.tasks.base import SingleInputs
from sorespot.tasks.classification.card_check import ClassCheck
from sorespot.tasks.classification.head import ClassHead
from sorespot.tasks.classification.scorecard import ClassScorecard


class Classification(SingleInputs):
    model_noun = "a classifier"
    output_noun = "classes"
    threshold_meaning = "The second class is chosen where its probability is above this."
    chooses_one_class = True
    card_check = ClassCheck
    parts = (ClassScorecard, *SingleInputs.parts)

    def head(self, encoder: Encoder) -> Head:
        return ClassHead.of(encoder)

    def output_names(self, encoder: Encoder, data: Any) -> list[str]:
        return names if len(names := class_names(data)) == max(2, encoder.probed.shape[1]) else []
