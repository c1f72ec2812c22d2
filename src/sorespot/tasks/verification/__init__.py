"""Same or different: a model gives embeddings, and is judged on trials, which are pairs of inputs."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from sorespot.core.card import Card
from sorespot.core.data import open_data
from sorespot.core.data.guessing import class_names
from sorespot.core.data.source import Source
from sorespot.core.medium import Medium
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.head import Head
from sorespot.core.model.scores import are_probabilities, have_unit_length, is_embedding_width
from sorespot.core.passes.runner import Runner
from sorespot.core.runs.session import Session
from sorespot.core.task import Sign
from sorespot.features.diagnose.diagnoser import Diagnoser
from sorespot.features.repair.repairer import Repairer
from sorespot.features.select.ranking import Ranker
from sorespot.tasks.base import RowsOfScores, check_threshold
from sorespot.tasks.verification import opening
from sorespot.tasks.verification.card_check import SpeakerCheck
from sorespot.tasks.verification.diagnosis import diagnose_speakers
from sorespot.tasks.verification.enrolments import Enrolments
from sorespot.tasks.verification.gate import TrialGate
from sorespot.tasks.verification.generation import TrialTests
from sorespot.tasks.verification.head import EmbeddingHead, TrialHead
from sorespot.tasks.verification.model import Comparer, Verifier
from sorespot.tasks.verification.ranker import of_trials
from sorespot.tasks.verification.repair import repair_embedder
from sorespot.tasks.verification.runner import TrialRunner
from sorespot.tasks.verification.saved_trials import saved_threshold
from sorespot.tasks.verification.scorecard import TrialScorecard
from sorespot.tasks.verification.trials import Trials, speakers_of

_LOOKED_AT = 48  # inputs
_CLASSIFIES = 0.25  # the accuracy from which outputs are taken to stand for the labels


class TrialRanker(Ranker):
    rank = staticmethod(of_trials)


class SpeakerDiagnoser(Diagnoser):
    diagnose = staticmethod(diagnose_speakers)


class EmbedderRepairer(Repairer):
    repair = staticmethod(repair_embedder)


class Verification(RowsOfScores):
    model_noun = "an embedding model"
    output_noun = "dimensions"
    threshold_meaning = "Two inputs are taken for the same where the cosine of their embeddings is above this."
    cannot: ClassVar[Mapping[str, str]] = {
        "--train": "is for a classifier's diagnosis. An embedding model trains on DATA: add it there.",
        "--cost": "needs classes. For a verifier, use --far or --target-prior.",
        "predictions in place of a model": "need classes. Give the embedding model itself.",
        "drift": "needs classes: to a verifier, every new speaker is strange. Compare `evaluate --by` on both sets.",
        "explain": "needs classes. `sorespot evaluate --by` shows which conditions a verifier depends on.",
        "unknown classes": "need classes.",
        "repair from answers": "needs classes. Use the answers to choose a threshold, with `evaluate --trials`.",
        "weak slices": "need rows that share no inputs.",
        "suspected labels": "need classes. `sorespot diagnose` finds inputs that are filed under the wrong speaker.",
    }
    gives_embeddings = needs_threshold = True
    shortest_sound = 0.25
    allows_other = False
    subject = Verifier
    runner = TrialRunner
    gate = TrialGate
    card_check = SpeakerCheck
    parts = (TrialScorecard, TrialTests, TrialRanker, SpeakerDiagnoser, EmbedderRepairer, *RowsOfScores.parts)

    def check_keys(self, card: Card) -> None:
        check_threshold(card.threshold, "cosine", -1)
        if card.keep or card.names:
            raise ValueError("keep and [names] are about classes, and an embedding model has none. Remove them.")

    def question(self, medium: Medium) -> str:
        return "Is it the same speaker?" if medium.has_snr else "Do both show the same one?"

    def head(self, encoder: Encoder) -> Head:
        is_pair = isinstance(encoder, Comparer)
        return TrialHead(encoder.name, encoder.card.one_threshold) if is_pair else EmbeddingHead(encoder)

    def sign(self, encoder: Encoder) -> Sign | None:
        """Classes in the card overrule it."""
        width = encoder.probed.shape[1]
        classes = encoder.card.classes or ()
        if width == 1 or encoder.ending or are_probabilities(encoder.probed):
            return None
        clear_signs = {
            "have unit length": have_unit_length(encoder.probed),
            "are called embeddings": encoder.names_an_embedding,
            "come from no linear layer": is_embedding_width(width) and bool(encoder.layers) and not encoder.embedding,
        }
        if len(classes) != width and any(clear_signs.values()):
            return Sign(self, f"its {width} outputs {max(clear_signs, key=clear_signs.__getitem__)}", True)
        is_wide = is_embedding_width(width) and not classes
        return Sign(self, f"its outputs are {width} wide, as embeddings often are", False) if is_wide else None

    def recognised(self, encoder: Encoder, data: Any) -> str | None:
        sign = self.sign(encoder) if encoder.card.output == "auto" else None
        if not sign or len(class_names(data)) == encoder.probed.shape[1]:
            return None
        if sign.is_clear:
            return sign.seen
        is_shown = data is not None and _ignores_labels(encoder, data)
        return f"{sign.seen}, and do not stand for the data's labels" if is_shown else None

    def output_names(self, encoder: Encoder, data: Any) -> None:
        return None

    def read_first(self, labels: Any, inputs: Source) -> list[Any]:
        return opening.speakers_from(super().read_first(labels, inputs), inputs)

    def open(self, session: Session, data: Any, inputs: Source, trials: Any, is_pool: bool) -> Source:
        source = opening.trials_of(session.runner, data, inputs, trials, by_speaker=not is_pool)
        if isinstance(source.clips, Enrolments):
            opening.allow_enrolments(session.command)
        return source

    def unfitted_threshold(self, source: Source) -> float | None:
        assert isinstance(source, Trials)
        return saved_threshold(source)

    def settle(self, runner: Runner, source: Source, y: np.ndarray | None) -> None:
        assert isinstance(source, Trials)
        opening.settle_threshold(runner, source, source.labels() if y is None else y)


def _ignores_labels(encoder: Encoder, data: Any) -> bool:
    """Whether the data has labels, and those are not the positions of the largest outputs."""
    source = open_data(data, encoder.medium)
    y, names = speakers_of(source)
    if not len(rows := np.flatnonzero(y >= 0)):
        return False
    batch = source.read(rows[:: 1 + len(rows) // _LOOKED_AT])
    answers = encoder.outputs(batch.x).argmax(1).tolist()
    return bool(
        np.mean([names[label].lstrip("0") == str(at).lstrip("0") for label, at in zip(y[batch.rows], answers)])
        < _CLASSIFIES
    )
