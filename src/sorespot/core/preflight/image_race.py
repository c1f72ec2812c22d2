"""The usual mistakes in a card, found by trying the alternatives on a sample of inputs."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.card import ImageCard
from sorespot.core.errors import first_few
from sorespot.core.model.subject import Subject
from sorespot.core.preflight.evidence import Answers, accuracy_gain, answers, beats_chance, lead
from sorespot.core.preflight.normalisations import (
    NEAR_IMAGENET,
    Alternative,
    alternatives,
    as_if,
    batch_norm_misfit,
    is_usual,
    logits_if_accepted,
)
from sorespot.core.preflight.problems import Problem, problem_of

_CLEAR_GAIN = 0.05  # of accuracy, which is a problem by itself
_SMALL_GAIN = 0.02  # and which is one where the likelihood agrees
_ERRORS_MENDED = 0.15
"""The least share, where the likelihood decides: an undertrained model gains a little from some change or other."""
_CLEAR = 3.5  # the lead, in standard errors, that overrules a stated card
_LIKELY = 2.0  # and a guessed one
_LEANING = 1.0  # within this, two alternatives are level
_FIT = 0.45  # of batch norm: on photos, ResNets measure 0.2 to 0.4 with their own normalisation
_MISFIT = 0.6  # and from 0.7 up with another
_GROSS_MISFIT = 2.5  # this much overrules a stated card without labels
_FEWEST_IMAGES = 8
_HEAT = 24  # a large model tries alternatives on this many inputs at a time
_FINALISTS = 2  # and only this many on the whole sample


def by_batch_norm(
    subject: Subject, spec: ImageCard, x: Tensor, guessed: bool
) -> tuple[list[Problem], list[Alternative]]:
    """What the model's batch norm finds wrong, and the alternatives that it leaves for labels to judge."""
    race = ImageRace(subject, spec, x, guessed)
    with notices.skips():
        return race.by_batch_norm_alone(), race.entrants()


