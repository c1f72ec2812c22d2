"""Whether a card suits its model and data. `check` reports it, `init` mends by it, and `diagnose` insists on it."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.label_arrays import UNLABELLED, equal, is_known, label_groups
from sorespot.core.errors import first_few
from sorespot.core.passes import Outputs, Runner
from sorespot.core.preflight.batch_norm import BatchNormCheck
from sorespot.core.preflight.contest import HEAT, contest, wins_a_heat
from sorespot.core.preflight.front_ends import audio_alternatives
from sorespot.core.preflight.judges import Judge
from sorespot.core.preflight.problems import Problem, problem_of

__all__ = ["CardCheck", "Finding", "Problem", "card_check"]

_MOST_INPUTS = 1000
_FEWEST_TRIED = {False: 4, True: 6}
"""Of the alternatives to an [image] that is stated, and to one that is guessed. The commonest come first."""


class Finding(NamedTuple):
    score: float | None
    """The check's measure, where there are labels."""
    size: int
    """Of the sample."""
    problems: list[Problem]
    threshold: float | None = None
    """One that suits the sample, for a task that needs one."""


class CardCheck(ABC):
    MEASURE = "accuracy"
    WITHOUT_LABELS = "neither accuracy nor the order of the classes is"
    NEXT = ("run every test", "scan")
    """What to do once the card is sound, and the command."""

    def __init__(self, runner: Runner, source: Source) -> None:
        self.runner = runner
        self.source = source.inputs
        self.subject = runner.subject.reader_of(self.source)

    @abstractmethod
    def judge(self, y: np.ndarray) -> Judge: ...

    @abstractmethod
    def scored(self, seen: Outputs, rows: np.ndarray, y: np.ndarray, guessed: bool, renamed: bool) -> Finding:
        """`seen` and `y` are of those of the sample's `rows` that were answered."""

    @classmethod
    def summary(cls, score: float | None, threshold: object) -> dict[str, object]:
        return {"accuracy": score}

    def labels(self) -> np.ndarray:
        return self.source.labels(self.subject.classes)

    def drawn(self, y: np.ndarray, size: int) -> np.ndarray:
        """The draw is the same in any order of the classes."""
        among = np.flatnonzero(is_known(y)) if is_known(y).any() else None
        _, first_rows, groups = np.unique(label_groups(y), return_index=True, return_inverse=True)
        return self.runner.sample(self.source, size, "check", among, first_rows.argsort().argsort()[groups])

    def sample(self, y: np.ndarray) -> np.ndarray:
        wanted = min(_MOST_INPUTS, int(is_known(y).sum()) or len(y))
        return self.drawn(y, self.subject.budget.inputs("sample of the check", wanted, 3, least=48, megabytes=256))

    def fair_sample(self, y: np.ndarray) -> np.ndarray:
        """In an order whose every start is a fair sample."""
        return np.random.default_rng(0).permutation(self.sample(y))

    def accuracy(self, seen: Outputs, y: np.ndarray) -> float:
        return float(equal(self.subject.head.decide(seen.logits).cpu().numpy(), y).mean())

    def first_guess(self) -> Problem | None:
        """For a card that states no normalisation: the batch norm's favourite, if a few labelled inputs agree."""
        y = self.labels()
        image = self.subject.card.image
        if not (image and is_known(y).any()):
            return None
        seen = self.source.read(np.sort(self.fair_sample(y)[:HEAT]))
        if len(seen.rows) < HEAT:
            return None
        favourite = BatchNormCheck(self.subject, image, seen.x, guessed=True).favourite()
        if favourite and wins_a_heat(self.subject, seen.x, self.judge(y[seen.rows]), favourite):
            return problem_of(favourite, "the model's batch norm and the labels agree")
        return None

    def examined(
        self, use_labels: bool = True, guessed: bool = False, renamed: bool = False, cured: Problem | None = None
    ) -> Finding:
        """How the model does on a sample, and what seems wrong with the card.

        Without `use_labels` the inputs are a pool, which may be unlike the training data and says nothing of the card.
        `cured` is the problem of the same source that the card was last mended of, whose logits spare a pass.
        """
        subject = self.subject
        source = self.source
        rows = self.sample(y := self.labels() if use_labels else np.full(len(source), UNLABELLED))
        if cured and cured.logits is not None and len(cured.logits) == len(rows) and cured.logits.isfinite().all():
            seen = Outputs(subject, source, self.runner.seed, rows, cured.logits, cured.logits)
        else:
            seen = replace(self.runner, subject=subject).table(source).read(subject, source, np.sort(rows))
        problems = []
        if failed := [row for row in rows.tolist() if source.skipped.get(row, "").startswith("the model")]:
            message = (
                f'the model has no answer to {len(failed)} of the {len(rows)} inputs tried. "{source.ids[failed[0]]}" '
                f"is one: {source.skipped[failed[0]].rstrip('.')}. Check those inputs, and the card's mean and std."
            )
            problems.append(Problem("nan", message))
        elif not len(seen.rows):
            raise source.nothing_readable()
        if not use_labels or not len(seen.rows):
            return Finding(None, len(seen.rows), problems)
        found = (
            self.scored(seen, rows, y[seen.rows], guessed, renamed)
            if is_known(y).any()
            else self._unlabelled(seen.x, guessed)
        )
        return found._replace(problems=found.problems + problems)

    def _unlabelled(self, x: Tensor, guessed: bool) -> Finding:
        card = self.subject.card
        x = x[np.random.default_rng(0).permutation(len(x))]
        if card.features:
            notices.skip("features", "they can be tried only on labelled clips")
        notices.skip("accuracy", f"no input has a label, so {self.WITHOUT_LABELS} known")
        return Finding(
            None, len(x), BatchNormCheck(self.subject, card.image, x, guessed).without_labels() if card.image else []
        )

    def wrong_inputs(self, x: Tensor, logits: Tensor, judge: Judge, guessed: bool) -> Problem | None:
        subject = self.subject
        if subject.card.image:
            batch_norm = BatchNormCheck(subject, subject.card.image, x, guessed)
            entrants = batch_norm.entrants()
            most = max(_FEWEST_TRIED[guessed], subject.budget.passes(6) // HEAT)
            if untried := [other.name for other in entrants[most:]]:
                notices.skip("normalisation", f"for a model of this size, {first_few(untried, 3)} were not tried")
            return contest(subject, x, logits, judge, entrants[:most], guessed, batch_norm.favourite())
        has_short_clips = bool(subject.medium.support(x).mean() < 0.95)
        return contest(subject, x, logits, judge, list(audio_alternatives(subject.card, has_short_clips)), guessed)


def card_check(runner: Runner, source: Source) -> CardCheck:
    return runner.subject.task.card_check(runner, source)
