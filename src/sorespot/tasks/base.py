"""What most tasks share: each input is judged alone, and the features' own algorithms serve."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sorespot.core.card import Card
from sorespot.core.gate import Gate
from sorespot.core.matches import Matches
from sorespot.core.model.subject import Subject
from sorespot.core.passes.runner import Runner
from sorespot.core.runs.session import Session
from sorespot.core.task import Task
from sorespot.features.diagnose import Diagnosis, diagnose_classifier
from sorespot.features.generate.report import Tests
from sorespot.features.repair.classifiers import repair_classifier
from sorespot.features.repair.report import Repaired
from sorespot.features.repair.request import RepairRequest
from sorespot.features.select.ranker import of_classes
from sorespot.features.select.ranking import Ranking, RankingRequest


class SingleInputs(Task):
    cannot: ClassVar[Mapping[str, str]] = {
        "--trials": 'is for an embedding model. If this is one, set task = "verification".',
        "--far": "is for a verification model. Leave it out.",
        "--target-prior": "is for a verification model. Leave it out.",
    }
    subject, runner, matches, gate, tests = Subject, Runner, Matches, Gate, Tests

    def check_keys(self, card: Card) -> None:
        check_threshold(card.threshold, "probability", 0)

    def rank(self, request: RankingRequest) -> Ranking:
        return of_classes(request)

    def diagnose(self, session: Session, data: Any, train: Any, effort: float) -> Diagnosis:
        return diagnose_classifier(session, data, train, effort)

    def repair(self, request: RepairRequest) -> Repaired:
        return repair_classifier(request)


def check_threshold(given: object, meaning: str, least: int) -> None:
    if isinstance(given, tuple | dict):
        raise ValueError('threshold: give one number. Only task = "multi-label" has one for each label.')
    if isinstance(given, int | float) and not least < given < 1:
        raise ValueError(f"threshold: it is a {meaning}, so give a number between {least} and 1.")
