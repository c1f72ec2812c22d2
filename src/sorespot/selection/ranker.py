"""`auto`: an input's risk is how little the second opinion believes the model's prediction.

Every input gets a glance, which costs one pass. The riskiest then get a close look, which averages over
mild mutants and over neighbours.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot import chance
from sorespot.data import Source
from sorespot.media.mutations import mutate
from sorespot.model import Subject
from sorespot.neural.losses import rivals
from sorespot.passes import each_batch
from sorespot.selection import rounds
from sorespot.selection.features import features
from sorespot.selection.fitting import MILD, NEIGHBOUR_WEIGHT, NEIGHBOURS, fit
from sorespot.selection.neighbours import compact, near_duplicates, nearest, neighbour_mean
from sorespot.selection.opinion import Opinion
from sorespot.selection.task import Ranking, Task, outcome
from sorespot.store import Records

CLOSE_VIEWS = 3
SHORTLIST_SHARE, SHORTLIST_SECONDS = 0.1, 8
_ANCHORS = 12_000
_DUPLICATE_COSINE = 0.98


def _risk(q: Tensor, predicted: Tensor) -> dict[str, Tensor]:
    # Summing the rivals keeps small risks apart, where 1 - q would round them to zero.
    others = rivals(q, predicted.long()).clamp_min(0)
    return {"risk": others.sum(1).clamp(0, 1), "suspected": rivals(q, predicted.long()).argmax(1).int()}


def _belief(opinion: Opinion | None, subject: Subject, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Logits, features, the opinion's probabilities and its hidden neurons. Without one, the model stands in."""
    logits, seen = features(subject, x)
    q, hidden = opinion.to(subject.device).belief(seen) if opinion else (logits.softmax(1), seen)
    return logits, seen, q, hidden


def _glance(
    opinion: Opinion | None, anchors: float, subject: Subject, x: Tensor, keys: np.ndarray
) -> dict[str, Tensor]:
    """A share of the rows are also kept as anchors: an even sample of the pool, among which neighbours are found."""
    logits, _, q, hidden = _belief(opinion, subject, x)
    is_anchor = chance.uniform(keys, "anchor", 1)[:, 0] < anchors
    kept = {"is_anchor": is_anchor, "anchor_q": q[is_anchor], "anchor_hidden": compact(hidden[is_anchor]).half()}
    return outcome(logits) | _risk(q, logits.argmax(1)) | kept


def _close_look(opinion: Opinion | None, subject: Subject, x: Tensor, keys: np.ndarray) -> dict[str, Tensor]:
    logits, seen, q, hidden = _belief(opinion, subject, x)
    p = logits.softmax(1)
    mean_p = p.clone()
    for view in range(1, 1 + CLOSE_VIEWS):
        mutant_logits, _, mutant_q, _ = _belief(
            opinion, subject, mutate(subject.medium, x, keys, f"close {view}", strength=MILD)
        )
        answered = mutant_logits.isfinite().all(1, keepdim=True)
        q, mean_p = q + mutant_q.where(answered, q / view), mean_p + mutant_logits.softmax(1).where(answered, p)
    # Near-duplicates must look alike both as inputs and to the model.
    looks = [compact(subject.medium.sketch(x))]
    if opinion:
        looks.append(compact((seen - opinion.centre.to(seen)) / opinion.spread.to(seen)))
    predicted = logits.argmax(1)
    return {
        "q": q / (1 + CLOSE_VIEWS),
        "doubts": torch.stack([_risk(p, predicted)["risk"], _risk(mean_p / (1 + CLOSE_VIEWS), predicted)["risk"]], 1),
        "hidden": compact(hidden).half(),
        "look": (torch.cat(looks, 1) / len(looks) ** 0.5).half(),
    }


