import numpy as np
import pytest
import torch
from helpers import barred, predictions

import sorespot
from sorespot.core.stats.clusters import Clusters
from sorespot.features.repair import classifiers
from sorespot.features.repair.removal import Removal
from sorespot.features.repair.retraining import copy_of
from sorespot.features.repair.verdict import Paired


def worst_group(net, x, y):
    groups = ((inputs[y == label], label) for inputs in (x, barred(x)) for label in range(3))
    return min((predictions(net, inputs) == label).mean() for inputs, label in groups)


@pytest.fixture
def explanation(marked_digits):
    return sorespot.explain(marked_digits.card, marked_digits.data, out="run")


def test_removing_the_mark_lifts_the_worst_group_on_fresh_inputs(marked_digits, explanation):
    result = sorespot.repair(marked_digits.card, marked_digits.data, from_=explanation, remove=1, effort=0.5)
    assert result.summary["outcomes"][0]["result"] == "better"
    assert worst_group(marked_digits.net, *marked_digits.fresh) < 0.4
    assert worst_group(result.model, *marked_digits.fresh) > 0.75


def test_a_repair_that_changes_nothing_does_not_pass(marked_digits, explanation, monkeypatch):
    monkeypatch.setattr(classifiers, "retrain", lambda start, *_, **__: (copy_of(start), 1))
    assert not sorespot.repair(marked_digits.card, marked_digits.data, from_=explanation, remove=1).passed


def test_a_real_feature_cannot_be_removed_with_a_pass_at_the_models_cost(marked_digits):
    sorespot.explain(marked_digits.healthy, marked_digits.plain, out="run")
    result = sorespot.repair(marked_digits.healthy, marked_digits.plain, from_="run", remove=1, effort=0.3)
    x, y = marked_digits.fresh
    assert not result.passed or np.mean(predictions(result.model, x) == y) > 0.88


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"from_": "run"}, "say which of its concepts"),
        ({"from_": "run", "remove": 99}, "give the number of a concept"),
        ({"from_": "run", "remove": "ring"}, "give the number of a concept"),
        ({"remove": 1}, "one run of explain"),
    ],
)
def test_a_wrong_request_names_its_cause(marked_digits, explanation, options, cause):
    with pytest.raises(sorespot.InputError, match=cause):
        sorespot.repair(marked_digits.card, marked_digits.data, **options)


def test_another_models_explanation_is_refused(marked_digits, explanation):
    with pytest.raises(sorespot.InputError, match="another model"):
        sorespot.repair(marked_digits.healthy, marked_digits.data, from_="run", remove=1)


def test_data_without_the_mark_is_refused(marked_digits, explanation):
    with pytest.raises(sorespot.InputError, match="known to carry it"):
        sorespot.repair(marked_digits.card, marked_digits.plain, from_="run", remove=1)


def paired(size, rose, fell, stayed=0):
    before = torch.tensor([False] * rose + [True] * (fell + stayed) + [False] * (size - rose - fell - stayed))
    after = torch.tensor([True] * rose + [False] * fell + [True] * stayed + [False] * (size - rose - fell - stayed))
    return Paired(before, after, Clusters(np.arange(size)))


@pytest.mark.parametrize(
    ("swayed", "unusual", "result"),
    [
        ((0, 90), (8, 0), "better"),
        ((0, 90), None, "unconfirmed"),
        ((0, 90), (1, 0), "unconfirmed"),
        ((0, 90), (5, 4), "unconfirmed"),
        ((0, 90), (0, 2), "failed"),
        ((0, 50, 45), (8, 0), "weakened"),
        ((0, 0, 100), (0, 0), "failed"),
        ((0, 1), (0, 0), "failed"),
    ],
)
def test_only_real_inputs_confirm_what_the_twins_show(monkeypatch, swayed, unusual, result):
    monkeypatch.setattr(Removal, "fault", "the concept")
    measures = {"evened_accuracy": paired(200, 80, 2), "swayed": paired(100, *swayed)}
    measures |= {"unusual_accuracy": paired(12, *unusual)} if unusual else {}
    assert Removal(*[None] * 5).outcome(measures).result == result
