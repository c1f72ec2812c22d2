"""What the core and the features may ask of a model's task. Each task answers in its own folder of `sorespot.tasks`."""

from __future__ import annotations

import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from sorespot.core.errors import InputError, UnsupportedError, suggestion

if TYPE_CHECKING:
    import numpy as np

    from sorespot.core.card import Card
    from sorespot.core.data import Source
    from sorespot.core.gate import Gate
    from sorespot.core.matches import Matches
    from sorespot.core.medium import Medium
    from sorespot.core.model import Subject
    from sorespot.core.model.encoder import Encoder
    from sorespot.core.model.head import Head
    from sorespot.core.passes import Runner
    from sorespot.core.preflight import CardCheck
    from sorespot.core.runs.options import Common
    from sorespot.core.runs.result import Result
    from sorespot.core.runs.session import Session
    from sorespot.features.diagnose import Diagnosis
    from sorespot.features.evaluate.scorecard import Scorecard
    from sorespot.features.generate.report import Tests
    from sorespot.features.repair.report import Repaired
    from sorespot.features.repair.request import RepairRequest
    from sorespot.features.select.ranking import Ranking, RankingRequest

DEFAULT_TASK = "classification"


@dataclass(frozen=True)
class Sign:
    """Something in a model's outputs that suggests a task."""

    task: Task
    seen: str
    is_clear: bool


class BaseTask:
    cannot: ClassVar[Mapping[str, str]]
    """The commands, options and methods that it refuses, each with the rest of a sentence that says why."""

    def __init__(self, name: str) -> None:
        self.name = name

    def require(self, what: str) -> None:
        if what in self.cannot:
            raise UnsupportedError(f"{what} {self.cannot[what]}")


class StructuredTask(BaseTask, ABC):
    """Its answer for an input is no row of scores, so no `Head` can read it. It carries out the commands itself."""

    @abstractmethod
    def recognises(self, model: Any, keys: Mapping[str, Any]) -> bool:
        """Whether a model whose card names no task is one of its own."""

    @abstractmethod
    def run(self, command: str, arguments: Mapping[str, Any], common: Common) -> Result:
        """`arguments` are those of the public function that differ from their defaults."""


class Task(BaseTask, ABC):
    """A model gives one row of scores for each input, and the features carry out the commands."""

    model_noun: ClassVar[str]
    output_noun: ClassVar[str]
    threshold_meaning: ClassVar[str]
    """The comment above `threshold` in a card."""
    gives_embeddings: ClassVar[bool] = False
    """Whether a network is loaded without its classifier, and its outputs are left as they are."""
    needs_threshold: ClassVar[bool] = False
    """If a card has none, one is then taken from labelled data."""
    shortest_sound: ClassVar[float] = 0.025
    """In seconds, of a clip that can be judged. Zero where silence is a fair input."""

    allows_other: ClassVar[bool] = True
    """Whether a person may answer that no class fits."""

    subject: ClassVar[type[Subject]]
    runner: ClassVar[type[Runner]]
    matches: ClassVar[type[Matches]]
    gate: ClassVar[type[Gate]]
    card_check: ClassVar[type[CardCheck]]
    scorecard: ClassVar[type[Scorecard]]
    tests: ClassVar[type[Tests]]

    def question(self, medium: Medium) -> str:
        """What a labelling page asks."""
        return "Which class is it?"

    @abstractmethod
    def check_keys(self, card: Card) -> None:
        """Raises a ValueError where the card's threshold or classes do not suit it."""

    @abstractmethod
    def head(self, encoder: Encoder) -> Head: ...

    @abstractmethod
    def output_names(self, encoder: Encoder, data: Any) -> list[str] | None:
        """For `init`: as the data names them. Empty where it does not, and None where outputs have no names."""

    @abstractmethod
    def rank(self, request: RankingRequest) -> Ranking:
        """The method `auto` of `select`."""

    @abstractmethod
    def diagnose(self, session: Session, data: Any, train: Any, effort: float) -> Diagnosis: ...

    @abstractmethod
    def repair(self, request: RepairRequest) -> Repaired: ...

    def sign(self, encoder: Encoder) -> Sign | None:
        """That a model which was taken for a classifier has this task."""
        return None

    def recognised(self, encoder: Encoder, data: Any) -> str | None:
        """For `init`: why the model and its data have this task, if they do."""
        return None

    def read_first(self, files: list[Any], inputs: Source) -> list[Any]:
        """Reads those files of labels that `open` depends on, and returns the others."""
        return files

    def open(self, session: Session, data: Any, inputs: Source, trials: Any, is_pool: bool) -> Source:
        """The rows that the model judges. `inputs` is `data`, opened."""
        return inputs

    def settle(self, runner: Runner, source: Source, y: np.ndarray | None) -> None:
        """Where it `needs_threshold` and has none, takes one from these labels, or else from the source's own."""


def _registered() -> Mapping[str, str]:
    return dict(pkgutil.resolve_name("sorespot.tasks:TASKS"))


@cache
def _loaded(name: str, path: str) -> BaseTask:
    task: BaseTask = pkgutil.resolve_name(path)(name)
    return task


def any_task_named(typed: object = None) -> BaseTask:
    """Letter case and separators do not matter."""

    def plain(name: object) -> str:
        return re.sub(r"[-_\s]", "", str(name).lower())

    for name, path in _registered().items():
        if plain(name) == plain(DEFAULT_TASK if typed is None else typed):
            return _loaded(name, path)
    raise InputError(f'the task "{typed}" is unknown. {suggestion(str(typed), _registered())}')


def task_named(typed: object = None) -> Task:
    if not isinstance(task := any_task_named(typed), Task):
        raise UnsupportedError(
            f"a model for {task.name} cannot be used here. Give one with a row of scores for an input."
        )
    return task


def registered_tasks() -> list[BaseTask]:
    return list(map(any_task_named, _registered()))


def all_tasks() -> list[Task]:
    return [task for task in registered_tasks() if isinstance(task, Task)]
