"""The repair of a multi-label model, small or declared large. Its labels are tags of digits."""

import copy

import numpy as np
import pytest
import torch
from helpers import tensor
from torch import nn

import sorespot
from sorespot.features.repair import depths

TAGS = {"even": [0, 2, 4, 6, 8], "big": [5, 6, 7, 8, 9], "loop": [0, 6, 8, 9]}
MEMBERS = np.array([[digit in digits for digits in TAGS.values()] for digit in range(10)], int)
CARD = {"task": "multi-label", "classes": list(TAGS), "threshold": {"big": 0.4}, "arguments": {"classes": 3}}


@pytest.fixture(scope="module")
def tagger(digits):
    torch.manual_seed(0)
    (net := copy.deepcopy(digits.net)).fc2 = nn.Identity()
    hidden, y = net(tensor(digits.train[0])).detach(), torch.tensor(MEMBERS[digits.train[1]]).float()
    net.fc2 = nn.Linear(48, 3)
    optimiser = torch.optim.Adam(net.fc2.parameters(), 0.03)
    for _ in range(200):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(net.fc2(hidden), y).backward()
        optimiser.step()
    return net


def all_right(net, x, y):
    return ((net(tensor(x)).sigmoid().detach().numpy() > [0.5, 0.4, 0.5]) == y).all(1).mean()


@pytest.mark.parametrize("large", [False, True])
def test_answers_mend_the_labels_of_inputs_that_no_repair_saw(digits, tagger, large, monkeypatch):
    monkeypatch.setattr(depths, "_MANY_WEIGHTS", 1 if large else 10**9)
    x, y, tagger = digits.fresh[0], MEMBERS[digits.fresh[1]], copy.deepcopy(tagger)
    tagger.fc2.bias.data[2] -= 6  # it misses many loops
    picks = sorespot.select(tagger, x[:500], card=CARD, budget=150, method="margin", out="picks")
    labels = {row: ";".join(np.array(list(TAGS))[y[int(row)] > 0]) or "_none" for row in picks.ids}
    data = digits.reference[0], MEMBERS[digits.reference[1]]
    options = {"labels": labels, "pool": x[:500], "max_drop": 5, "effort": 0.04, "out": "new"}
    result = sorespot.repair(tagger, data, card=CARD, from_=picks, **options)
    assert result.model, str(result)
    assert all_right(result.model, x[500:], y[500:]) > all_right(tagger, x[500:], y[500:]) + 0.05
    assert torch.equal(result.model.conv1.weight, tagger.conv1.weight) == large
    replayed = sorespot.replay("new/model.toml", data)
    assert 1 - len(replayed.failed) / 600 == pytest.approx(all_right(result.model, *data))
    assert f"trained on {600 - result.summary['held_out']} of the 600" in replayed.summary["warnings"][0]


def test_answers_whose_labels_are_off_by_one_are_rejected(digits, tagger):
    x, y = digits.fresh[0][:200], np.roll(MEMBERS[digits.fresh[1]], 1, 1)
    picks = sorespot.select(tagger, x, card=CARD, budget=100, method="random", out="picks")
    labels = {row: ";".join(np.array(list(TAGS))[y[int(row)] > 0]) or "_none" for row in picks.ids}
    data = digits.reference[0], MEMBERS[digits.reference[1]]
    result = sorespot.repair(tagger, data, card=CARD, from_=picks, labels=labels, pool=x, effort=0.04)
    assert result.model is None and '"big" as "even"' in str(result)


@pytest.mark.parametrize("large", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_hardening_fixes_a_suite(digits, tagger, large, monkeypatch):
    monkeypatch.setattr(depths, "_MANY_WEIGHTS", 1 if large else 10**9)
    data = digits.reference[0], MEMBERS[digits.reference[1]]
    tests = sorespot.generate(tagger, data, card=CARD, eps=0.08, limit=30, out="suite")
    effort = 0.16 if large else 0.08  # about 110 steps for the large one
    result = sorespot.repair(tagger, data, card=CARD, from_=tests, effort=effort, max_drop=10, out="new")
    assert result.passed and result.after["robust_accuracy"] > result.before["robust_accuracy"] + 0.05
    assert len(sorespot.replay("new/model.toml", tests).failed) < len(tests.y) / 2


def test_a_repair_that_never_sees_a_label_is_rejected(digits, tagger):
    x, y = digits.reference[0], MEMBERS[digits.reference[1]]
    data = x[y[:, 2] == 0], y[y[:, 2] == 0]
    picks = sorespot.select(tagger, data[0][:50], card=CARD, budget=5, method="margin", out="picks")
    labels = {row: ";".join(np.array(list(TAGS))[data[1][int(row)] > 0]) or "_none" for row in picks.ids}
    result = sorespot.repair(
        tagger, data, card=CARD, from_=picks, labels=labels, pool=data[0][:50], effort=0.2, max_drop=20
    )
    assert result.summary["status"] == "rejected" and "no input of loop" in str(result), str(result)
