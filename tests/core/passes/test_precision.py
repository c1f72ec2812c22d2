"""bfloat16 is emulated where the CPU lacks it, so these tests claim that it has it."""

import numpy as np
import pytest
import torch
from torch import nn

import sorespot
from sorespot.core.data import open_data
from sorespot.core.model import Recipe
from sorespot.core.passes import Runner, precision

X = np.random.default_rng(0).integers(0, 256, (200, 4, 4), np.uint8)


@pytest.fixture(autouse=True)
def capable(monkeypatch):
    monkeypatch.setattr(precision, "has_bf16", lambda device: True)


def linear(offset=0.0):
    """A large offset leaves bfloat16 no digits for the differences between logits."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    net[1].bias.data = offset - net[1].weight.data.sum(1) / 2
    return net


def picks(net, data=X, **options):
    return sorespot.select(net, data, method="margin", budget=20, channels=1, size=4, **options)


def test_the_answers_that_differ_are_counted():
    net, x = linear(), torch.tensor(X)[:, None] / 255
    with torch.autocast("cpu", torch.bfloat16):
        rough = net(x)
    changed = int((rough.argmax(1) != net(x).argmax(1)).sum())
    result = picks(net, precision="bf16")
    (finding,) = result.summary["not_checked"].values()
    assert finding == f"bf16 changed {changed} of 200 answers in a sample, and was used"
    assert result.scores != picks(net).scores


def test_it_is_dropped_where_it_disagrees():
    result = picks(linear(100), precision="bf16")
    assert "so full precision was used" in str(result) and result.scores == picks(linear(100)).scores


@pytest.mark.filterwarnings("ignore")
def test_it_is_dropped_for_a_format_or_a_cpu_that_lacks_it(monkeypatch):
    assert "format" in picks(torch.jit.script(linear()), precision="bf16").summary["not_checked"]["bf16"]
    monkeypatch.setattr(precision, "has_bf16", lambda device: False)
    result = picks(linear(), precision="bf16")
    assert "slower" in result.summary["not_checked"]["bf16"] and result.scores == picks(linear()).scores


def test_the_cache_keeps_precisions_apart_and_the_fingerprint_is_one():
    np.savez("pool.npz", x=X)
    net, x = linear(), torch.tensor(X)[:, None] / 255
    subject = Recipe(net, {"image": {"channels": 1, "size": 4}}).build()
    for name in ("bf16", "fp32", "bf16"):
        subject.precision = name
        seen = Runner(subject, cached=True).read(open_data("pool.npz", subject.medium), np.arange(200), "embedding")
        with torch.autocast("cpu", torch.bfloat16, enabled=name == "bf16"):
            assert torch.allclose(seen.logits, net(x).float(), atol=1e-6)
    rough, exact = (picks(net, "pool.npz", precision=name) for name in ("bf16", "fp32"))
    assert exact.scores == picks(net).scores != rough.scores
    assert rough.summary["model"]["fingerprint"] == exact.summary["model"]["fingerprint"]


def test_generated_tests_fail_at_full_precision_and_are_replayed_in_it():
    net = linear()
    tests = sorespot.generate(net, X, eps=0.05, limit=30, precision="bf16", out="tests")
    assert len(tests.y) and (net(torch.tensor(np.asarray(tests.x)) / 255).argmax(1).numpy() != tests.y).all()
    replayed = sorespot.replay(net, tests, precision="bf16")
    assert len(replayed.failed) == len(tests.y) and "full precision was used" in str(replayed)


def test_scan_hands_it_on(monkeypatch):
    def refuse(*_, **__):
        raise sorespot.InputError("left out")

    for slow in ("generate", "diagnose"):
        monkeypatch.setattr(f"sorespot.features.scan.{slow}", refuse)
    assert "bf16 changed" in str(sorespot.scan(linear(), X, precision="bf16").steps["check"])


def test_an_unknown_precision_is_refused(cli):
    assert "--precision is" in cli("check", "model.toml", "--precision", "fp16", status=2).output
