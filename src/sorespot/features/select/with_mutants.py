"""The evidence on a cheap model: what a probe that has learnt from mutants makes of its neurons.

Every input gets a glance, which costs one pass. The riskiest then get a close look, which averages over
mild mutants and over neighbours.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.data.label_arrays import OTHER
from sorespot.core.medium.mutations import mutate
from sorespot.core.model import Subject
from sorespot.core.model.pooled_neurons import pooled_neurons
from sorespot.core.neural.neighbours import compact, near_duplicates, nearest, neighbour_mean
from sorespot.core.passes import Outputs
from sorespot.core.store import Records
from sorespot.features.select.evidence import Evidence
from sorespot.features.select.fitting import MILD, NEIGHBOUR_WEIGHT, NEIGHBOURS, fit
from sorespot.features.select.probe import MlpProbe
from sorespot.features.select.ranking import RankingRequest
from sorespot.features.select.signals import LEAST_LOG, Signals, label_targets, log_probabilities, sensitivity_signal

CLOSE_VIEWS = 3
SHORTLIST_SHARE = 0.1  # of the pool gets a close look
SHORTLIST_SECONDS = 8  # or as many as fit in this time
_SHORTEST_SHORTLIST = 50
_HEADROOM = 1.3  # times the picks that are needed, since the close look reorders them
_ANCHORS = 12_000  # rows among which neighbours are found
_DUPLICATE_COSINE = 0.98
_ENOUGH_LABELS = 50  # for each class; with fewer, the probe rests on the model's own answers
_CONTRADICTED = 0.8  # the probe's risk, above which it contradicts an answer
_SURE = 0.1  # the model's doubt, below which an answer is sure
_SURPRISES = (0.003, 0.005)
"""The share of sure answers that the probe contradicts: at most the first in a pool like the training data, and at
least the second in a changed one."""
_SENSITIVITY_WEIGHT = 0.0  # it adds nothing to the probe on the tuning pools, but answers may say otherwise
_REACH = 0.2  # an answer's say falls by e with each such step of cosine
_ANSWER_RIDGE = 2.0
_MOST_ANSWERS = 2000


@dataclass(frozen=True, kw_only=True)
class MutantSignals(Signals):
    """The weights are fitted to the errors of two LeNets, the speaker model and ResNet-20 on its clean pool."""

    log_q: Tensor
    """The probe's belief. It has learnt from the reference, whose rows therefore have the model's own."""
    close: Tensor
    """The places that got a close look."""
    hidden: Tensor
    """The probe's own neurons, for those."""
    trust: float
    """In the probe, from 0 to 1."""

    NAMES: ClassVar = ("model", "mutant probe", "similar answers")
    WEIGHTS: ClassVar = (0.87, 0.56, 4.0)
    UNTRUSTED_WEIGHTS: ClassVar = (0.91, 0.13, 4.0)
    PRIOR_ROWS = 200

    def tuned_weights(self, y: Tensor) -> Tensor:
        return torch.tensor(self.UNTRUSTED_WEIGHTS).lerp(torch.tensor(self.WEIGHTS), self.trust)

    def given(self, y: Tensor) -> list[Tensor]:
        return [self.log_p, self.log_q - self.log_p, self._similar_answers(y[self.close])]

    def _similar_answers(self, y: Tensor) -> Tensor:
        """Kernel regression of what the probe got wrong, among inputs that the model answers alike."""
        table = torch.zeros_like(self.log_p)
        known = ((y >= 0) | (y == OTHER)).nonzero()[:_MOST_ANSWERS, 0]
        if not len(known):
            return table
        predicted = self.head.decide(self.log_p[self.close])

        def likeness(rows: Tensor) -> Tensor:
            cosines = self.hidden[rows].float() @ self.hidden[known].float().T
            has_same_answer = predicted[rows, None] == predicted[known]
            return ((cosines - 1) / _REACH).exp().where(has_same_answer, 0)

        targets = label_targets(self.head, y[known])
        system = likeness(known) + _ANSWER_RIDGE * torch.eye(len(known), device=y.device)
        weights = torch.linalg.solve(system, targets - self.log_q[self.close[known]].exp())
        for rows in torch.arange(len(y), device=y.device).split(1024):
            table[self.close[rows]] = likeness(rows) @ weights
        return table