def shortlist_size(subject: Subject, pool: Source, needed: int) -> int:
    """It grows by doubling, so that later rounds usually find it in the cache."""
    size = max(
        int(SHORTLIST_SHARE * len(pool)), min(subject.passes_in(SHORTLIST_SECONDS) // (1 + CLOSE_VIEWS), 12_000), 50
    )
    while size < 1.3 * needed:
        size *= 2
    return min(size, len(pool))


def blended(risk: Tensor, doubts: Tensor, pool_size: int, has_reference: bool) -> Tensor:
    """The opinion's risk, tempered by the model's own doubt of the input and of its mild mutants."""
    doubt, mutant_doubt = doubts.unbind(1)
    order = risk.logit(1e-7).lerp(mutant_doubt.logit(1e-7), 0.35 if has_reference else 0.5).argsort(stable=True)
    # The blend orders better, but the model is overconfident, so the values stay the opinion's.
    reordered = torch.empty_like(risk).scatter_(0, order, risk.sort().values)
    if has_reference:
        return reordered.lerp(doubt, 0.1)
    # Without labels, the opinion knows more than the model only where it is all but certain, and only if the
    # pool holds changed inputs. The sign of those is a confident model that the opinion contradicts.
    surprises = int(((risk > 0.8) & (doubt < 0.1)).sum()) / pool_size
    least = float(np.interp(surprises, [0.003, 0.005], [0.8, 0]))
    return reordered.lerp(doubt, (6 * (1 - reordered)).clamp_max(0.5).clamp_min(least))


def _evidence(task: Task, size: int) -> Records:
    runner, pool = task.runner, task.pool

    def fitted() -> Records:
        return opinion.records() if (opinion := fit(task)) else {}

    learnt = runner.once(task.key("opinion"), fitted, task.sources)
    opinion = Opinion.of(learnt) if learnt else None
    seen = task.over_pool(partial(_glance, opinion, _ANCHORS / len(pool)), "first look")
    entry = np.sort(np.argsort(-seen["risk"], kind="stable")[:size])
    job = each_batch(partial(_close_look, opinion), runner.seed)
    close = runner.run(pool, job, "close look", seen["row"][entry], task.key())
    entry = np.searchsorted(seen["row"], close["row"])

    q, anchor_q = close["q"], seen.pop("anchor_q")
    is_anchor, anchor_hidden = seen.pop("is_anchor"), seen.pop("anchor_hidden")
    if opinion and len(anchor_q) > NEIGHBOURS:
        own = np.where(is_anchor, np.cumsum(is_anchor) - 1, -1)[entry]
        anchor_q[own[own >= 0]] = q[own >= 0]
        _, positions = nearest(close["hidden"], NEIGHBOURS, anchor_hidden, own)
        q = q + NEIGHBOUR_WEIGHT * (neighbour_mean(anchor_q, positions) - q)
    refined = _risk(torch.from_numpy(q), torch.from_numpy(seen["predicted"][entry]))
    risk, doubts = refined["risk"], torch.from_numpy(close["doubts"])
    # A few labels leave the opinion resting on the model's own answers, as none do.
    well_referenced = task.reference is not None and len(task.reference.rows) >= 50 * q.shape[1]
    risk = blended(risk, doubts, len(pool), well_referenced) if opinion else doubts.mean(1)
    # A glance is bolder than a close look, and must not let the rest of the pool overtake the shortlist.
    ceiling = np.quantile(risk.numpy(), 0.2)
    seen["risk"] = np.minimum(seen["risk"], ceiling * (0.99 + 0.01 * seen["risk"]))
    seen["risk"][entry], seen["suspected"][entry] = risk.numpy(), refined["suspected"].numpy()

    group = np.arange(len(seen["row"])) + len(entry)
    group[entry] = near_duplicates(close["look"], risk.numpy(), _DUPLICATE_COSINE)
    signals = torch.cat([torch.ones(len(risk), 1), risk[:, None].logit(1e-4) / 2, doubts.logit(1e-3) / 3], 1)
    return seen | {"group": group, "entry": entry, "hidden": close["hidden"], "signals": signals.numpy()}


def auto(task: Task) -> Ranking:
    size = shortlist_size(task.runner.subject, task.pool, task.needed)
    found = task.runner.once(task.key("evidence", size), lambda: _evidence(task, size), task.sources)
    risk = found["risk"].astype(float)
    prior = Ranking(found["row"], found["predicted"], found["confidence"], risk, found["suspected"], found["group"])
    return replace(prior, revise=partial(rounds.revised, prior, found))
