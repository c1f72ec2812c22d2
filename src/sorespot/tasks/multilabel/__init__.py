"""Several labels for each input, each of which applies or not."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sorespot.core.card import Card
from sorespot.core.data.guessing import class_names
from sorespot.core.medium import Medium
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.head import Head
from sorespot.core.model.scores import are_probabilities, have_unit_length
from sorespot.core.task import Sign
from sorespot.features.select.ranking import Ranker
from sorespot.tasks.base import SingleInputs, check_threshold
from sorespot.tasks.multilabel.card_check import LabelCheck
from sorespot.tasks.multilabel.gate import LabelGate, LabelMatches
from sorespot.tasks.multilabel.head import LabelHead
from sorespot.tasks.multilabel.labels import NONE, label_names
from sorespot.tasks.multilabel.ranker import of_label_sets
from sorespot.tasks.multilabel.scorecard import LabelScorecard

_FEWEST_TELLING_OUTPUTS = 6
"""Fewer logits than this may all lie in 0..1 by chance."""


class LabelRanker(Ranker):
    rank = staticmethod(of_label_sets)


class MultiLabel(SingleInputs):
    model_noun = "a multi-label model"
    output_noun = "labels"
    threshold_meaning = "A label applies where its probability is above this."
    cannot: ClassVar[Mapping[str, str]] = {
        **SingleInputs.cannot,
        **dict.fromkeys(("datis", "dsa", "mdsa"), "needs one class for each input. Use --method auto."),
        "--cost": 'needs one class for each input. Set a rule for a label, as in "recall[LABEL]>=0.95".',
        "diagnose": "needs one class for each input. `sorespot evaluate` shows where a multi-label model is weak.",
        "explain": "needs one class for each input. `sorespot evaluate` shows where a multi-label model is weak.",
        "unknown classes": "need one class for each input.",
        "suspected labels": "need one class for each input.",
    }
    shortest_sound = 0
    matches = LabelMatches
    gate = LabelGate
    card_check = LabelCheck
    parts = (LabelScorecard, LabelRanker, *SingleInputs.parts)

    def check_keys(self, card: Card) -> None:
        given = card.threshold
        for value in given.values() if isinstance(given, dict) else given if isinstance(given, tuple) else [given]:
            check_threshold(value, "probability", 0)
        if any(";" in name or name == NONE for name in (*(card.classes or ()), *card.names.values())):
            raise ValueError('classes: ";" joins the labels of an input, and "_none" means none. Rename that label.')

    def question(self, medium: Medium) -> str:
        return "Which labels apply?"

    def head(self, encoder: Encoder) -> Head:
        return LabelHead.of(encoder)

    def sign(self, encoder: Encoder) -> Sign | None:
        scores = encoder.probed
        width = encoder.probed.shape[1]
        if encoder.ending == "sigmoid" and width > 1:
            return Sign(self, f"it ends in {width} independent sigmoids", True)
        if encoder.ending or are_probabilities(scores) or have_unit_length(scores) or width < _FEWEST_TELLING_OUTPUTS:
            return None
        is_within = scores.min() >= 0 and scores.max() <= 1
        return Sign(self, f"its {width} outputs lie in 0..1 and do not sum to 1", False) if is_within else None

    def recognised(self, encoder: Encoder, data: Any) -> str | None:
        if encoder.card.output == "auto" and (sign := self.sign(encoder)) and sign.is_clear:
            return sign.seen
        if encoder.ending not in ("softmax", "log_softmax") and label_names(data, encoder.probed.shape[1]) is not None:
            return "the data gives an input several labels"
        return None

    def output_names(self, encoder: Encoder, data: Any) -> list[str]:
        width = encoder.probed.shape[1]
        return names if len(names := label_names(data, width) or class_names(data)) == width else []
