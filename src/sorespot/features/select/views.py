"""A second look at the riskiest inputs, in other views. An answer that a harmless change moves is likelier wrong."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.sampling import stratified_order
from sorespot.core.passes import Outputs
from sorespot.features.select.evidence import Evidence
from sorespot.features.select.ranking import RankingRequest
from sorespot.features.select.signals import PartialSignal, log_probabilities, sensitivity_signal

VIEW_WEIGHTS = {"mirrored": 0.5, "shifted": 0.2}
"""Of the change in the log probabilities. `tuning` in benchmarks/select/second_opinion.py guides them, and the next."""
SENSITIVITY_WEIGHT = 0.09
_SHARE = 0.25  # of the pool
_USUALLY_ENOUGH = 1000
_HEADROOM = 1.25  # times the picks that are needed, since the views reorder them
_TRIED = 24  # sure inputs
_HARMLESS = 0.8  # the share of their answers that a view must keep

Viewing = Callable[[str, np.ndarray], tuple[Tensor, Tensor]]
"""From a view and some places to the logits in that view, and how far the embeddings moved."""


def shortlist(risk: np.ndarray, needed: int) -> np.ndarray:
    """The places of the riskiest inputs. Their number doubles as needed, so later rounds usually hit the cache."""
    size = max(1, min(round(_SHARE * len(risk)), _USUALLY_ENOUGH))
    while size < _HEADROOM * needed:
        size *= 2
    return np.sort(np.argsort(-risk, kind="stable")[:size])


def sure_inputs(risk: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """A few places from the safer half, across the classes, since a mirror may harm only some, such as arrows."""
    safer = np.argsort(risk, kind="stable")[: max(1, len(risk) // 2)]
    return np.sort(safer[stratified_order(predicted[safer], np.random.default_rng(0))[:_TRIED]])


def movement(before: Tensor, after: Tensor) -> Tensor:
    return (1 - F.cosine_similarity(before, after)).nan_to_num(0).clamp_min(0)


def _viewed(name: str, seen: Outputs) -> dict[str, Tensor]:
    logits, embedding = seen.subject.embed(seen.subject.medium.views[name](seen.x))
    is_answered = logits.isfinite().all(1, keepdim=True)
    return {"logits": logits.where(is_answered, seen.logits), "moved": movement(seen.values, embedding)}


def viewing_of(request: RankingRequest, rows: np.ndarray) -> Viewing:
    def viewed(name: str, places: np.ndarray) -> tuple[Tensor, Tensor]:
        job = partial(_viewed, name)
        found = request.runner.measure(request.pool, job, name, rows[places], request.key(), "embedding")
        return torch.from_numpy(found["logits"]), torch.from_numpy(found["moved"])

    return viewed


def view_signals(
    evidence: Evidence, views: Sequence[str], viewed: Viewing, risk: np.ndarray, needed: int
) -> list[PartialSignal]:
    """A signal for each view that leaves the model's sure answers alone, and one for how far embeddings move."""
    head = evidence.head
    logits = evidence.logits.cpu()
    predicted = head.decide(logits)
    sure = sure_inputs(risk, predicted.numpy())
    harmless = [
        name for name in views if (head.decide(viewed(name, sure)[0]) == predicted[sure]).float().mean() >= _HARMLESS
    ]
    if not harmless:
        notices.skip("second look", f"the model changes even its sure answers if inputs are {' or '.join(views)}")
        return []
    places = shortlist(risk, needed)
    log_p = log_probabilities(head, logits[places])
    seen = {name: viewed(name, places) for name in harmless}
    at = torch.from_numpy(places)
    partial_signals = [
        PartialSignal(name, at, log_probabilities(head, other) - log_p, evidence.new_scenes * VIEW_WEIGHTS[name])
        for name, (other, _) in seen.items()
    ]
    moved = torch.stack([moved for _, moved in seen.values()]).mean(0)
    return [*partial_signals, sensitivity_signal(head, at, log_p, moved, evidence.new_scenes * SENSITIVITY_WEIGHT)]
