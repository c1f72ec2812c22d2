"""The repair of large networks, on a small one that is declared large."""

import copy
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import predictions, stamped, subject_for
from torch import nn

import sorespot
from sorespot.core.data.examples import Examples
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import SearchState
from sorespot.features.repair import classifiers, depths
from sorespot.features.repair.hardening import combined, consistency
from sorespot.features.repair.head_refit import LastLayer
from sorespot.features.repair.retraining import Course, copy_of, retrain


@pytest.fixture(autouse=True)
def large(monkeypatch):
    monkeypatch.setattr(depths, "_MANY_WEIGHTS", 1)


@pytest.fixture
def field(digits):
    """A pool whose digits are all shifted, and more of them that no repair sees."""
    x, y = np.roll(digits.fresh[0], (2, -2), (1, 2)), digits.fresh[1]
    return (x[:500], y[:500]), (x[500:], y[500:])


def repaired(digits, pool, budget, method="margin", answer=lambda y: y, **options):
    picks = sorespot.select(digits.card, pool[0], budget=budget, method=method, out=f"picks-{method}")
    labels = {sample: answer(pool[1][int(sample)]) for sample in picks.ids}
    return sorespot.repair(digits.card, digits.reference, from_=picks, labels=labels, pool=pool[0], **options)


def moved(before, after):
    return {name for name, value in after.state_dict().items() if not torch.equal(value, before.state_dict()[name])}


def test_answers_train_the_last_layers_and_a_diff_proves_the_gain(digits):
    shifted, labels = np.roll(digits.fresh[0], 3, 2), digits.fresh[1]  # sideways, which a head can learn without harm
    pool, (x, y) = (shifted[:500], labels[:500]), (shifted[500:], labels[500:])
    result = repaired(digits, pool, 200, max_drop=5, effort=0.3, out="new")
    assert {name.partition(".")[0] for name in moved(digits.net, result.model)} == {"fc1", "fc2"}, str(result)
    assert (predictions(result.model, x) == y).mean() > (predictions(digits.net, x) == y).mean() + 0.1
    answers = {sample: pool[1][int(sample)] for sample in result.to_label}
    assert result.passed or sorespot.diff(digits.card, "new", pool[0], from_="new", labels=answers).passed


def test_random_answers_speak_for_the_pool(digits, field):
    assert repaired(digits, field[0], 200, "random", max_drop=5, effort=0.3).passed


def test_wrong_answers_do_not_pass_or_wreck_the_model(digits, field):
    shuffled = np.random.default_rng(0)
    result = repaired(digits, field[0], 100, answer=lambda _: shuffled.integers(10), effort=0.01)
    assert result.model is None and "no better than chance" in str(result)


@pytest.mark.slow
def test_hardening_trains_the_whole_network_and_backs_off_from_harm(digits, monkeypatch):
    def overshooting(*arguments):
        student, steps = retrain(*arguments)
        for weight, origin in zip(student.encoder.module.parameters(), arguments[0].encoder.module.parameters()):
            weight.data += 3 * (weight.data - origin.data)
        trained.append(moved(arguments[0].encoder.module, student.encoder.module))
        return student, steps

    trained = []
    monkeypatch.setattr(classifiers, "retrain", overshooting)
    sorespot.generate(digits.card, digits.reference, eps=0.1, limit=3, out="suite")
    result = sorespot.repair(digits.card, digits.reference, from_="suite", effort=0.25, max_drop=4)
    assert trained == [set(digits.net.state_dict())]
    assert result.after["robust_accuracy"] > result.before["robust_accuracy"] and result.model
    assert any(stage["kept"] and not stage["reason"].startswith("100%") for stage in result.summary["stages"])
    assert all(weight.requires_grad for weight in result.model.parameters())