def _belief(probe: MlpProbe | None, subject: Subject, logits: Tensor, neurons: Tensor) -> tuple[Tensor, Tensor]:
    """The probe's probabilities and its hidden neurons. Without one, the model stands in."""
    head = subject.head
    return probe.to(subject.device).belief(head, neurons) if probe else (head.probabilities(logits), neurons)


def _glance(probe: MlpProbe | None, anchors: float, seen: Outputs) -> dict[str, Tensor]:
    """The probe's belief from one pass. That share of the rows is kept as anchors, to find neighbours among."""
    q, hidden = _belief(probe, seen.subject, seen.logits, seen.values)
    is_anchor = randomness.uniform(seen.keys, "anchor", 1)[:, 0] < anchors
    return {"logits": seen.logits, "q": q, "is_anchor": is_anchor, "anchor_hidden": compact(hidden[is_anchor]).half()}


def _appearance(probe: MlpProbe | None, seen: Outputs) -> Tensor:
    """A vector that near-duplicates share. They must be alike both as inputs and to the model."""
    parts = [compact(seen.subject.medium.sketch(seen.x))]
    if probe:
        parts.append(compact((seen.values - probe.centre.to(seen.values)) / probe.spread.to(seen.values)))
    return (torch.cat(parts, 1) / len(parts) ** 0.5).half()


def _close_look(probe: MlpProbe | None, seen: Outputs) -> dict[str, Tensor]:
    subject = seen.subject
    own_q, hidden = _belief(probe, subject, seen.logits, seen.values)
    q = [own_q]
    moved = []
    for view in range(1, 1 + CLOSE_VIEWS):
        mutants = mutate(subject.medium, seen.x, seen.keys, f"close {view}", strength=MILD)
        logits, neurons = pooled_neurons(subject, mutants)
        is_answered = logits.isfinite().all(1, keepdim=True)
        q.append(_belief(probe, subject, logits, neurons)[0].where(is_answered, own_q))
        moved.append((neurons - seen.values).nan_to_num(0, 0, 0).abs().mean(1))
    means = {name: torch.stack(views).mean(0) for name, views in (("q", q), ("moved", moved))}
    return means | {"hidden": compact(hidden).half(), "appearance": _appearance(probe, seen)}


