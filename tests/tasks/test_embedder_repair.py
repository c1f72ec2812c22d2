"""The repair of embedding models. The "faces" are smooth patterns, and the model heeds fine detail too."""

import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import subject_for, tensor
from torch import nn

import sorespot
from sorespot.core.data.hashing import content_hashes
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.equal_errors import ScoredTrials
from sorespot.features.repair import measures
from sorespot.features.repair.retraining import copy_of
from sorespot.features.repair.verdict import Paired
from sorespot.tasks.verification import repair as encoders
from sorespot.tasks.verification.repair import consistency as steadying
from sorespot.tasks.verification.repair.measures import carried_over

TASK = {"task": "verification"}


class Faces(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 32, bias=False)

    def forward(self, x):
        return self.linear(x.flatten(1) - 0.5)


@pytest.fixture(scope="module")
def faces():
    torch.manual_seed(0)
    y, net = np.arange(480) // 4, Faces()
    smooth = F.interpolate(torch.eye(16).view(16, 1, 4, 4), 8, mode="bilinear").flatten(1)
    x = 128 + (30 * torch.randn(120, 16)[y] + 10 * torch.randn(480, 16)) @ smooth
    x, kept = x.clamp(0, 255).byte().view(-1, 8, 8).numpy(), smooth.pinverse() @ smooth
    net.linear.weight.data @= kept + 4 * (torch.eye(64) - kept)
    return SimpleNamespace(net=net, known=(x[:240], y[:240]), unseen=(x[240:], y[240:]))


@pytest.fixture
def repair(faces):
    sorespot.generate(faces.net, faces.known, card=TASK, eps="8/255", limit=40, out="suite")

    def run(data=faces.known, model=faces.net, **options):
        return sorespot.repair(model, data, **{"from_": "suite", "card": TASK, "effort": 0.01} | options)

    return run


def trained_on(faces, folder, x):
    marks = Path(folder, "trained-on.txt").read_text().split()
    return np.isin(content_hashes(subject_for(faces.net, 8, **TASK).embedder.medium, tensor(x)), marks)


def test_hardening_holds_on_speakers_that_the_repair_never_saw(faces, repair):
    result, (x, y) = repair(effort=0.5, out="new"), faces.known
    assert result.passed and result.after["false_accept_rate"] < result.before["false_accept_rate"] / 2
    before, after = (
        sorespot.generate(net, faces.unseen, card=TASK, eps="8/255", method="pgd", limit=200).summary
        for net in (faces.net, result.model)
    )
    assert after["false_accepts"] < before["false_accepts"] / 2 > 10

    held = ~trained_on(faces, "new", x)
    assert len(set(y[held])) == 20 == result.summary["speakers"]["held_out"] and not set(y[held]) & set(y[~held])
    pairs = [(int(y[a] == y[b]), a, b) for a in np.flatnonzero(held) for b in np.flatnonzero(held) if a < b]
    old, new = (
        sorespot.evaluate(model, faces.known, trials=pairs, card=card).summary
        for model, card in ((faces.net, TASK), ("new/model.toml", {}))
    )
    assert [old["eer"], new["eer"]] == pytest.approx([result.before["eer"], result.after["eer"]], abs=1e-4)
    assert new["threshold_in_use"] == result.summary["threshold"]

    baseline = sorespot.replay(faces.net, "suite", card=TASK, out="baseline")
    replayed = sorespot.replay("new/model.toml", "suite", baseline="baseline", max_failures=0)
    assert replayed.passed and len(replayed.fixed) > len(baseline.failed) / 2
    assert "repair trained on" in replayed.summary["warnings"][0]
    assert not sorespot.replay("new/model.toml", faces.unseen).summary["warnings"]


def test_the_split_outlasts_seeds_order_copies_and_a_second_repair(faces, repair):
    x, y = faces.known
    repair(out="first", max_drop=100)
    used = trained_on(faces, "first", x)
    twin = x[~used][:1]  # filed under a training speaker too
    repair((np.r_[x[::-1], twin], np.r_[y[::-1], y[used][:1]]), seed=3, out="again", max_drop=100)
    assert np.array_equal(trained_on(faces, "again", x), used)
    with pytest.raises(sorespot.InputError, match="that no repair has trained on"):
        repair((x[used], y[used] + 1000), "first/model.toml")