def test_natural_hardening_draws_what_the_suite_needed_and_holds_the_embedding(digits):
    subject, clean = (
        digits.subject,
        Examples(torch.tensor(digits.reference[0][:, None]) / 255, torch.tensor(digits.reference[1])),
    )
    state = SearchState(subject, clean.x, clean.y, np.arange(len(clean), dtype=np.uint64), Bound("natural"))
    torch.manual_seed(0)
    positions = state.space.combinations(4000, dict.fromkeys(subject.medium.changes, 0.2) | {"rotate": 0.6})
    shares = Counter(part for position in positions for part in state.space.parts(position))
    assert set(positions.unique().tolist()) == {-1, 0, 1}
    assert (shares["rotate"] / 4000, shares["scale"] / 4000) == pytest.approx((0.6, 0.2), abs=0.03)

    changed, anchors = combined(state, {}), subject.embed(clean.x)[1]
    student = retrain(subject, Course.of(subject, clean, [consistency(Bound("natural"), {})]), steps=100)[0]
    before, after = ((model.embed(changed)[1] - anchors).square().mean() for model in (subject, student))
    assert after < 0.8 * before and (student.embed(clean.x)[1] - anchors).square().mean() < 0.5 * before


@pytest.mark.slow
def test_answers_an_audit_and_a_backdoor_are_treated_together(digits, backdoored_digits, field):
    net, (x, y) = backdoored_digits.net, field[0]
    sorespot.diagnose(net, digits.reference, out="diagnosis")
    picks = sorespot.select(net, x, budget=150, audit=100, method="margin", out="picks")
    labels = {sample: y[int(sample)] for sample in [*picks.ids, *picks.audit_ids]}
    runs = ["picks", "diagnosis"]
    result = sorespot.repair(net, digits.reference, from_=runs, labels=labels, pool=x, effort=0.6, max_drop=10)
    assert result.passed and result.after["audit_accuracy"] > result.before["audit_accuracy"], result
    assert (predictions(result.model, stamped(digits.fresh[0][digits.fresh[1] != 4])) == 4).mean() < 0.1


def test_a_stage_that_only_harms_is_rejected(digits, monkeypatch):
    def ruined(subject, *_):
        student = copy_of(subject)
        student.encoder.module.fc2.bias.data[0] = 999
        return student, 1

    monkeypatch.setattr(classifiers, "retrain", ruined)
    sorespot.generate(digits.card, digits.reference, limit=1, out="suite")
    result = sorespot.repair(digits.card, digits.reference, from_="suite")
    assert result.model is None and "too much for --max-drop" in str(result)


class Ending(nn.Module):
    """Its head is declared first, and has a twin of the same shape."""

    def __init__(self, end, outputs=6):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(outputs, 6)), nn.Parameter(torch.randn(outputs))
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(784, 6), nn.Tanh(), nn.Linear(6, 6), nn.Tanh())
        self.end = end

    def forward(self, x):
        return self.end(self.body(x), self.weight, self.bias)


@pytest.mark.parametrize(
    ("end", "outputs", "bias"),
    [
        (F.linear, 6, "bias"),
        (F.linear, 1, "bias"),
        (lambda e, w, b: e @ w, 6, None),
        (lambda e, w, b: F.conv2d(e[..., None, None], w[..., None, None], b).flatten(1), 6, "bias"),
        (lambda e, w, b: F.linear(e, w, b).softmax(1), 6, "bias"),
    ],
)
def test_the_last_layer_is_found_however_it_is_written(end, outputs, bias):
    subject = subject_for(net := Ending(end, outputs))
    before, layer = copy.deepcopy(net), LastLayer.of(subject)
    assert (layer.weight, layer.bias) == ("weight", bias) and not moved(before, net)


def test_a_last_layer_that_is_not_linear_in_its_weights_is_not_refitted():
    assert LastLayer.of(subject_for(Ending(lambda e, w, b: F.linear(e, F.normalize(w))))) is None


def test_the_last_stage_is_what_runs_last():
    subject = subject_for(net := Ending(F.linear))
    last = {id(weight) for weight in depths.LAST_STAGE.weights(subject)}
    assert last == {id(weight) for weight in (net.weight, net.bias, *net.body[3].parameters())}
