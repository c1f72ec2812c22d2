"""What the core and the features may ask of a model's task. Each task answers in its own folder of `sorespot.tasks`."""

from __future__ import annotations

import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from sorespot.core.errors import InputError, UnsupportedError, suggestion

if TYPE_CHECKING:
    import numpy as np

    from sorespot.core.card import Card
    from sorespot.core.data import Source
    from sorespot.core.gate import Gate
    from sorespot.core.matches import Matches
    from sorespot.core.medium import Medium
    from sorespot.core.model import Recipe, Subject
    from sorespot.core.model.encoder import Encoder
    from sorespot.core.model.head import Head
    from sorespot.core.passes.chunks import ChunkRunner
    from sorespot.core.predictor import Predictor
    from sorespot.core.preflight import CardCheck
    from sorespot.core.runs.session import Session

T = TypeVar("T")

DEFAULT_TASK = "classification"


@dataclass(frozen=True)
class Sign:
    """Something in a model's outputs that suggests a task."""

    task: HeadTask
    seen: str
    is_clear: bool


class Task(ABC):
    """A kind of model. The features carry out every command, with the `parts` that it gives them."""

    cannot: ClassVar[Mapping[str, str]]
    """The commands, options and methods that it refuses, each with the rest of a sentence that says why."""
    parts: ClassVar[Sequence[type]]
    """Its subclasses of the classes that features ask for. Of two for one class, the first counts."""
    runner: ClassVar[type[ChunkRunner[Any]]]
    needs_threshold: ClassVar[bool] = False
    """If a card has none, one is then taken from labelled data."""

    def __init__(self, name: str) -> None:
        self.name = name

    def require(self, what: str) -> None:
        if what in self.cannot:
            raise UnsupportedError(f"{what} {self.cannot[what]}")

    def require_options(self, **options: object) -> None:
        """Refuse those of its `cannot` that are given, and so are not None."""
        for name, value in options.items():
            if value is not None:
                self.require(f"--{name.replace('_', '-')}")

    def part(self, kind: type[T]) -> type[T]:
        return next(part for part in self.parts if issubclass(part, kind))

    def recognises(self, model: Any, keys: Mapping[str, Any]) -> bool:
        """Whether a model whose card names no task is one of its own. The model is not loaded yet."""
        return False

    @abstractmethod
    def build(self, recipe: Recipe) -> Predictor:
        """The model of a recipe whose card is complete."""

    def load(self, recipe: Recipe, command: str, example: Any, encoder: Any) -> Predictor:
        """The model as a user gives it. The `example` data may show what its card leaves out."""
        return self.build(recipe)

    @abstractmethod
    def inputs(self, model: Any, data: Any, role: str) -> Source:
        """The data, opened as single images or clips, or as the rows that it was opened as before."""

    @abstractmethod
    def is_labelled(self, model: Any, source: Source) -> bool: ...

    @abstractmethod
    def read_first(self, labels: Any, inputs: Source) -> list[Any]:
        """Read those of `--labels` that `open` depends on, and return the files of the others."""

    def open(self, session: Session, data: Any, inputs: Source, trials: Any, is_pool: bool) -> Source:
        """The rows that the model judges. `inputs` is `data`, opened."""
        return inputs

    def viewer(self, model: Any) -> Subject:
        """For `drift`, where its model has no head: one that stands in to say what inputs look like."""
        raise NotImplementedError

    def unfitted_threshold(self, source: Source) -> float | None:
        """Where it `needs_threshold`: one that owes nothing to the model's answers on this data."""
        return None

    def settle(self, runner: Any, source: Source, y: np.ndarray | None) -> None:  # noqa: B027
        """Where it `needs_threshold` and has none, takes one from these labels, or else from the source's own."""


class HeadTask(Task):
    """Its model gives a row of scores for each input, which a `Head` reads. Neurons and gradients need that."""

    model_noun: ClassVar[str]
    output_noun: ClassVar[str]
    threshold_meaning: ClassVar[str]
    """The comment above `threshold` in a card."""
    chooses_one_class: ClassVar[bool] = False
    gives_embeddings: ClassVar[bool] = False
    """Whether a network is loaded without its classifier, and its outputs are left as they are."""
    shortest_sound: ClassVar[float] = 0.025
    """In seconds, of a clip that can be judged. Zero where silence is a fair input."""

    allows_other: ClassVar[bool] = True
    """Whether a person may answer that no class fits."""

    subject: ClassVar[type[Subject]]
    matches: ClassVar[type[Matches]]
    gate: ClassVar[type[Gate]]
    card_check: ClassVar[type[CardCheck]]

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

    def sign(self, encoder: Encoder) -> Sign | None:
        """That a model which was taken for a classifier has this task."""
        return None

    def recognised(self, encoder: Encoder, data: Any) -> str | None:
        """For `init`: why the model and its data have this task, if they do."""
        return None


def _registered() -> Mapping[str, str]:
    return dict(pkgutil.resolve_name("sorespot.tasks:TASKS"))


@cache
def _loaded(name: str, path: str) -> Task:
    task: Task = pkgutil.resolve_name(path)(name)
    return task


def any_task_named(typed: object = None) -> Task:
    """Letter case and separators do not matter."""

    def plain(name: object) -> str:
        return re.sub(r"[-_\s]", "", str(name).lower())

    for name, path in _registered().items():
        if plain(name) == plain(DEFAULT_TASK if typed is None else typed):
            return _loaded(name, path)
    raise InputError(f'the task "{typed}" is unknown. {suggestion(str(typed), _registered())}')


def task_named(typed: object = None) -> HeadTask:
    if not isinstance(task := any_task_named(typed), HeadTask):
        raise UnsupportedError(
            f"a model for {task.name} cannot be used here. Give one with a row of scores for an input."
        )
    return task


def registered_tasks() -> list[Task]:
    return list(map(any_task_named, _registered()))


def all_tasks() -> list[HeadTask]:
    return [task for task in registered_tasks() if isinstance(task, HeadTask)]


def task_of(model: Any, keys: Mapping[str, Any]) -> Task:
    """The one that a card's keys name, or else the one that recognises the model."""
    if keys.get("task"):
        return any_task_named(keys["task"])
    return next((task for task in registered_tasks() if task.recognises(model, keys)), any_task_named())
