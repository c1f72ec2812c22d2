import copy
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from helpers import subject_for, tensor
from networks import Around, LeNet
from torch import nn

import sorespot
from sorespot.core.model import Recipe
from sorespot.core.model.layers import override
from sorespot.core.model.taps import Watcher


def test_each_call_is_a_layer_and_is_read_after_its_activation(digits):
    x, net = tensor(digits.pool[0][:5]), digits.net
    assert [layer.name for layer in digits.subject.encoder.activations] == ["relu:relu:1", "relu:relu:2", "relu:1"]
    before, after = digits.subject.trace(x, digits.subject.encoder.layers[:2]).values
    assert torch.allclose(before, net.conv1(x), atol=1e-5), "the in-place ReLU overwrote it"
    assert torch.allclose(after, net.conv1(x).relu(), atol=1e-5)
    logits, embedding = digits.subject.embed(x)
    assert torch.allclose(net.fc2(embedding), logits, atol=1e-4)
    assert not logits.requires_grad and not embedding.requires_grad


def test_an_override_reaches_a_model_that_ignores_what_relu_returns():
    def in_place(z):
        z.relu_()
        return z

    subject = subject_for(nn.Sequential(nn.Flatten(), Around(nn.Linear(4, 6), in_place), head := nn.Linear(6, 3)), 2)
    logits = subject.trace(
        torch.rand(2, 1, 2, 2), edits=[override(subject.encoder.activations[0], torch.ones(2, 6))]
    ).logits
    assert torch.allclose(logits, head(torch.ones(2, 6)))


@pytest.mark.parametrize(
    "after",
    [
        lambda z: (z, z.sum(1)),
        lambda z: (z.repeat(1, 3), z),
        lambda z: {"aux": z * 0, "logits": z},
        lambda z: SimpleNamespace(logits=z),
        lambda z: z.softmax(1),
        lambda z: F.log_softmax(z, 1),
        lambda z: z.softmax(1).log(),
        lambda z: z.squeeze(),
    ],
)
def test_logits_are_found_behind_any_ending(digits, after):
    x, subject = tensor(digits.pool[0][:9]), subject_for(Around(digits.net, after))
    (logits, slope), (plain, plain_slope) = (s.gradient(x, lambda z, _: z[:, 0]) for s in (subject, digits.subject))
    assert torch.allclose(logits, plain, atol=1e-4) and torch.allclose(slope, plain_slope, atol=1e-4)
    assert subject.logits(x[:1]).shape == (1, 10)


@pytest.mark.parametrize("method", ["nss", "nns", "auto"])
def test_train_mode_and_softmax_select_the_same_and_are_left_alone(digits, method):
    net, pool = Around(copy.deepcopy(digits.net), lambda z: z.softmax(1)).train(), digits.pool[0][:80]
    random_state = torch.get_rng_state()
    assert (
        sorespot.select(net, pool, budget=10, method=method).ids
        == sorespot.select(digits.net, pool, budget=10, method=method).ids
    )
    assert all(part.training and not part._forward_hooks and not part._forward_pre_hooks for part in net.modules())
    assert torch.equal(random_state, torch.get_rng_state())


def test_batch_norm_statistics_and_gradients_are_untouched():
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))
    before = copy.deepcopy(net.state_dict())
    with torch.no_grad():
        assert sorespot.generate(net, torch.rand(6, 3, 4, 4), eps=0.5).summary["failures"]
    assert all(torch.equal(value, before[key]) for key, value in net.state_dict().items())
    assert all(weight.grad is None for weight in net.parameters())


@pytest.mark.parametrize("after", [lambda z: z, torch.sigmoid, lambda z: z[:, 0]])
def test_one_logit_is_two_classes(after):
    net, x = LeNet(1).eval(), torch.rand(4, 1, 28, 28)
    assert torch.allclose(subject_for(Around(net, after)).logits(x), F.pad(net(x), (1, 0)), atol=1e-5)


@pytest.mark.parametrize("classes", [1, 2, 3])
def test_few_classes_work_everywhere(classes):
    net, x = nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, classes)), torch.rand(60, 1, 4, 4)
    data = (x, torch.arange(60) % 2)
    assert len(sorespot.compare(net, data, reference=data, budgets=5).rows) == 10
    for search in ({"eps": 1}, {"eps": 1, "method": "pgd"}):
        assert sorespot.generate(net, x[:5], **search).summary["seeds"] == 5
    assert sorespot.generate(net, x[:5], natural=True).summary["seeds"] == 5


