"""Baselines that the product lacks: p-norm logits, and three that get the same mutants as `auto`'s close look."""

import torch

from sorespot.media.mutations import mutate
from sorespot.selection.fitting import MILD
from sorespot.selection.ranker import CLOSE_VIEWS
from sorespot.selection.task import Ranking, outcome
from sorespot.selection.uncertainty import gini, margin

FURTHER = ("p-norm", "gini+mutants", "margin+mutants", "lead+mutants")


def p_norm(logits):
    """Minus the largest centred logit over their 4-norm."""
    centred = logits - logits.mean(1, keepdim=True)
    return -centred.amax(1) / centred.norm(4, 1)


def rival_lead(p, predicted):
    return p.scatter(1, predicted[:, None], 0).amax(1) - p.gather(1, predicted[:, None])[:, 0]


def _scores(subject, x, keys):
    mutants = (mutate(subject.medium, x, keys, f"close {view}", strength=MILD) for view in range(1, 1 + CLOSE_VIEWS))
    logits = torch.stack([subject.logits(x), *map(subject.logits, mutants)]).double()
    p = logits.softmax(2).mean(0)
    scores = p_norm(logits[0]), gini(p), margin(p), rival_lead(p, logits[0].argmax(1))
    return outcome(logits[0]) | dict(zip(FURTHER, scores, strict=True))


def further_rankings(task):
    records = task.over_pool(_scores, "further baselines")
    return {name: Ranking.of(records, records[name]) for name in FURTHER}
