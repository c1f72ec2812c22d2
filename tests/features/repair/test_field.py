"""The judge of a repair from answers. Each input spells out what the model and its repaired copy will say of it."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import sorespot
from sorespot.core.runs.result import Result
from sorespot.features.repair import classifiers, depths, measures, pool
from sorespot.features.repair.retraining import copy_of
from sorespot.features.repair.verdict import Outcome, Paired
from sorespot.features.select.methods import method_named

CLASSES, POOL = 4, 600
SURE, UNSURE = 1.0, 0.3


def reader(row):
    """Its logits are the start of that row of the picture."""
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, CLASSES, bias=False))
    net[1].weight.data = 10 * torch.eye(64)[8 * row : 8 * row + CLASSES]
    return net


def spelled(old, new, sureness=SURE, second=None, seed=0):
    """`second` is the model's second choice, where it is not its first."""
    x = np.random.default_rng(seed).random((len(old), 8, 8), np.float32)
    x[:, :2] *= 0.2
    if second is not None:
        x[np.arange(len(old)), 0, second] = 0.25
    x[np.arange(len(old)), 0, old] = sureness
    x[np.arange(len(old)), 1, new] = SURE
    return x


def truth(size=POOL):
    return np.arange(size) % CLASSES


def spoilt(y, share, seed=1):
    """That share of them gets one of the other classes."""
    generator = np.random.default_rng(seed)
    is_wrong = generator.permutation(len(y)) < share * len(y)
    return np.where(is_wrong, (y + generator.integers(1, CLASSES, len(y))) % CLASSES, y)


@dataclass
class Round:
    pool: np.ndarray
    picks: Result

    @classmethod
    def on(cls, x, method="margin", budget=100, **options):
        return cls(x, sorespot.select(reader(0), x, method=method, budget=budget, out="picks", **options))

    def repaired(self, answers, on_data=None, skipped=(), **options):
        """`on_data` is what the repaired copy says of DATA. By default it is right, as the model is."""
        y = truth(200)
        data = spelled(y, y if on_data is None else on_data, seed=2), y
        asked = set(self.picks.ids + self.picks.audit_ids) - set(skipped)
        labels = {sample: answers[int(sample)] for sample in asked}
        options = {"from_": self.picks, "labels": labels, "pool": self.pool} | options
        return sorespot.repair(reader(0), data, **options)


@pytest.fixture(autouse=True)
def scripted(monkeypatch):
    def retrained(teacher, *_):
        student = copy_of(teacher)
        student.encoder.module.load_state_dict(reader(1).state_dict())
        return student, 1

    monkeypatch.setattr(classifiers, "retrain", retrained)
    monkeypatch.setattr(pool, "auto", method_named("margin"))  # it has no belief, so only labels judge


ASKED = {"audit": {"audit": 150}, "random": {"method": "random", "budget": 300}}


@pytest.fixture(params=ASKED)
def sample(request):
    """Both ways to get labels that speak for the pool."""
    return ASKED[request.param]


def test_a_gain_in_the_pool_passes_though_data_cannot_rule_a_fall_out(sample):
    y = truth()
    result = Round.on(spelled(spoilt(y, 0.4), y), **sample).repaired(y)
    assert result.passed and result.summary["drop_high"] > 0.05
    assert f"does not rule out that clean accuracy fell by {100 * result.summary['drop_high']:.2f}" in str(result)


def test_a_measured_fall_on_data_is_rejected_whatever_the_pool_gains():
    y = truth()
    result = Round.on(spelled(spoilt(y, 0.4), y), audit=150).repaired(y, on_data=spoilt(truth(200), 0.2))
    assert result.model is None and "clean accuracy fell by" in str(result)


def test_a_class_that_is_lost_on_data_does_not_pass():
    y = truth()
    result = Round.on(spelled(spoilt(y, 0.4), y), audit=150).repaired(y, on_data=truth(200).clip(1), max_drop=50)
    assert not result.passed and "on DATA, recall fell far for 0" in str(result)


def test_a_class_that_is_lost_only_in_the_pool_does_not_pass(sample):
    y = truth()
    old = np.where(y == 0, y, np.where(spoilt(y, 0.7) == y, y, 0))
    result = Round.on(spelled(old, y.clip(1)), **sample).repaired(y)
    assert result.summary["status"] == "partial" and "recall fell far for 0" in str(result)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("asked", [{}, *ASKED.values()])
def test_answers_that_are_off_by_one_class_are_not_trained_on(asked, large, monkeypatch):
    monkeypatch.setattr(depths, "_MANY_WEIGHTS", 1 if large else 10**9)
    y = truth()
    wrong = (y + 1) % CLASSES
    result = Round.on(spelled(spoilt(y, 0.1), wrong, second=y), **asked).repaired(wrong)
    assert result.model is None and not result.summary["steps"]
    assert sum(f'"{(label + 1) % CLASSES}" as "{label}"' in str(result) for label in range(CLASSES)) == 3


def test_answers_that_are_vouched_for_are_taken_at_their_word():
    y = truth()
    result = Round.on(spelled((y + 1) % CLASSES, y), audit=150).repaired(y, trust_answers=True)
    assert result.passed and "the answers" in result.summary["not_checked"]


