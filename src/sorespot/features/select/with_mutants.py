"""`auto` for cheap models: an input's risk is how little the second opinion believes the model's prediction.

Every input gets a glance, which costs one pass. The riskiest then get a close look, which averages over
mild mutants and over neighbours.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.data import Source
from sorespot.core.medium.mutations import mutate
from sorespot.core.model import Subject
from sorespot.core.model.pooled_neurons import pooled_neurons
from sorespot.core.neural.neighbours import compact, near_duplicates, nearest, neighbour_mean
from sorespot.core.passes import Outputs
from sorespot.core.store import Records
from sorespot.features.select import rounds
from sorespot.features.select.fitting import MILD, NEIGHBOUR_WEIGHT, NEIGHBOURS, fit
from sorespot.features.select.probe import MlpProbe
from sorespot.features.select.ranking import Ranking, RankingRequest, outcome

CLOSE_VIEWS = 3
SHORTLIST_SHARE = 0.1  # of the pool gets a close look
SHORTLIST_SECONDS = 8  # or as many as fit in this time
_ANCHORS = 12_000
_DUPLICATE_COSINE = 0.98


def _belief(probe: MlpProbe | None, subject: Subject, logits: Tensor, neurons: Tensor) -> tuple[Tensor, Tensor]:
    """The probe's probabilities and its hidden neurons. Without one, the model stands in."""
    head = subject.head
    return probe.to(subject.device).belief(head, neurons) if probe else (head.probabilities(logits), neurons)


def _glance(probe: MlpProbe | None, anchors: float, seen: Outputs) -> dict[str, Tensor]:
    """A share of the rows are also kept as anchors: an even sample of the pool, among which neighbours are found."""
    head, (q, hidden) = seen.subject.head, _belief(probe, seen.subject, seen.logits, seen.values)
    is_anchor = randomness.uniform(seen.keys, "anchor", 1)[:, 0] < anchors
    kept = {"is_anchor": is_anchor, "anchor_q": q[is_anchor], "anchor_hidden": compact(hidden[is_anchor]).half()}
    risk, suspected = head.risk(q, head.decide(seen.logits))
    return outcome(head, seen.logits) | {"risk": risk, "suspected": suspected.int()} | kept


def _close_look(probe: MlpProbe | None, seen: Outputs) -> dict[str, Tensor]:
    subject, head = seen.subject, seen.subject.head
    q, hidden = _belief(probe, subject, seen.logits, seen.values)
    p = mean_p = head.probabilities(seen.logits)
    for view in range(1, 1 + CLOSE_VIEWS):
        logits, neurons = pooled_neurons(
            subject, mutate(subject.medium, seen.x, seen.keys, f"close {view}", strength=MILD)
        )
        answered = logits.isfinite().all(1, keepdim=True)
        q = q + _belief(probe, subject, logits, neurons)[0].where(answered, q / view)
        mean_p = mean_p + head.probabilities(logits).where(answered, p)
    # Near-duplicates must look alike both as inputs and to the model.
    looks = [compact(subject.medium.sketch(seen.x))]
    if probe:
        looks.append(compact((seen.values - probe.centre.to(p)) / probe.spread.to(p)))
    doubts = [head.risk(belief, head.decide(seen.logits))[0] for belief in (p, mean_p / (1 + CLOSE_VIEWS))]
    return {
        "q": q / (1 + CLOSE_VIEWS),
        "doubts": torch.stack(doubts, 1),
        "hidden": compact(hidden).half(),
        "look": (torch.cat(looks, 1) / len(looks) ** 0.5).half(),
    }


