import numpy as np
import torch

from sorespot.core import notices
from sorespot.core.model import Recipe
from sorespot.tasks.classification.card_check import _problems


def examine(voices, y, predicted, renamed):
    subject = Recipe(voices.card, {}, "cpu").build()
    with notices.listening(True) as noticed:
        logits = 5 * torch.eye(3)[predicted]
        return _problems(subject, torch.zeros(len(y), 2000), logits, np.array(y), renamed=renamed), noticed


def test_two_rare_classes_that_a_trial_swapped_are_put_back(voices):
    y, predicted = [0] * 60 + [1, 1, 2, 2], [0] * 60 + [2, 2, 1, 1]
    assert not [p for p in examine(voices, y, predicted, renamed=False)[0] if p.cure], "too few to doubt the user"
    (problem,), _ = examine(voices, y, predicted, renamed=True)
    assert problem.cure == {"classes": ["ann", "cy", "bo"]}


def test_a_class_that_is_never_recognised_is_named_as_a_guess(voices):
    problems, noticed = examine(voices, [0] * 30 + [1] * 30 + [2, 2], [0] * 30 + [1] * 32, renamed=True)
    assert not problems and "of cy are" in noticed.not_checked["class order"].replace('"', "")