def test_bypassed_layers_are_not_key_layers():
    inner = nn.Sequential(nn.Linear(8, 8), nn.Tanh())

    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            return x + self.inner(x)

    net = nn.Sequential(nn.Flatten(), nn.Linear(4, 8), nn.Tanh(), Residual(), nn.Tanh(), nn.Linear(8, 3))
    assert [layer.name for layer in subject_for(net, 2).encoder.key_layers] == ["2:tanh:1", "4:tanh:1"]


def test_a_recurrent_model_with_time_first():
    class Listener(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(10, 7), nn.Linear(7, 3)

        def forward(self, x):
            return self.head(self.lstm(x.view(len(x), -1, 10).transpose(0, 1))[0].mean(0))

    subject = Recipe(Listener(), {"audio": {"sample_rate": 50, "seconds": 1}}).build()
    assert subject.trace(torch.rand(4, 50), [subject.encoder.default_layer]).values[0].shape == (4, 7, 5)
    assert subject.encoder.can("gradients")


def test_layer_overrides_the_default(digits):
    assert digits.subject.encoder.default_layer.shape == (10, 4, 4)
    assert {row.layer for row in sorespot.neurons(digits.net, digits.pool, layer="fc1").rows} == {"fc1:linear:1"}
    with pytest.raises(sorespot.InputError, match="has no layer"):
        subject_for(digits.net, layer="fc9")


def test_a_model_that_needs_plain_strides_or_edits_its_input():
    net = Around(nn.Linear(48, 3), before=lambda x: x.sub_(0.5).view(len(x), -1))
    x = torch.rand(2, 3, 4, 4)
    kept = x.clone()
    assert torch.allclose(subject_for(net, 4, 3).logits(x), net(x.clone()))
    assert torch.equal(x, kept)


@pytest.mark.parametrize("options", [(2,), ((2, 2), (2, 2)), (2, 1), (3, 2, 1), (2, 2, 1)])
@pytest.mark.parametrize("side", [6, 7])
def test_watching_a_pool_does_not_change_it(options, side):
    x = torch.randn(2, 3, side, side)
    with Watcher({}):
        watched = [F.max_pool2d(x, *options), nn.MaxPool2d(*options)(x)]
    assert all(torch.equal(values, F.max_pool2d(x, *options)) for values in watched)


class Bypassed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Linear(4, 4), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.first(x.flatten(1)).tanh() + x.flatten(1))


class KeepsItsBatchSize(Bypassed):
    def forward(self, x):
        return self.head(self.first(x.flatten(1)).tanh().view(len(x), 4))


class IgnoresWhatTanhReturns(Bypassed):
    def forward(self, x):
        hidden = self.first(x.flatten(1))
        hidden.tanh_()
        return self.head(hidden)


class Plain(Bypassed):
    def forward(self, x):
        return self.head(self.first(x.flatten(1)).tanh_()).softmax(1)


@pytest.mark.parametrize("kind", [Plain, Bypassed, KeepsItsBatchSize, IgnoresWhatTanhReturns])
@pytest.mark.parametrize("rows", [1, 2, 7])
def test_a_layer_given_many_values_for_each_input(kind, rows):
    net, x, values = kind(), torch.rand(rows, 1, 2, 2), torch.rand(3 * rows, 4, requires_grad=True)
    subject = subject_for(net, 2)
    logits = subject.logits_given(x, subject.encoder.activations[0], values, grad=True)
    bypass = torch.cat([x.flatten(1)] * 3) if kind is Bypassed else 0
    assert torch.allclose(logits, net.head(values + bypass), atol=1e-6)
    assert torch.allclose(torch.autograd.grad(logits[:, 0].sum(), values)[0], net.head.weight[0])


def test_the_layers_before_a_given_one_do_not_see_the_batch():
    net, sizes = Plain(), []
    subject = subject_for(net, 2)
    net.first.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    subject.logits_given(torch.rand(1, 1, 2, 2), subject.encoder.activations[0], torch.rand(500, 4))
    assert sum(sizes) < 20