WRONG = {
    "two classes swapped": lambda y: np.array([1, 0, 2, 3])[y],
    "of other rows": lambda y: np.random.default_rng(0).permutation(y),
    "all one class": np.zeros_like,
}


@pytest.mark.parametrize("kind", WRONG)
def test_a_copy_that_agrees_with_wrong_answers_does_not_pass(sample, kind):
    y = truth()
    wrong = WRONG[kind](y)
    result = Round.on(spelled(y, wrong), **sample).repaired(wrong)
    assert not result.passed and "Check the answers" in str(result)
    assert result.model is None or kind == "two classes swapped"


def test_answers_that_all_name_the_commonest_class_prove_nothing(sample):
    y = np.where(np.arange(POOL) < 0.7 * POOL, 0, truth())
    result = Round.on(spelled(y, 0 * y, second=0 * y), **sample).repaired(0 * y)
    assert not result.passed and "cannot tell that the answers are right" in str(result)


def with_hard_rows(count):
    """The truth; the model's answers, which are wrong on that many rows; and its sureness, which is low there."""
    y, is_hard = truth(), np.arange(POOL) < count
    return y, np.where(is_hard, spoilt(y, 0.8), y), np.where(is_hard, UNSURE, SURE)


@pytest.mark.parametrize(("broken", "passes"), [(0, True), (0.3, False)])
def test_mended_picks_pass_only_if_the_rest_of_the_pool_stays(broken, passes):
    y, old, sureness = with_hard_rows(100)
    new = np.where(sureness == SURE, spoilt(y, broken), y)
    result = Round.on(spelled(old, new, sureness, second=y)).repaired(y)
    assert result.after["answer_accuracy"] == 1 and result.passed == passes, str(result)
    assert bool(result.to_label) != passes


def test_an_audit_that_leans_to_hard_inputs_is_weighted_back():
    y, old, sureness = with_hard_rows(60)
    new = np.where(sureness == SURE, spoilt(y, 0.1), y)
    assert (new == y).mean() < (old == y).mean()
    result = Round.on(spelled(old, new, sureness), budget=4, audit=150).repaired(y)
    assert result.after["audit_accuracy"] > result.before["audit_accuracy"] + 0.15
    assert not result.passed


def test_an_audit_counts_the_rows_that_were_left_unanswered_against_the_repair():
    y = truth()
    old, new = spoilt(y, 0.3), spoilt(y, 0.4, seed=2)
    asked = Round.on(spelled(old, new), audit=200)
    result = asked.repaired(
        y, skipped=[sample for sample in asked.picks.audit_ids if new[int(sample)] != y[int(sample)]]
    )
    assert result.after["audit_accuracy"] == 1 and not result.passed


def test_an_audit_of_which_only_errors_are_answered_does_not_accuse_the_answers():
    y = truth()
    old = np.where(spoilt(y, 0.3) == y, y, y ^ 1)
    asked = Round.on(spelled(old, y, second=y), audit=300)
    right = [sample for sample in asked.picks.audit_ids if old[int(sample)] == y[int(sample)]]
    assert asked.repaired(y, skipped=right).passed


def test_a_copy_that_breaks_more_labels_than_it_mends_is_not_written():
    y = truth()
    result = Round.on(spelled(spoilt(y, 0.03), spoilt(y, 0.035, seed=2)), budget=4, audit=POOL - 4).repaired(y)
    assert 0 < result.before["audit_accuracy"] - result.after["audit_accuracy"] < 0.01
    assert result.model is None


def test_answers_that_the_training_data_holds_do_not_judge():
    y = truth()
    x = spelled(spoilt(y, 0.4), y)
    result = Round.on(x, **ASKED["random"]).repaired(y, train=(x, y))
    assert "answer_accuracy" not in result.after and not result.passed


def test_doubted_answers_stop_the_diff_from_passing_too():
    y = truth()
    wrong = WRONG["two classes swapped"](y)
    asked = Round.on(spelled(y, wrong), **ASKED["random"])
    result = asked.repaired(wrong, out="new")
    labels = {str(row): wrong[row] for row in range(POOL)}
    decided = sorespot.diff(reader(0), result.model, asked.pool, from_="new", labels=labels, allow_chance=True)
    assert decided.change > 0.3 and not decided.passed


@pytest.mark.parametrize(("changed", "passes"), [(0, True), (0.05, False)])
def test_a_pool_whose_answers_hardly_change_bounds_the_cost(changed, passes, monkeypatch):
    def hardened(original, mended, held, clusters, *_):
        return Paired(held.y < 0, held.y >= 0, clusters), Outcome("failures", "better", "")

    monkeypatch.setattr(measures, "hardening_outcome", hardened)
    y = truth(2000)
    data = spelled(truth(200), truth(200), seed=2), truth(200)
    sorespot.generate(reader(0), (data[0][:2], y[:2]), eps=0.01, method="pgd", out="suite")
    assert not sorespot.repair(reader(0), data, from_="suite").passed
    assert sorespot.repair(reader(0), data, from_="suite", pool=spelled(y, spoilt(y, changed))).passed == passes