class ImageRace:
    """The card's [image] against its alternatives."""

    def __init__(self, subject: Subject, spec: ImageCard, x: Tensor, guessed: bool) -> None:
        self._subject, self._spec, self._x, self._guessed = subject, spec, x, guessed
        self._others = list(alternatives(spec, x))
        self._tried: dict[Alternative, Answers] = {}
        self._logits: dict[Alternative, Tensor] = {}
        self._misfits: dict[Alternative, float] = {}
        misfit = batch_norm_misfit(subject, x[:_HEAT]) if len(x) >= _FEWEST_IMAGES else None
        self._fits, self._misfit = misfit is not None and misfit <= _FIT, misfit or 0.0
        # The data's own statistics suit a batch norm whatever it was trained on.
        self._fits &= is_usual(spec)

    def _is_remembered(self, other: Alternative) -> bool:
        """Whether it suits the batch norm, while the card's own does not."""
        return self._misfit >= _MISFIT and self._misfit_of(other) <= _FIT

    def _remembered(self) -> Iterator[Alternative]:
        return filter(self._is_remembered, self._others)

    def _misfit_of(self, other: Alternative) -> float:
        if other.kind != "normalisation":
            return np.inf
        if other not in self._misfits:
            x = as_if(self._spec, other.keys, self._x[:_HEAT])
            self._misfits[other] = batch_norm_misfit(self._subject, x) or np.inf
        return self._misfits[other]

    def _is_unlike_training(self, other: Alternative) -> bool:
        return self._fits and other.kind == "normalisation" and self._misfit_of(other) >= _MISFIT

    def _rivals(self) -> list[Alternative]:
        """The normalisations that only labels could tell from the card's."""
        others = [other for other in self._others if other.kind == "normalisation"]
        if self._guessed:
            return [other for other in others if not self._is_unlike_training(other)]
        return [] if self._fits else [other for other in others if not other.is_twin]

    def entrants(self) -> list[Alternative]:
        rivals = self._rivals()
        return [other for other in self._others if other.kind != "normalisation" or other in rivals]

    def by_batch_norm_alone(self) -> list[Problem]:
        # The data's own statistics would suit a batch norm under any change of lighting.
        named = [other for other in self._remembered() if not other.is_fitted]
        if named and (self._guessed or self._misfit >= _GROSS_MISFIT):
            return [problem_of(named[0], "the model's batch norm was trained on other values")]
        self._leave_open(named or self._rivals(), "inputs without labels")
        return []

    def by_labels(self, own: Answers, y: np.ndarray) -> tuple[float, Problem] | None:
        """A problem, and the accuracy once it is cured."""
        entrants = self._rivals()
        if own.right.mean() < 1 - _CLEAR_GAIN:
            entrants = self._others
        elif self._guessed:
            entrants = [other for other in self._others if not self._is_unlike_training(other)]
        # Batch norm's commonest choice goes first and alone: among its near twins, a few labels choose by chance.
        favourite = list(islice(self._remembered(), 1))
        for group in (favourite, entrants):
            finalists = self._race(group, favourite, own, y)
            if better := [other for other in finalists if self._is_better(other, own, y)]:
                break
        else:
            return None
        best = min(better, key=lambda other: self._tried[other].losses.mean())
        # Several often do about equally well. Training leaves a model nearly calibrated, which tells their gains
        # apart; of the rest, the commonest is the likeliest.
        level = [other for other in better if lead(self._tried[best], self._tried[other]) < _LIKELY]
        calibrated = min(self._tried[other].miscalibration for other in level) + 0.5
        chosen = next(other for other in level if self._tried[other].miscalibration <= calibrated)
        if chosen.is_fitted or chosen.name in NEAR_IMAGENET:
            usual = self._best_usual(own, y)
            if lead(self._tried[chosen], self._tried[usual] if usual else own) < _LIKELY:
                if usual is None:
                    return None
                chosen, level = usual, list(dict.fromkeys([usual, chosen]))
        if len(level) > 1:
            self._skip([other for other in level if other is not chosen], "labelled inputs", chosen.name)
        accuracy = float(self._tried[chosen].right.mean())
        evidence = f"accuracy is {own.right.mean():.1%}, and would be {accuracy:.1%}"
        evidence += ", and its batch norm agrees" * self._is_remembered(chosen)
        return accuracy, replace(problem_of(chosen, evidence), logits=self._logits[chosen])

    def _best_usual(self, own: Answers, y: np.ndarray) -> Alternative | None:
        """Of the normalisations that libraries have, unless the card's is as good. A rarer one must beat that."""
        usual = [other for other in self._others if other.kind == "normalisation" and not other.is_fitted]
        ahead = [other for other in self._race(usual, [], own, y) if lead(self._tried[other], own) > _LEANING]
        best = min((self._tried[other] for other in ahead), key=lambda one: one.losses.mean(), default=own)
        return next((other for other in ahead if lead(best, self._tried[other]) < _LEANING), None)

    def _race(
        self, entrants: list[Alternative], favourite: list[Alternative], own: Answers, y: np.ndarray
    ) -> list[Alternative]:
        """Those that were tried on the whole sample."""
        heat = max(_HEAT, self._subject.budget.passes(6) // max(1, len(entrants)))
        if heat >= len(y):
            return self._try(entrants, len(y), y)
        hopeful = entrants
        for size in [*range(_HEAT, heat, _HEAT), heat]:
            hopeful = [other for other in self._try(hopeful, size, y) if self._may_win(other, own)]
        best = sorted(hopeful, key=lambda other: self._tried[other].losses.mean())[:_FINALISTS]
        best = [other for other in best if lead(self._tried[other], own) > 0] + favourite
        return self._try([other for other in entrants if other in best], len(y), y)

    def _try(self, others: list[Alternative], size: int, y: np.ndarray) -> list[Alternative]:
        """On the first `size` inputs, of which none is run twice."""
        for other in others:
            parts = [self._logits[other]] if other in self._logits else []
            if len(x := self._x[sum(map(len, parts)) : size]):
                parts.append(logits_if_accepted(self._subject, as_if(self._spec, other.keys, x)))
                self._logits[other] = torch.cat(parts)
                self._tried[other] = answers(self._subject.head, self._logits[other], y)
        return others

    def _is_as_likely(self, other: Alternative) -> bool:
        """As the card's own, before any label is seen."""
        return self._guessed and not other.is_twin and not self._is_unlike_training(other)

    def _may_win(self, other: Alternative, own: Answers) -> bool:
        """Not if it is clearly behind already, or if mending every error would be too small a gain."""
        needed = 0 if self._is_as_likely(other) else _LIKELY**2
        has_room = self._is_remembered(other) or int((~own.right).sum()) > needed
        return has_room and lead(own, self._tried[other]) < _LIKELY

    def _is_better(self, other: Alternative, own: Answers, y: np.ndarray) -> bool:
        theirs = self._tried[other]
        ahead, (gain, error) = lead(theirs, own), accuracy_gain(theirs.right, own.right)
        if self._is_remembered(other) and ahead > (-_LEANING if self._guessed else _LEANING):
            return True
        if self._is_as_likely(other):
            likelier = ahead > _LIKELY + 0.5 and gain > 0
        else:
            likelier = ahead > _CLEAR and gain >= _SMALL_GAIN and gain > _LIKELY * error
        likelier &= gain >= _ERRORS_MENDED * (1 - own.right.mean())
        return (likelier or is_clear(gain, error)) and tells_classes_apart(theirs.predicted, y)

    def note_rivals(self, own: Answers) -> None:
        def is_open(other: Alternative) -> bool:
            gain, error = accuracy_gain(self._tried[other].right, own.right)
            return lead(own, self._tried[other]) < _LIKELY and gain + _CLEAR * error > _SMALL_GAIN

        self._leave_open(list(filter(is_open, self._rivals())), "labelled inputs")

    def _leave_open(self, rivals: list[Alternative], inputs: str) -> None:
        if suspects := [other for other in rivals if self._is_remembered(other)]:
            notices.warn(problem_of(suspects[0], "so says the model's batch norm, unless this data is unusual").message)
        if rivals:
            self._skip(suspects or rivals, inputs, "the card's")

    def _skip(self, rivals: list[Alternative], inputs: str, taken: str) -> None:
        notices.skip(
            "normalisation",
            f"{len(self._x)} {inputs} cannot tell {taken} from {first_few([r.name for r in rivals], 3)} "
            "(compare its scale, mean and std with the training code)",
        )


def is_clear(gain: float, error: float) -> bool:
    return gain >= _CLEAR_GAIN and gain > _CLEAR * error


def tells_classes_apart(predicted: np.ndarray, y: np.ndarray) -> bool:
    """A change that only makes the model name the commonest class is no cure."""
    return len(set(y)) == 1 or beats_chance(predicted, y)