def test_a_costly_change_is_scaled_back_or_rejected(faces, repair, monkeypatch):
    def ruined(original, *_):
        (student := copy_of(original)).encoder.module.linear.weight.data[0] *= harm
        return student

    monkeypatch.setattr(encoders, "consistency_trained", ruined)
    harm = 6
    result = repair(max_drop=2)
    assert result.model and result.after["eer"] - result.before["eer"] <= 0.02
    assert not result.summary["stages"][0]["reason"].startswith("100%")
    harm = 1000
    result = repair(out="new")
    assert "the equal error rate rose" in str(result) and not result.model and not Path("new/model.toml").exists()


def test_no_change_and_masked_gradients_do_not_pass(repair, monkeypatch):
    monkeypatch.setattr(encoders, "consistency_trained", lambda original, *_: copy_of(original))
    assert repair().summary["status"] == "partial"
    searches = iter(["race", "swarm"])
    monkeypatch.setattr(measures, "chosen_search", lambda *_: next(searches))
    assert "masked its gradients" in str(result := repair()) and not result.model


def test_a_large_model_is_told_that_training_was_cut(repair, monkeypatch):
    monkeypatch.setattr(steadying, "_SECONDS", 1e-6)
    summary = repair(effort=1).summary
    assert summary["steps"] == 20 and "--effort 6" in summary["not_checked"]["training"]


def test_what_cannot_repair_an_encoder_is_refused(faces, repair):
    x, y = faces.known
    sorespot.select(faces.net, x, card=TASK | {"threshold": 0.5}, budget=3, out="picks")
    for options, words in (
        ({"from_": "picks"}, "give a run of generate"),
        ({"from_": "picks", "labels": {"0": "same"}}, "answers on a few trials cannot retrain"),
        ({"train": faces.known}, "add it there"),
        ({"data": x}, "names no speakers"),
        ({"data": (x[:20], y[:20])}, "too few speakers"),
        ({"data": (x, np.arange(240))}, "too few speakers"),
    ):
        with pytest.raises(sorespot.InputError, match=words):
            repair(**options)


class Voice(nn.Linear):
    def __init__(self):
        super().__init__(12, 16)

    def forward(self, bands):
        return super().forward(bands.mean(1) - bands.mean((1, 2))[:, None])


def test_a_spectrogram_model_keeps_its_features_under_two_bounds():
    generator, y = np.random.default_rng(0), np.arange(48) // 4
    x = 0.3 * np.sin((0.2 + 0.2 * y[:, None]) * np.arange(800)) + generator.normal(0, 0.02, (48, 800))
    card = TASK | {
        "audio": {"sample_rate": 4000, "seconds": 0.2},
        "features": {"kind": "mel", "bands": 12, "log": True},
    }
    net, data = Voice(), (x.astype(np.float32), y)
    runs = [
        sorespot.generate(net, data, card=card, limit=2, out=name, **{name: value})
        for name, value in (("snr", 30), ("natural", True))
    ]
    result = sorespot.repair(net, data, card=card, from_=runs, effort=0.02, max_drop=100, out="new")
    assert len(result.summary["outcomes"]) == 2 and "false_reject_rate_2" in result.after
    assert tomllib.loads(Path("new/model.toml").read_text())["features"]["bands"] == 12
    assert not torch.equal(result.model.weight, net.weight)
    assert sorespot.evaluate("new/model.toml", data).summary["eer"] < 0.5


@pytest.mark.parametrize("threshold", [-0.9, 0, 0.3, 0.45, 0.99])
def test_a_threshold_stays_as_strict(threshold):
    generator, same = np.random.default_rng(0), np.arange(2000) < 200
    old = np.where(same, generator.uniform(0.5, 0.9, 2000), generator.uniform(-0.4, 0.4, 2000))
    new = carried_over(threshold, ScoredTrials(old, same, None), ScoredTrials(0.5 + old / 2, same, None))
    assert np.array_equal(0.5 + old / 2 > new, old > threshold)
    noisy = old + generator.normal(0, 0.1, 2000).clip(-0.09, 0.09)
    new = carried_over(threshold, ScoredTrials(old, same, None), ScoredTrials(noisy, same, None))
    assert (noisy[~same] > new).sum() <= (old[~same] > threshold).sum()


def test_a_gain_for_one_speaker_alone_is_not_measurable():
    before, after = torch.zeros(100, dtype=torch.bool), torch.arange(100) < 10
    assert [Paired(before, after, Clusters(s)).direction for s in (np.arange(100) // 10, np.arange(100) % 10)] == [0, 1]
