import numpy as np
import torch

from sorespot.core import notices
from sorespot.core.data import open_data
from sorespot.core.model import Recipe
from sorespot.core.passes.runner import Runner
from sorespot.core.passes.table import Outputs
from sorespot.core.preflight import card_check


def examine(voices, y, predicted, renamed):
    subject = Recipe(voices.card, {}, "cpu").build()
    with notices.listening(True) as noticed:
        logits = 5 * torch.eye(3)[predicted]
        source, rows = open_data(voices.x, subject.medium), np.arange(len(y))
        seen = Outputs(subject, source, 0, rows, logits, logits)
        return card_check(Runner(subject), source).scored(seen, rows, np.array(y), False, renamed).problems, noticed


def test_two_rare_classes_that_a_trial_swapped_are_put_back(voices):
    y, predicted = [0] * 60 + [1, 1, 2, 2], [0] * 60 + [2, 2, 1, 1]
    assert not [p for p in examine(voices, y, predicted, renamed=False)[0] if p.cure], "too few to doubt the user"
    (problem,), _ = examine(voices, y, predicted, renamed=True)
    assert problem.cure == {"classes": ["ann", "cy", "bo"]}


def test_a_class_that_is_never_recognised_is_named_as_a_guess(voices):
    problems, noticed = examine(voices, [0] * 30 + [1] * 30 + [2, 2], [0] * 30 + [1] * 32, renamed=True)
    assert not problems and "of cy are" in noticed.not_checked["class order"].replace('"', "")
