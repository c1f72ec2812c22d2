"""What a model's first batch norm says of the card's normalisation, without labels."""

from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sorespot.core.card import ImageCard
from sorespot.core.model.subject import Subject
from sorespot.core.preflight.normalisations import Alternative, alternatives, as_if, is_usual, logits_if_accepted
from sorespot.core.preflight.problems import Problem, problem_of, tell_favourite, tell_rivals

_FIT = 0.45  # of batch norm: on photos, ResNets measure 0.2 to 0.4 with their own normalisation
_MISFIT = 0.6  # and from 0.7 up with another
_GROSS_MISFIT = 2.5  # this much overrules a stated card without labels
_FEWEST_IMAGES = 8
_LOOKED_AT = 24  # images
_ORDINARY_MEAN = 0.45  # of the pixels of everyday photos
_ORDINARY_STD = 0.225


class BatchNormCheck:
    """Pictures that are paler or darker than the training data misfit under the right card too.

    So there is a control: the same pictures, with the brightness and contrast of everyday photos. The batch norm
    speaks against a card only if those misfit as well.
    """

    def __init__(self, subject: Subject, spec: ImageCard, x: Tensor, guessed: bool) -> None:
        self._subject = subject
        self._spec = spec
        self._x = x
        self._guessed = guessed
        self._others = list(alternatives(spec, x))
        self._misfits: dict[tuple[Alternative | None, bool], float] = {}
        self._can_tell = len(x) >= _FEWEST_IMAGES and self._misfit(None) < np.inf
        # The data's own statistics suit a batch norm whatever it was trained on.
        self._fits = self._can_tell and self._misfit(None) <= _FIT and is_usual(spec)

    def _misfit(self, other: Alternative | None, as_ordinary: bool = False) -> float:
        """Under that alternative, or under the card itself."""
        if (other, as_ordinary) not in self._misfits:
            x = self._x[:_LOOKED_AT]
            if as_ordinary:
                x = _ORDINARY_MEAN + _ORDINARY_STD * (x - x.mean()) / x.std().clamp_min(1e-6)
            if other:
                x = as_if(self._spec, other.keys, x)
            misfit = batch_norm_misfit(self._subject, x)
            self._misfits[other, as_ordinary] = np.inf if misfit is None else misfit
        return self._misfits[other, as_ordinary]

    def _normalisations(self) -> list[Alternative]:
        return [other for other in self._others if other.kind == "normalisation"]

    def _is_unlike_training(self, other: Alternative) -> bool:
        return self._fits and self._misfit(other) >= _MISFIT

    def _rivals(self) -> list[Alternative]:
        """The normalisations that only labels could tell from the card's."""
        if self._guessed:
            return [other for other in self._normalisations() if not self._is_unlike_training(other)]
        return [] if self._fits else [other for other in self._normalisations() if not other.is_twin]

    def favourite(self) -> Alternative | None:
        """The commonest usual normalisation that suits the batch norm, if the card's does not."""
        if not self._can_tell or self._misfit(None) < _MISFIT or self._misfit(None, as_ordinary=True) < _MISFIT:
            return None
        usual = [other for other in self._normalisations() if not other.is_rare]
        suited = chain(
            (other for other in usual if self._misfit(other) <= _FIT),
            (other for other in usual if self._misfit(other, as_ordinary=True) < _MISFIT),
        )
        return next(suited, None)

    def entrants(self) -> list[Alternative]:
        """Those that are left for labels to judge, the likeliest first."""
        rivals = self._rivals()
        first = [self.favourite()]
        if self._can_tell and self._misfit(None) >= _MISFIT:
            first.append(next((other for other in rivals if self._misfit(other) <= _FIT), None))
        rest = [other for other in self._others if other.kind != "normalisation" or other in rivals]
        return list(dict.fromkeys([*filter(None, first), *rest]))

    def without_labels(self) -> list[Problem]:
        favourite = self.favourite()
        if favourite and (self._guessed or self._misfit(None) >= _GROSS_MISFIT):
            return [problem_of(favourite, "the model's batch norm was trained on other values")]
        evidence = f"{len(self._x)} inputs without labels"
        if favourite:
            tell_favourite(evidence, favourite)
        elif rivals := self._rivals():
            tell_rivals(evidence, "the card's", rivals, "normalisation")
        return []


class _Reached(BaseException):
    """Ends a forward pass early, past any handler of the model's errors."""


def batch_norm_misfit(subject: Subject, x: Tensor) -> float | None:
    """How far `x` lies from the running statistics of the first batch norm, where there is one that was trained.

    It joins the shift of the means, in standard deviations, and the logarithm of the ratio of the spreads.
    """
    parts = subject.encoder.module.modules()
    norms = [part for part in parts if isinstance(part, nn.BatchNorm2d) and part.running_var is not None]
    seen: list[tuple[Any, Tensor]] = []

    def note(norm: nn.Module, args: tuple[Tensor]) -> None:
        values = args[0].float()
        seen.append((norm, torch.stack([values.mean((2, 3)), values.square().mean((2, 3))], 1)))
        raise _Reached

    with ExitStack() as hooks:
        for part in norms:
            hooks.enter_context(part.register_forward_pre_hook(note))
        for batch in x.split(subject.encoder.fixed_batch or subject.encoder.batch_size) if norms else ():
            with suppress(_Reached):
                logits_if_accepted(subject, batch)
    if not seen or (seen[0][0].running_var == 1).all():
        return None
    norm = seen[0][0]
    mean, square = torch.cat([moments for _, moments in seen]).mean(0)
    alive = norm.running_var > 1e-4 * norm.running_var.max()
    shift = ((mean - norm.running_mean).square() / norm.running_var)[alive].mean()
    spread = ((square - mean.square()).clamp_min(1e-20) / norm.running_var)[alive].log().median() / 2
    return float((shift + spread.square()).sqrt())