def shortlist_size(subject: Subject, pool: Source, needed: int) -> int:
    """It grows by doubling, so that later rounds usually find it in the cache."""
    size = max(
        int(SHORTLIST_SHARE * len(pool)),
        min(subject.budget.passes(SHORTLIST_SECONDS) // (1 + CLOSE_VIEWS), _ANCHORS),
        50,
    )
    while size < 1.3 * needed:
        size *= 2
    subject.budget.cut("close look at the riskiest", min(len(pool), _ANCHORS), size)
    return min(size, len(pool))


def blended(risk: Tensor, doubts: Tensor, pool_size: int, has_reference: bool) -> Tensor:
    """The probe's risk, tempered by the model's own doubt of the input and of its mild mutants."""
    doubt, mutant_doubt = doubts.unbind(1)
    order = risk.logit(1e-7).lerp(mutant_doubt.logit(1e-7), 0.35 if has_reference else 0.5).argsort(stable=True)
    # The blend orders better, but the model is overconfident, so the values stay the probe's.
    reordered = torch.empty_like(risk).scatter_(0, order, risk.sort().values)
    if has_reference:
        return reordered.lerp(doubt, 0.1)
    # Without labels, the probe knows more than the model only where it is all but certain, and only if the
    # pool holds changed inputs. The sign of those is a confident model that the probe contradicts.
    surprises = int(((risk > 0.8) & (doubt < 0.1)).sum()) / pool_size
    least = float(np.interp(surprises, [0.003, 0.005], [0.8, 0]))
    return reordered.lerp(doubt, (6 * (1 - reordered)).clamp_max(0.5).clamp_min(least))


def _evidence(request: RankingRequest, size: int) -> Records:
    runner, pool = request.runner, request.pool

    def fitted() -> Records:
        return probe.records() if (probe := fit(request)) else {}

    learnt = runner.once(request.key("probe"), fitted, request.sources)
    probe = MlpProbe.of(learnt) if learnt else None
    seen = request.over_pool(partial(_glance, probe, _ANCHORS / len(pool)), "first look", "neurons")
    entry = np.sort(np.argsort(-seen["risk"], kind="stable")[:size])
    close = runner.measure(
        pool, partial(_close_look, probe), "close look", seen["row"][entry], request.key(), "neurons"
    )
    entry = np.searchsorted(seen["row"], close["row"])

    q, anchor_q = close["q"], seen.pop("anchor_q")
    is_anchor, anchor_hidden = seen.pop("is_anchor"), seen.pop("anchor_hidden")
    if probe and len(anchor_q) > NEIGHBOURS:
        own = np.where(is_anchor, np.cumsum(is_anchor) - 1, -1)[entry]
        anchor_q[own[own >= 0]] = q[own >= 0]
        _, positions = nearest(close["hidden"], NEIGHBOURS, anchor_hidden, own)
        q = q + NEIGHBOUR_WEIGHT * (neighbour_mean(anchor_q, positions) - q)
    risk, suspected = runner.subject.head.risk(torch.from_numpy(q), torch.from_numpy(seen["predicted"][entry]))
    doubts = torch.from_numpy(close["doubts"])
    # A few labels leave the probe resting on the model's own answers, as none do.
    well_referenced = request.reference is not None and len(request.reference.rows) >= 50 * q.shape[1]
    risk = blended(risk, doubts, len(pool), well_referenced) if probe else doubts.mean(1)
    # A glance is bolder than a close look, and must not let the rest of the pool overtake the shortlist.
    ceiling = np.quantile(risk.numpy(), 0.2)
    seen["risk"] = np.minimum(seen["risk"], ceiling * (0.99 + 0.01 * seen["risk"]))
    seen["risk"][entry], seen["suspected"][entry] = risk.numpy(), suspected.numpy()

    group = np.arange(len(seen["row"])) + len(entry)
    group[entry] = near_duplicates(close["look"], risk.numpy(), _DUPLICATE_COSINE)
    signals = torch.cat([torch.ones(len(risk), 1), risk[:, None].logit(1e-4) / 2, doubts.logit(1e-3) / 3], 1)
    return seen | {"group": group, "entry": entry, "hidden": close["hidden"], "signals": signals.numpy()}


def with_mutants(request: RankingRequest) -> Ranking:
    size = shortlist_size(request.runner.subject, request.pool, request.needed)
    found = request.runner.once(request.key("evidence", size), lambda: _evidence(request, size), request.sources)
    risk = found["risk"].astype(float)
    prior = Ranking(found["row"], found["predicted"], found["confidence"], risk, found["suspected"], found["group"])
    return replace(prior, revise=partial(rounds.revised, prior, found))
