"""What a model's first batch norm says of the card's normalisation, without labels."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sorespot.core import notices
from sorespot.core.card import ImageCard
from sorespot.core.model.subject import Subject
from sorespot.core.preflight.normalisations import Alternative, alternatives, as_if, is_usual, logits_if_accepted
from sorespot.core.preflight.problems import Problem, problem_of, tell_rivals

_FIT = 0.45  # of batch norm: on photos, ResNets measure 0.2 to 0.4 with their own normalisation
_MISFIT = 0.6  # and from 0.7 up with another
_GROSS_MISFIT = 2.5  # this much overrules a stated card without labels
_FEWEST_IMAGES = 8
_LOOKED_AT = 24  # images


class BatchNormCheck:
    def __init__(self, subject: Subject, spec: ImageCard, x: Tensor, guessed: bool) -> None:
        self._subject, self._spec, self._x, self._guessed = subject, spec, x, guessed
        self._others = list(alternatives(spec, x))
        self._misfits: dict[Alternative, float] = {}
        misfit = batch_norm_misfit(subject, x[:_LOOKED_AT]) if len(x) >= _FEWEST_IMAGES else None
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
            x = as_if(self._spec, other.keys, self._x[:_LOOKED_AT])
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

    def favourite(self) -> Alternative | None:
        """The commonest that suits it, if the card's does not. Among near twins, a few labels choose by chance."""
        return next(self._remembered(), None)

    def entrants(self) -> list[Alternative]:
        """Those that are left for labels to judge, the likeliest first."""
        rivals, favourite = self._rivals(), self.favourite()
        entrants = [other for other in self._others if other.kind != "normalisation" or other in rivals]
        return list(dict.fromkeys([favourite, *entrants])) if favourite else entrants

    def without_labels(self) -> list[Problem]:
        # The data's own statistics would suit a batch norm under any change of lighting.
        named = [other for other in self._remembered() if not other.is_fitted]
        if named and (self._guessed or self._misfit >= _GROSS_MISFIT):
            return [problem_of(named[0], "the model's batch norm was trained on other values")]
        if named:
            notices.warn(problem_of(named[0], "so says the model's batch norm, unless this data is unusual").message)
        if rivals := named or self._rivals():
            tell_rivals(f"{len(self._x)} inputs without labels", "the card's", rivals, "normalisation")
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
    norm, (mean, square) = seen[0][0], torch.cat([moments for _, moments in seen]).mean(0)
    alive = norm.running_var > 1e-4 * norm.running_var.max()
    shift = ((mean - norm.running_mean).square() / norm.running_var)[alive].mean()
    spread = ((square - mean.square()).clamp_min(1e-20) / norm.running_var)[alive].log().median() / 2
    return float((shift + spread.square()).sqrt())
