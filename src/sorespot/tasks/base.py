"""What the tasks with a head share: how they load and open, and the features' own algorithms."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from sorespot.core.card import Card
from sorespot.core.data import Source, open_data
from sorespot.core.data.guessing import guessed_keys
from sorespot.core.data.label_arrays import is_known
from sorespot.core.gate import Gate
from sorespot.core.matches import Matches
from sorespot.core.medium import medium_of
from sorespot.core.model import Recipe, Subject
from sorespot.core.model.recorded import recorded_subject
from sorespot.core.passes import Runner
from sorespot.core.runs.saved_answers import answer_files
from sorespot.core.task import HeadTask
from sorespot.features.check.row_inspection import RowInspection
from sorespot.features.diagnose import diagnose_classifier
from sorespot.features.diagnose.diagnoser import Diagnoser
from sorespot.features.diff.row_comparison import RowComparison
from sorespot.features.evaluate.row_errors import RowErrors
from sorespot.features.generate.report import Tests
from sorespot.features.generate.row_search import RowSearch
from sorespot.features.init.row_draft import RowDraft
from sorespot.features.repair.classifiers import repair_classifier
from sorespot.features.repair.repairer import Repairer
from sorespot.features.replay.rows import RowOutcomes
from sorespot.features.select.ranker import of_classes
from sorespot.features.select.ranking import Ranker
from sorespot.features.select.row_round import RowRound


class RowsOfScores(HeadTask):
    parts: ClassVar[Sequence[type]] = (
        RowComparison,
        RowDraft,
        RowErrors,
        RowInspection,
        RowOutcomes,
        RowRound,
        RowSearch,
        Tests,
    )
    subject = Subject
    runner = Runner
    matches = Matches
    gate = Gate

    def build(self, recipe: Recipe) -> Subject:
        return recipe.build()

    def load(self, recipe: Recipe, command: str, example: Any, encoder: Any) -> Subject:
        if recorded := recorded_subject(recipe, command, example, encoder):
            return recorded
        # A card is complete as written; only a bare model takes its input's shape from the data.
        has_card = isinstance(recipe.model, str | os.PathLike) and str(recipe.model).lower().endswith(".toml")
        return recipe.build(None if has_card else partial(guessed_keys, example))

    def inputs(self, model: Subject, data: Any, role: str) -> Source:
        return open_data(data, medium_of(model.card), role)

    def is_labelled(self, model: Subject, source: Source) -> bool:
        return bool(is_known(source.labels(model.classes)).any())

    def read_first(self, labels: Any, inputs: Source) -> list[Any]:
        return answer_files(labels)


class ClassRanker(Ranker):
    rank = staticmethod(of_classes)


class ClassDiagnoser(Diagnoser):
    diagnose = staticmethod(diagnose_classifier)


class ClassRepairer(Repairer):
    repair = staticmethod(repair_classifier)


class SingleInputs(RowsOfScores):
    """Each input is judged alone."""

    cannot: ClassVar[Mapping[str, str]] = {
        "--trials": 'is for an embedding model. If this is one, set task = "verification".',
        "--far": "is for a verification model. Leave it out.",
        "--target-prior": "is for a verification model. Leave it out.",
    }
    parts: ClassVar[Sequence[type]] = (ClassRanker, ClassDiagnoser, ClassRepairer, *RowsOfScores.parts)

    def check_keys(self, card: Card) -> None:
        check_threshold(card.threshold, "probability", 0)


def check_threshold(given: object, meaning: str, least: int) -> None:
    if isinstance(given, tuple | dict):
        raise ValueError('threshold: give one number. Only task = "multi-label" has one for each label.')
    if isinstance(given, int | float) and not least < given < 1:
        raise ValueError(f"threshold: it is a {meaning}, so give a number between {least} and 1.")
