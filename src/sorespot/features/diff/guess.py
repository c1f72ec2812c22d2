"""Which model is probably ahead where nobody has labelled their disagreements. It is a guess, and no gate reads it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.label_arrays import UNLABELLED
from sorespot.core.encoders import Pretrained
from sorespot.features.diff.changes import Changes
from sorespot.features.diff.verdict import points_of
from sorespot.features.diff.versions import Version
from sorespot.features.select import second_opinion

_MOST_DISAGREEMENTS = 400
_MOST_OTHERS = 200  # inputs that show the encoders what each class looks like
_CLEAR_ERRORS = 2  # standard errors
_CLEAR_LEAD = 0.1  # of the disagreements
_CHECK = "the guess"


@dataclass(frozen=True)
class Guess:
    change: float
    """In accuracy."""
    ahead: str | None
    """ "old" or "new", unless they seem level."""

    def words(self) -> str:
        leader = f"the {self.ahead} model is probably ahead" if self.ahead else "neither model is clearly ahead"
        return (
            f"A guess by the encoders, which does not count for the verdict: {leader}, and accuracy may change by "
            f"about {points_of(self.change, decimals=1)} points. It cannot see inputs that are of no class."
        )


def _probabilities(side: Version, rows: np.ndarray) -> Tensor:
    """In the old model's order of the classes."""
    logits = side.runner.read(side.source, rows).logits
    return side.subject.head.probabilities(logits).cpu()[:, np.argsort(side.order)]


def _impartial(old: Version, new: Version, rows: np.ndarray, answers: Tensor) -> Tensor:
    """The mean of both models' probabilities, with their two answers level: the bolder one is not the better."""
    mean = (_probabilities(old, rows) + _probabilities(new, rows)) / 2
    level = mean.gather(1, answers).mean(1, keepdim=True)
    return mean.scatter(1, answers, level.expand(-1, 2)).clamp_min(1e-9).log()


def _leads(
    old: Version, new: Version, changes: Changes, asked: np.ndarray, encoders: Sequence[Pretrained]
) -> Tensor | None:
    """For each of those disagreements: how much likelier the new answer is than the old."""
    others = np.flatnonzero(changes.counted & changes.old.answered & changes.new.answered & ~changes.differ)
    rows = np.union1d(asked, old.runner.sample(old.source, _MOST_OTHERS, "guess", others))
    answers = torch.from_numpy(np.stack([changes.old.answer[rows], changes.new.answer[rows]], 1)).long()
    y = changes.y[rows].clip(UNLABELLED)
    believed = second_opinion(encoders, old.subject.head, old.source, rows, _impartial(old, new, rows, answers), y)
    if believed is None:
        return None
    is_unlabelled = y < 0
    of_old, of_new = believed.exp().gather(1, answers[is_unlabelled]).unbind(1)
    is_asked = np.isin(rows[is_unlabelled], asked)
    return (of_new - of_old)[torch.from_numpy(is_asked)]


def guessed(old: Version, new: Version, changes: Changes, encoders: Sequence[Pretrained]) -> Guess | None:
    """The encoders' guess at the change in accuracy. None without encoders, or where the labels leave nothing open."""
    is_open = changes.unlabelled & changes.old.answered & changes.new.answered
    if not encoders or not is_open.any():
        return None
    if not old.subject.task.chooses_one_class:
        notices.skip(_CHECK, "it is made only for models that choose one class")
        return None
    asked = old.runner.sample(old.source, _MOST_DISAGREEMENTS, "guess", np.flatnonzero(is_open))
    leads = _leads(old, new, changes, asked, encoders)
    if leads is None:
        notices.skip(_CHECK, "the encoders cannot tell these classes apart")
        return None
    known = int(changes.fixed.sum() - changes.regressed.sum())
    gain = known + is_open.sum() * float(leads.mean())
    error = is_open.sum() / len(leads) ** 0.5
    is_clear = abs(gain) > max(_CLEAR_ERRORS * error, _CLEAR_LEAD * is_open.sum())
    leader = "new" if gain > 0 else "old"
    return Guess(float(gain / changes.size), leader if is_clear else None)
