"""Ordinary models that are awkward to watch or to batch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import subject_for
from networks import Around
from torch import nn
from torch.utils.checkpoint import checkpoint

import sorespot
from sorespot.core.neural.shapley import Games

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.rand(41, 1, 6, 6, generator=torch.Generator().manual_seed(1))
Y = torch.arange(41) % 3


class Small(nn.Module):
    def __init__(self, habit=lambda body, x: body(x)):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.hidden, self.head, self.habit = nn.Conv2d(1, 4, 3), nn.Linear(16, 6), nn.Linear(6, 3), habit

    def body(self, x):
        return F.max_pool2d(self.conv(x).relu(), 2).flatten(1)

    def forward(self, x):
        return self.head(self.hidden(self.habit(self.body, x)).tanh())


def program(net, rows, **bounds):
    shapes = [{0: torch.export.Dim("batch", **bounds)}] if bounds else None
    torch.export.save(torch.export.export(net, (X[:rows],), dynamic_shapes=shapes), "m.pt2")
    return "m.pt2"


HABITS = {
    "squeezed": lambda: Small(lambda body, x: body(x)[..., None].squeeze()),
    "checkpointed": lambda: Small(lambda body, x: checkpoint(body, x, use_reentrant=False)),
    "reentrant": lambda: Small(lambda body, x: checkpoint(body, x, use_reentrant=True)),
    "batch of 16": lambda: Small(lambda body, x: body(x).view(16, 16)),
    "exported for 16": lambda: program(Small(), 16),
    "exported for 5 to 32": lambda: program(Small(), 8, min=5, max=32),
    "exported for up to 32": lambda: program(Small(), 8, max=32),
}


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("rows", [1, 41])
def test_a_habit_changes_no_logit_gradient_or_shapley_value(habit, rows):
    def measured(net):
        subject = subject_for(net, 6)
        games = Games(subject, X[:rows], X[:rows].flip(2), Y[:rows])
        values = [games.path(layer) for layer in subject.encoder.activations] + games.midpoint(
            subject.encoder.activations
        )[1]
        return [subject.logits(X[:rows]), subject.gradient(X[:rows], lambda z, _: z[:, 0])[1], *values]

    torch.testing.assert_close(measured(HABITS[habit]()), measured(Small()))


def test_an_unusual_fixed_batch_is_given_as_the_batch_size():
    net = Small(lambda body, x: body(x).view(7, 16))
    with pytest.raises(sorespot.InputError, match="`batch_size`"):
        sorespot.select(net, X)
    found = sorespot.select(net, X, budget=5, method="gini", batch_size=7)
    assert found.ids == sorespot.select(Small(), X, budget=5, method="gini").ids


def test_frozen_torchscript():
    torch.jit.freeze(torch.jit.trace(Small().eval(), X)).save("m.pt")
    assert sorespot.select("m.pt", X, method="gini").ids == sorespot.select(Small(), X, method="gini").ids


@pytest.mark.parametrize(
    "habit", [lambda body, x: body(x - x.mean()), lambda body, x: body(x) + torch.arange(len(x))[:, None]]
)
def test_answers_that_depend_on_the_batch_are_those_of_each_input_alone(habit, caplog):
    net = Small(habit)
    subject = subject_for(net, 6)
    torch.testing.assert_close(subject.logits(X), torch.cat([net(x) for x in X.split(1)]))
    assert subject.encoder.batch_dependent and "other inputs in the batch" in caplog.text
    assert not subject_for(Small(), 6).encoder.batch_dependent


def test_an_export_in_training_mode():
    net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3))
    used, fresh = (subject_for(path, 6) for path in [program(net, 4, max=64)] * 2)
    torch.testing.assert_close(used.logits(X), torch.cat([net(x) for x in X.split(1)]))
    assert used.fingerprint == fresh.fingerprint, "running it moved its statistics"
    with pytest.raises(sorespot.InputError, match="cannot run one input alone"):
        subject_for(program(net.append(nn.Dropout(0.2)), 4), 6)


@pytest.mark.parametrize(("kind", "layers", "ways"), [(nn.LSTM, 1, 1), (nn.LSTM, 2, 2), (nn.GRU, 2, 1)])
@pytest.mark.parametrize("batch_first", [True, False])
def test_shapley_values_of_a_final_state_sum_to_the_change_in_loss(kind, layers, ways, batch_first):
    def final(result):
        return torch.cat(list((result[1][0] if kind is nn.LSTM else result[1])[-ways:]), 1)

    rows = kind(6, 3, layers, batch_first=batch_first, bidirectional=ways == 2)
    read = Around(rows, final, lambda x: x[:, 0] if batch_first else x[:, 0].transpose(0, 1))
    net = nn.Sequential(read, nn.Linear(3 * ways, 3))
    games = Games(subject := subject_for(net, 6), X[:2], 5 * X[2:4], Y[:2])
    change = games.loss(net(games.twins), Y[:2]) - games.loss(net(games.seeds), Y[:2])
    for estimate in (games.exact, games.path):
        torch.testing.assert_close(estimate(subject.encoder.key_layers[0]).sum(1), change, atol=1e-4, rtol=0.02)


def test_a_layer_that_the_output_bypasses_is_named():
    cell = Around(nn.LSTM(6, 3, batch_first=True), lambda result: result[1][1][0], lambda x: x[:, 0])
    warnings = sorespot.neurons(nn.Sequential(cell, nn.Linear(3, 3)), (X, Y), kind="excitable").summary["warnings"]
    assert any("every Shapley value is 0" in warning for warning in warnings)


class Tokens(nn.Module):
    def __init__(self, embed, width):
        super().__init__()
        self.embed, self.head = embed, nn.Linear(width, 3)

    def forward(self, x):
        return self.head(F.gelu(self.embed(x)).mean(1))


@pytest.mark.parametrize(
    ("embed", "width"),
    [
        (Around(nn.Conv2d(1, 9, 2, 2), lambda z: z.flatten(2).mT), 9),
        (Around(nn.Linear(6, 5), lambda z: z.view(-1, 6, 5), lambda x: x.reshape(-1, 6)), 5),
        (lambda x: torch.einsum("bcti,io->bto", x, X[0, 0, :, :5]), 5),
    ],
)
def test_tokens_are_not_channels(embed, width):
    subject = subject_for(Tokens(embed, width), 6)
    torch.testing.assert_close(subject.trace(X, subject.encoder.activations).values[0], F.gelu(embed(X)).mT)


@pytest.mark.parametrize(
    ("after", "classes", "warned"),
    [
        (lambda z: (z, z[:, :2]), None, True),
        (lambda z: {"digit": z, "other": -z}, list("abc"), True),
        (lambda z: (z, z[:, :2]), list("abc"), False),
        (lambda z: (z, z.softmax(1)), None, False),
    ],
)
def test_a_guess_between_heads_is_announced(after, classes, warned):
    warnings = sorespot.select(Around(Small(), after), X, classes=classes, method="gini").summary["warnings"]
    assert any("several outputs" in warning for warning in warnings) == warned


def test_two_classes_choose_a_single_logit_over_features():
    net = Around(Small(), lambda z: (z, z[:, :1]))
    assert np.array_equal(subject_for(net, 6, classes=["no", "yes"]).predict(X), net(X)[1][:, 0] > 0)
