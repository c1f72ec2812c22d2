"""Baselines that the product lacks: p-norm logits, and three that get the same mutants as `auto`'s close look."""

import torch

from sorespot.core.medium.mutations import mutate
from sorespot.features.select.fitting import MILD
from sorespot.features.select.ranking import Ranking, outcome
from sorespot.features.select.uncertainty import gini, margin
from sorespot.features.select.with_mutants import CLOSE_VIEWS

FURTHER = ("p-norm", "gini+mutants", "margin+mutants", "lead+mutants")


def p_norm(logits):
    """Minus the largest centred logit over their 4-norm."""
    centred = logits - logits.mean(1, keepdim=True)
    return -centred.amax(1) / centred.norm(4, 1)


def rival_lead(p, predicted):
    return p.scatter(1, predicted[:, None], 0).amax(1) - p.gather(1, predicted[:, None])[:, 0]


def mutants(medium, x, keys):
    return [mutate(medium, x, keys, f"close {view}", strength=MILD) for view in range(1, 1 + CLOSE_VIEWS)]


def further_scores(logits):
    """`logits` is (views, inputs, classes), the inputs' own first."""
    p = (logits := logits.double()).softmax(2).mean(0)
    scores = p_norm(logits[0]), gini(p), margin(p), rival_lead(p, logits[0].argmax(1))
    return dict(zip(FURTHER, scores, strict=True))


def _scores(seen):
    subject = seen.subject
    logits = torch.stack([seen.logits, *map(subject.logits, mutants(subject.medium, seen.x, seen.keys))])
    return outcome(subject.head, seen.logits) | further_scores(logits)


def further_rankings(task):
    records = task.over_pool(_scores, "further baselines")
    return {name: Ranking.of(records, records[name]) for name in FURTHER}
