import numpy as np
import pytest
import torch
from networks import Around
from torch import nn

import sorespot
from sorespot.media.changes import DICE
from sorespot.model import Recipe, loading
from sorespot.selection.opinion import Opinion

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def test_cuda_is_chosen_where_present_and_refused_where_not(monkeypatch):
    with pytest.raises(sorespot.InputError, match="--device cpu"):
        loading.chosen_device("cuda:99")
    asked = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "empty", lambda _, device: asked.append(device) or torch.zeros(1))
    loading.chosen_device()
    assert asked == ["cuda"]


@pytest.mark.parametrize("world", ["digits", "voices"])
def test_changes_and_normalisation_stay_on_their_inputs_device(request, world):
    """The meta device refuses to mix with CPU tensors, as CUDA does."""
    medium = Recipe(request.getfixturevalue(world).card, device="cpu").build().medium
    x, dice = medium.probes(2).to("meta"), torch.zeros(2, DICE, device="meta")
    for name, change in medium.changes.items():
        if change.apply and name not in ("noise", "dropout", "elastic", "haze", "reverb", "colour"):  # those read dice
            assert medium.transform(x, {name: torch.ones(2, 1, device="meta")}, dice).is_meta, name
    assert medium.normalise(x).is_meta and medium.support(x).is_meta
    assert Opinion.untaught(torch.rand(9, 5), 2, 0).to("meta").belief(torch.ones(3, 5, device="meta"))[0].is_meta


def test_running_out_of_memory_halves_the_batch(digits):
    def small_memory(x):
        if len(x) > 20:
            raise torch.OutOfMemoryError
        return x

    result = sorespot.select(Around(digits.net, before=small_memory), digits.pool[0], method="gini", batch_size=64)
    assert result.summary["options"]["batch_size"] == 16
    assert result.ids == sorespot.select(digits.net, digits.pool[0], method="gini").ids


@needs_cuda
@pytest.mark.parametrize("world", ["digits", "voices"])
def test_every_command_on_cuda(request, world):
    world = request.getfixturevalue(world)
    data = world.reference if hasattr(world, "reference") else (world.x[600:], world.y[600:])
    scanned = sorespot.scan(world.card, data, pool=data[0][:60], train=data, device="cuda", out="scan")
    assert not scanned.not_run
    tests = sorespot.generate(world.card, data, limit=20, device="cuda", out="tests")
    assert sorespot.replay(world.card, "tests", device="cpu").summary["failed"] >= 0.9 * len(tests.y)
    assert sorespot.repair(world.card, data, from_=tests, effort=0.02, max_drop=100, device="cuda").passed
    assert len(sorespot.compare(world.card, data, reference=data, budgets=5, device="cuda").rows) == 10
    assert sorespot.neurons(world.card, data, kind="excitable", device="cuda").rows
    assert len(sorespot.coverage(world.card, data, reference=data, device="cuda").coverage) == 6


@needs_cuda
def test_an_lstm_has_gradients_on_cuda_and_stays_where_it_was():
    net = nn.Sequential(
        Around(nn.LSTM(10, 7, batch_first=True), lambda out: out[0][:, -1], lambda x: x.view(len(x), -1, 10)),
        nn.Linear(7, 3),
    )
    seeds = np.random.default_rng(0).uniform(-1, 1, (4, 50))
    assert sorespot.generate(net, seeds, sample_rate=50, device="cuda").summary["search"] == "race"
    assert not next(net.parameters()).is_cuda