def shortlist_size(subject: Subject, pool_size: int, needed: int) -> int:
    """How many inputs get a close look. It doubles as needed, so that later rounds usually hit the cache."""
    affordable = min(subject.budget.passes(SHORTLIST_SECONDS) // (1 + CLOSE_VIEWS), _ANCHORS)
    size = max(int(SHORTLIST_SHARE * pool_size), affordable, _SHORTEST_SHORTLIST)
    while size < _HEADROOM * needed:
        size *= 2
    subject.budget.cut("close look at the riskiest", min(pool_size, _ANCHORS), size)
    return min(size, pool_size)


def _probe(request: RankingRequest) -> MlpProbe | None:
    def fitted() -> Records:
        return probe.records() if (probe := fit(request)) else {}

    learnt = request.runner.once(request.key("probe"), fitted, request.sources)
    return MlpProbe.of(learnt) if learnt else None


def _among_neighbours(seen: Records, close: Records, places: np.ndarray) -> np.ndarray:
    """The close look's belief, moved towards that of the nearest anchors. `seen` already holds it."""
    is_anchor = seen["is_anchor"]
    if is_anchor.sum() <= NEIGHBOURS:
        return close["q"]
    own = np.where(is_anchor, np.cumsum(is_anchor) - 1, -1)[places]
    positions = nearest(close["hidden"], NEIGHBOURS, seen["anchor_hidden"], own)[1]
    return np.asarray(close["q"] + NEIGHBOUR_WEIGHT * (neighbour_mean(seen["q"][is_anchor], positions) - close["q"]))


def _measured(request: RankingRequest, rows: np.ndarray, size: int) -> Records:
    runner = request.runner
    head = runner.subject.head
    probe = _probe(request)
    glance = partial(_glance, probe, _ANCHORS / len(rows))
    seen = runner.measure(request.pool, glance, "first look", rows, request.key(len(rows)), "neurons")
    risk = head.risk(torch.from_numpy(seen["q"]), head.decide(torch.from_numpy(seen["logits"])))[0]
    riskiest = seen["row"][np.sort(np.argsort(-risk.numpy(), kind="stable")[:size])]
    close = runner.measure(request.pool, partial(_close_look, probe), "close look", riskiest, request.key(), "neurons")
    places = np.searchsorted(seen["row"], close["row"])
    seen["q"][places] = close["q"]
    if probe:
        seen["q"][places] = _among_neighbours(seen, close, places)
    kept = {name: close[name] for name in ("moved", "hidden", "appearance")}
    return {name: seen[name] for name in ("row", "logits", "q")} | kept | {"close": places}


def _trust(request: RankingRequest, log_p: Tensor, log_q: Tensor) -> float:
    """How far to trust the probe, from 0 to 1. With few labels, it beats the model only on changed inputs."""
    head = request.runner.subject.head
    if request.reference and len(request.reference.rows) >= _ENOUGH_LABELS * head.failure_modes:
        return 1.0
    risk, doubt = (head.risk(one.exp(), head.decide(log_p))[0] for one in (log_q, log_p))
    is_surprise = (risk > _CONTRADICTED) & (doubt < _SURE)
    return float(np.interp(float(is_surprise.float().mean()), _SURPRISES, (0, 1)))


def _reference(request: RankingRequest) -> Outputs | None:
    """The model's outputs on the reference, if there are encoders to weigh against them."""
    known = request.reference
    return request.runner.read(known.source, known.rows) if known and request.encoders else None


def _duplicates(found: Records, risk: np.ndarray) -> np.ndarray:
    close = found["close"]
    group = np.arange(len(risk)) + len(close)
    group[close] = near_duplicates(found["appearance"], risk[close], _DUPLICATE_COSINE)
    return group


def with_mutants(request: RankingRequest, rows: np.ndarray) -> Evidence:
    head = request.runner.subject.head
    size = shortlist_size(request.runner.subject, len(rows), request.needed)
    found = request.runner.once(
        request.key("with mutants", rows, size), partial(_measured, request, rows, size), request.sources
    )
    logits, q, moved, hidden, close = (
        torch.from_numpy(found[name]) for name in ("logits", "q", "moved", "hidden", "close")
    )
    log_p = log_probabilities(head, logits)
    log_q = q.log().clamp_min(LEAST_LOG)
    known = _reference(request)
    of_reference = log_probabilities(head, known.logits.cpu()) if known else log_p[:0]
    signals = MutantSignals(
        head=head,
        log_p=torch.cat([log_p, of_reference]),
        log_q=torch.cat([log_q, of_reference]),
        pool_size=len(log_p),
        reference_weighs=False,
        close=close,
        hidden=hidden,
        trust=_trust(request, log_p, log_q),
    )
    partial_signals = [sensitivity_signal(head, close, log_p[close], moved, _SENSITIVITY_WEIGHT)]
    reference_rows = known.rows if known else rows[:0]
    labels = torch.from_numpy(request.reference.y[reference_rows] if request.reference else reference_rows)
    return Evidence(
        head, found["row"], logits, reference_rows, labels, [(signals, 1)], partial_signals, partial(_duplicates, found)
    )
