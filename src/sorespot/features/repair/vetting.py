"""Whether answers can be believed.

Held-out answers cannot tell: they come from the same file, and share its mistakes. The original model's scores can.
Even where it is often wrong, a class's score runs higher on inputs of that class than on the others. It does not on
answers that belong to other rows, and it does so for another class where the classes are misnumbered.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtri
from scipy.stats import rankdata

from sorespot.core.errors import first_few
from sorespot.core.model import Subject
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import rate_of
from sorespot.features.repair.parts import Part

_BEYOND_CHANCE = float(ndtri(0.99))
"""In standard deviations."""
_WHOLESALE = 0.8
"""Of the answers. A change of field can confuse some classes with others, but seldom nearly all."""
_FEWEST_TO_REFUSE = 50
"""Distinct answers. Fewer right ones often show no more than chance, where the model is mostly wrong."""
_FEWEST_TO_DOUBT = 30
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Vetting:
    is_borne_out: bool
    """Whether the model's scores go with the answers, beyond chance."""
    objection: str = ""
    """In words, what speaks against the answers."""
    is_refused: bool = False
    """Whether that is so of nearly all of them."""
    could_tell: bool = field(default=False, compare=False)
    """Whether right answers of this number and kind would have been borne out."""


def _ranks(scores: np.ndarray) -> np.ndarray:
    """Of each class's score among the inputs, from -0.5 to 0.5. A lean towards a class in the field cancels out."""
    known = np.maximum(1, (~np.isnan(scores)).sum(0))
    return np.nan_to_num((rankdata(scores, axis=0, nan_policy="omit") - 0.5) / known - 0.5)


def _best_numbering(marks: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """For each class as labelled, the score that goes best with it. No two classes get the same."""
    fit = marks.T @ ranks + _TIE_BREAK * np.eye(marks.shape[1])
    return np.asarray(linear_sum_assignment(fit, maximize=True)[1])


def _is_misnumbered(marks: np.ndarray, ranks: np.ndarray, part: Part) -> bool:
    """Whether the best numbering beats the given one, on rows that it was not fitted to."""
    gains = np.zeros(len(part))
    for fold in np.unique(part.folds):
        out = part.folds == fold
        numbering = _best_numbering(marks[~out], ranks[~out])
        gains[out] = (marks[out] * (ranks[out][:, numbering] - ranks[out])).sum(1)
    return bool(gains.sum() > _BEYOND_CHANCE * np.sqrt(part.clusters.products(gains)))


def _scores(subject: Subject, part: Part) -> np.ndarray:
    return subject.head.probabilities(part.logits.cpu().double()).numpy()


def _marks(subject: Subject, part: Part) -> np.ndarray:
    """(inputs, classes): 1 where the input is labelled with the class."""
    return subject.head.certainty(part.y).cpu().double().numpy()


def _views(subject: Subject, answers: Part, are_picks: bool) -> list[np.ndarray]:
    """The scores; and for picks, which were chosen for a wrong first choice, also the scores without that choice."""
    scores = _scores(subject, answers)
    if not are_picks:
        return [scores]
    head = subject.head
    is_chosen = head.certainty(head.decide(answers.logits)).cpu().numpy() > 0
    return [scores, np.where(is_chosen, np.nan, scores)]


def _go_together(marks: np.ndarray, ranks: np.ndarray, clusters: Clusters) -> bool:
    """Whether inputs rank higher for their own classes than they would if the labels were shuffled."""
    centred = marks - marks.mean(0)
    concordance = (centred * ranks).sum(1)
    variance = ((centred.T @ centred) * (ranks.T @ ranks)).sum() / max(1, len(marks) - 1)
    spread = np.sqrt(max(0, variance) * clusters.design_effect(concordance))
    return bool(concordance.sum() > _BEYOND_CHANCE * spread + _TIE_BREAK)


def _mostly_disagrees(subject: Subject, answers: Part, are_picks: bool) -> bool:
    """Whether most answers are not the model's first choice, nor for picks its second."""
    head = subject.head
    first = head.decide(answers.logits)
    differs = head.is_wrong(first, answers.y)
    if are_picks:
        if answers.y.unique(dim=0, return_counts=True)[1].max() > len(answers) / 2:
            return False  # the model may have lost that class, and then its misses fill the picks
        differs &= head.is_wrong(head.aim(first, head.failure_mode(answers.logits, first)), answers.y)
    return rate_of(differs.cpu().numpy(), answers.clusters).low > 0.5


def _renumbered(marks: np.ndarray, views: list[np.ndarray], names: Sequence[str]) -> tuple[str, float]:
    """The numbering that fits best, in words, and the share of the answers that it changes."""
    numbering = _best_numbering(marks, np.sum(views, 0))
    moved = marks.sum(0) * (numbering != np.arange(len(names)))
    commonest = np.argsort(-moved, kind="stable")[: np.count_nonzero(moved)]
    readings = [f'"{names[given]}" as "{names[numbering[given]]}"' for given in commonest]
    return first_few(readings, 3), float(moved.sum() / marks.sum())


def _numbering_at_home(subject: Subject, data: Part) -> np.ndarray:
    """Which score stands for each class. A model that confuses its classes on DATA must not accuse the answers."""
    marks = _marks(subject, data)
    ranks = _ranks(_scores(subject, data))
    return _best_numbering(marks, ranks) if _is_misnumbered(marks, ranks, data) else np.arange(marks.shape[1])


def vet(subject: Subject, answers: Part, are_picks: bool, data: Part) -> Vetting:
    """Hold the answers against the model's scores. `data` has trusted labels, which say what each score stands for."""
    # Where there is one way to be wrong, right answers to picks look just like swapped ones.
    if not len(answers) or (are_picks and subject.head.rival_count == 1):
        return Vetting(is_borne_out=False)
    at_home = _numbering_at_home(subject, data)
    views = [_ranks(view[:, at_home]) for view in _views(subject, answers, are_picks)]
    marks = _marks(subject, answers)
    is_borne_out = any(_go_together(marks, ranks, answers.clusters) for ranks in views)
    if all(_is_misnumbered(marks, ranks, answers) for ranks in views):
        readings, share = _renumbered(marks, views, subject.classes.names)
        if share > 0:
            objection = f"the model's scores fit the answers clearly better under another numbering (read {readings})"
            return Vetting(is_borne_out, objection, is_refused=share >= _WHOLESALE)
    if (
        not is_borne_out
        and answers.clusters.count >= _FEWEST_TO_REFUSE
        and _mostly_disagrees(subject, answers, are_picks)
    ):
        objection = "the model's scores fit the answers no better than chance, as if those were in the wrong rows"
        return Vetting(is_borne_out, objection, is_refused=True)
    return Vetting(is_borne_out, could_tell=answers.clusters.count >= _FEWEST_TO_DOUBT)
