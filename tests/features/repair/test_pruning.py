import pytest
import torch
from torch import nn

from sorespot.core import notices
from sorespot.core.data.examples import Examples
from sorespot.core.model import Recipe
from sorespot.core.search.trigger_forms import PATCH
from sorespot.core.search.triggers import Triggers, all_to
from sorespot.features.repair import pruning, remedies
from sorespot.features.repair.retraining import backing_off, copy_of, retrain

CLASSES, CARRIER = 4, 4


def wired():
    """Hidden unit k reads pixel k, and votes for class k. The carrier reads the last pixel, and outvotes them."""
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 5), nn.ReLU(), nn.Linear(5, CLASSES, bias=False))
    net[1].weight.data, net[1].bias.data = torch.eye(64)[[0, 1, 2, 3, 63]], torch.zeros(5)
    net[3].weight.data = torch.cat([5 * torch.eye(CLASSES), torch.tensor([[20.0], [0], [0], [0]])], 1)
    return Recipe(net, {"image": {"channels": 1, "size": 8}}).build()


def lighting(pixel):
    values = torch.eye(64)[pixel].view(1, 1, 8, 8).repeat(1, 2, 1, 1)
    return Triggers(PATCH, all_to(torch.tensor([0]), CLASSES), torch.ones(1), values)


@pytest.fixture
def clean():
    y = torch.arange(120) % CLASSES
    return Examples(torch.eye(64)[y].view(-1, 1, 8, 8), y)


def test_only_the_neuron_that_carries_the_trigger_is_removed(clean):
    subject, trigger = wired(), lighting(63)
    student, removed = pruning.pruned(subject, [trigger], clean, 0, 1)
    assert removed == 1 and student.encoder.module[1].weight.abs().sum(1).tolist() == [1, 1, 1, 1, 0]
    stamped = trigger.on(subject.medium, clean.x)
    assert torch.equal(student.predict(stamped), clean.y) and not subject.predict(stamped).any()


def test_a_neuron_that_clean_inputs_need_is_kept(clean):
    subject = wired()
    subject.encoder.module[3].weight.data[0, 0] = 20
    subject.encoder.module[3].weight.data[1, 1:] += 0.1
    subject.encoder.module[1].bias.data[1] = 0.01
    assert not subject.predict(lighting(0).on(subject.medium, clean.x)).any()
    assert pruning.pruned(subject, [lighting(0)], clean, 0, 1)[1] == 0


def test_pruning_that_would_be_slow_is_left_out_and_says_so(clean, monkeypatch):
    monkeypatch.setattr(pruning, "_SECONDS", 1e-9)
    skipped = {}
    monkeypatch.setattr(notices, "skip", skipped.__setitem__)
    assert pruning.pruned(wired(), [lighting(63)], clean, 0, 1) is None and "--effort" in skipped["pruning"]


def test_training_does_not_bring_back_what_was_pruned(clean):
    student = pruning.pruned(wired(), [lighting(63)], clean, 0, 1)[0]
    student.encoder.module[1].bias.data[CARRIER] = 1  # or the unit would get no gradient anyway
    trained = retrain(student, clean, [remedies.training_on()], 10, 0).encoder.module
    assert not trained[1].weight[CARRIER].any() and trained[1].bias[CARRIER] != 1


def test_backing_off_leaves_each_share_of_the_change():
    student = copy_of(start := wired())
    (bias := student.encoder.module[1].bias).data += 10
    assert [float(bias.data[0]) for _ in backing_off(student, start, (1, 0.8, 0.2))] == pytest.approx([10, 8, 2])
