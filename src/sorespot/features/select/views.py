"""A second look at the riskiest inputs, in another view. An answer that a harmless change moves is likelier wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.sampling import stratified_order
from sorespot.core.passes import Outputs
from sorespot.features.select.ranking import RankingRequest

VIEW_WEIGHTS = {"mirrored": 0.5, "shifted": 0.27}
"""Of the change in the log probabilities. `tuning` in benchmarks/select/scenes.py fits them."""
_SHARE, _USUALLY_ENOUGH = 0.25, 1000  # of the pool
_TRIED = 24  # sure inputs
_HARMLESS = 0.8  # the share of their answers that a view must keep


@dataclass(frozen=True)
class View:
    name: str
    places: Tensor
    """In the ranking."""
    logits: Tensor

    @property
    def weight(self) -> float:
        return VIEW_WEIGHTS[self.name]


Look = Callable[[np.ndarray, np.ndarray], View | None]
"""From each input's risk and prediction."""


def shortlist(risk: np.ndarray, needed: int) -> np.ndarray:
    """It grows by doubling, so that later rounds usually find it in the cache."""
    size = max(1, min(round(_SHARE * len(risk)), _USUALLY_ENOUGH))
    while size < 1.25 * needed:
        size *= 2
    return np.sort(np.argsort(-risk, kind="stable")[:size])


def sure_inputs(risk: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """From the safer half, with as many classes as can be: a mirror may harm only some, such as arrows."""
    safer = np.argsort(risk, kind="stable")[: max(1, len(risk) // 2)]
    return np.sort(safer[stratified_order(predicted[safer], np.random.default_rng(0))[:_TRIED]])


def _viewed(name: str, seen: Outputs) -> dict[str, Tensor]:
    logits = seen.subject.logits(seen.subject.medium.views[name](seen.x))
    return {"logits": logits.where(logits.isfinite().all(1, keepdim=True), seen.logits)}


def is_harmless(logits: Tensor, predicted: np.ndarray) -> bool:
    return bool((logits.argmax(1).numpy() == predicted).mean() >= _HARMLESS)


def second_look(request: RankingRequest, rows: np.ndarray, risk: np.ndarray, predicted: np.ndarray) -> View | None:
    """In the first of the medium's views that leaves the model's sure answers alone."""
    subject = request.runner.subject
    if not subject.budget.is_large or not subject.encoder.can("new inputs") or not subject.medium.views:
        return None

    def logits_of(name: str, places: np.ndarray) -> Tensor:
        job = partial(_viewed, name)
        return torch.from_numpy(request.runner.measure(request.pool, job, name, rows[places], request.key())["logits"])

    sure = sure_inputs(risk, predicted)
    for name in subject.medium.views:
        if is_harmless(logits_of(name, sure), predicted[sure]):
            places = shortlist(risk, request.needed)
            return View(name, torch.from_numpy(places), logits_of(name, places))
    notices.skip(
        "second look", f"the model changes even its sure answers if inputs are {' or '.join(subject.medium.views)}"
    )
    return None
