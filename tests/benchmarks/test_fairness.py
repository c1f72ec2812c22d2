"""The benchmarks score on unseen inputs, and give the other side its best shot."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import subject_for, tensor
from torch import nn

from sorespot.core.data import open_data
from sorespot.core.data.examples import Examples
from sorespot.core.model import Recipe
from sorespot.core.passes import Runner
from sorespot.core.search.spaces import Bound
from sorespot.features.select import with_mutants
from sorespot.features.select.ranking import RankingRequest


@pytest.fixture
def script():
    def imported(name):
        (file,) = (Path(__file__).parents[2] / "benchmarks").glob(f"*/{name}.py")
        return import_module(f"benchmarks.{file.parent.name}.{name}")

    return imported


def test_a_speaker_model_is_scored_on_clips_that_nothing_trained_on(script, monkeypatch, tmp_path):
    zoo = script("zoo")
    parts = {name: (torch.rand(24, 8000) - 0.5, torch.arange(24) % 6) for name in ("train", "reference", "pool-clean")}
    monkeypatch.setattr(zoo, "_part", lambda shared, plan, name: parts[name])
    monkeypatch.setattr(zoo, "WORK", tmp_path)
    made = zoo.make(tmp_path, zoo.Plan("speakers", "tone", 0, 0.1, "speaker", 6))
    seen = torch.cat([made.train[0], made.clean[0]])
    # The trigger moves a clip by 0.6, and two clips are 36 apart.
    assert torch.cdist(torch.cat([made.test[0], made.stamp(made.test[0])]), seen).min() > 10


def test_cleanlab_gets_probabilities_from_networks_that_never_saw_the_row(script):
    diagnosis, zoo = script("diagnosis"), script("zoo")
    plan = zoo.Plan("mnist", "overfit", 0, architecture="strided", classes=4)
    x, y = torch.rand(40, 1, 28, 28), torch.arange(40) % 4
    zoo.train(plan, net := zoo.networks.strided(4), x, y)
    assert (diagnosis.probabilities(net, x).argmax(1) == y.numpy()).all()
    p = diagnosis.cross_validated(plan, x, y)
    assert np.allclose(p.sum(1), 1) and (p.argmax(1) == y.numpy()).mean() < 0.5


def test_baselines_get_the_very_mutants_of_the_close_look(script, digits, monkeypatch):
    baselines, subject, (x, y) = script("baselines"), subject_for(digits.net), digits.pool
    task = RankingRequest(Runner(subject), open_data(x, subject.medium))
    rankings, shown, features = baselines.further_rankings(task), [], with_mutants.pooled_neurons
    monkeypatch.setattr(with_mutants, "pooled_neurons", lambda subject, x: shown.append(x) or features(subject, x))
    with_mutants._close_look(None, task.runner.read(task.pool, np.arange(len(y)), "neurons"))
    with torch.no_grad():
        logits = torch.stack([digits.net(view) for view in [tensor(x), *shown]])
    p, centred = logits.softmax(2).mean(0).numpy(), (logits[0] - logits[0].mean(1, keepdim=True)).numpy()
    own = np.eye(10, dtype=bool)[centred.argmax(1)]
    expected = {
        "p-norm": -centred.max(1) / (centred**4).sum(1) ** 0.25,
        "gini+mutants": 1 - (p**2).sum(1),
        "margin+mutants": np.sort(p)[:, -2] - p.max(1),
        "lead+mutants": np.where(own, 0, p).max(1) - p[own],
    }
    for name, score in expected.items():
        assert np.allclose(rankings[name].score, score, atol=1e-4), name
        assert name in script("selection").BASELINES


@pytest.mark.parametrize("bound", [Bound("linf", 2 / 255), Bound("snr", 32)], ids=["images", "clips"])
def test_the_worst_case_finds_what_pgd_misses(script, monkeypatch, bound):
    """On a linear model, the inputs that can be broken are known exactly."""
    pytest.importorskip("torchattacks")
    robustness, net = script("robustness"), nn.Sequential(nn.Flatten(), nn.Linear(400, 4, bias=False))
    weight = net[1].weight.data
    weight.sub_(weight.mean(1, keepdim=True)).mul_(30)
    if bound.kind == "snr":
        x = (torch.randn(80, 400) * torch.linspace(0.02, 0.2, 80)[:, None] * 32768).round() / 32768
        subject = Recipe(net, {"audio": {"sample_rate": 4000, "seconds": 0.1}}, "cpu").build()
        radius, dual = x.norm(dim=1, keepdim=True) * 10 ** (-bound.size / 20), 2
    else:
        x, subject = torch.randint(10, 245, (80, 1, 20, 20)) / 255, subject_for(net, 20)
        radius, dual = bound.size, 1
    logits = x.flatten(1) @ weight.T
    y = logits.argmax(1)
    reach = radius * (weight[y, None] - weight).norm(dual, 2)
    exact = float((logits + reach <= logits.amax(1, keepdim=True)).all(1).float().mean())
    monkeypatch.setattr(robustness, "pgd", lambda state: None)
    found = robustness.robust_accuracy(subject, Examples(x, y), bound)
    assert 0.05 < exact < 0.8 and found == {"pgd": 1, "worst": pytest.approx(exact, abs=0.03)}


def test_a_folder_without_the_photos_is_skipped_in_so_many_words(script, tmp_path, capsys):
    script("photos").groceries(tmp_path)
    assert "lacks subjects/grocery-resnet18.toml" in capsys.readouterr().out
