"""`check` and `init` on embedding, spectrogram and multi-label models."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_curve
from torch import nn

import sorespot
from sorespot.core.model import Recipe

pytestmark = pytest.mark.filterwarnings("ignore")
NETS = """
import torch
from torch import nn

class Voices(nn.Module):
    '''Made for log energies of waveforms in -1..1: it saturates on anything else.'''
    def __init__(self):
        super().__init__()
        self.register_buffer("mix", torch.randn(40, 64, generator=torch.Generator().manual_seed(0)))
    def forward(self, x):
        heard = (x + 4).clamp(0, 3).mean(1)
        return (heard - heard.mean(1, keepdim=True)) @ self.mix

class Things(nn.Module):
    def forward(self, x):
        return nn.functional.normalize((8 * x.flatten(1)).tanh())

class Tags(nn.Module):
    def __init__(self, squash=True):
        super().__init__()
        self.squash = squash
    def forward(self, x):
        logits = 20 * (x.flatten(1)[:, :3] - 0.5)
        return logits.sigmoid() if self.squash else logits
"""
AUDIO = {"sample_rate": 8000, "seconds": 0.2}


@pytest.fixture(autouse=True)
def nets():
    Path("embedders.py").write_text(NETS)


def speakers():
    rng, y = np.random.default_rng(0), np.arange(96) // 4
    hertz = rng.uniform(200, 3800, (24, 4))[y] + rng.normal(0, 25, (96, 4))
    x = 0.03 * np.sin(2 * np.pi * hertz[..., None] * np.arange(1600) / 8000).sum(1) + rng.normal(0, 0.003, (96, 1600))
    return x.astype(np.float32), y


def checked(data, features=(), **keys):
    features = {"kind": "kaldi-fbank", "bands": 40, "scale": 1, "remove_mean": False} | dict(features)
    card = {"audio": AUDIO, "features": features} | keys
    return sorespot.check("embedders.py:Voices", data, task="verification", card=card)


def test_a_sound_card_passes_with_the_equal_error_rate_of_all_pairs():
    x, y = speakers()
    result = checked((x, y))
    card = {"task": "verification", "audio": AUDIO}
    card["features"] = {"kind": "kaldi-fbank", "bands": 40, "scale": 1, "remove_mean": False}
    unit, pairs = Recipe("embedders.py:Voices", card).build().embedder.logits(torch.tensor(x)), np.triu_indices(96, 1)
    accepts, hits, _ = roc_curve((y[:, None] == y)[pairs], (unit @ unit.T).numpy()[pairs], drop_intermediate=False)
    assert result.passed and result.accuracy is None
    assert result.summary["eer"] == pytest.approx(accepts[np.abs(1 - hits - accepts).argmin()], abs=0.005)
    assert checked(x).passed and {"accuracy", "features"} <= checked(x).summary["not_checked"].keys()


@pytest.mark.parametrize(
    ("features", "cure"),
    [({"scale": 32768}, "scale = 1"), ({"log": False}, "log = true"), ({"remove_mean": True}, "remove_mean = false")],
)
def test_the_usual_mistakes_are_named_with_their_cure(features, cure):
    (problem,) = checked(speakers(), features).problems
    assert problem.endswith(f"[features] in the card: {cure}")


def test_shuffled_speakers_and_a_threshold_that_accepts_all_are_problems():
    x, y = speakers()
    assert "about chance" in checked((x, np.random.default_rng(0).permutation(y))).problems[0]
    assert "threshold looks wrong" in checked((x, y), threshold=-0.5).problems[0]


@pytest.mark.parametrize("spec", ["embedders.py:Voices", "voices.onnx"])
def test_init_finds_the_task_the_spectrogram_and_the_threshold(spec):
    if spec.endswith("onnx"):
        net = Recipe("embedders.py:Voices").opened().loaded.module
        names = {"input_names": ["feats"], "output_names": ["embs"], "dynamic_axes": {"feats": {0: "B", 1: "T"}}}
        torch.onnx.export(net, (torch.zeros(2, 9, 40),), spec, dynamo=False, **names)
        assert tomllib.loads(sorespot.init(spec).card)["features"]["scale"] == 32768
    card = tomllib.loads(sorespot.init(spec, speakers(), sample_rate=8000, out="model.toml").card)
    assert card["task"] == "verification" and card["features"]["bands"] == 40 and "classes" not in card
    summary = sorespot.evaluate("model.toml", speakers()).summary
    assert summary["eer"] < 0.05 and card["threshold"] == pytest.approx(summary["threshold"], abs=0.1)


def test_init_finds_an_image_encoders_normalisation():
    rng, y = np.random.default_rng(0), np.arange(120) // 4
    x = (rng.uniform(0.35, 0.65, (30, 1, 8, 8))[y] + rng.normal(0, 0.04, (120, 1, 8, 8))).astype(np.float32)
    x[:, :, :2] = rng.choice([0.0, 1.0], (120, 1, 2, 8))
    result = sorespot.init("embedders.py:Things", (x, y))
    assert result.summary["task"] == "verification" and result.summary["eer"] < 0.1
    assert tomllib.loads(result.card)["image"]["mean"][0] == pytest.approx(0.5, abs=0.05)


def test_a_wide_classifier_stays_one():
    net = nn.Sequential(nn.Flatten(), nn.Linear(16, 64))
    x = torch.rand(60, 1, 4, 4)
    torch.export.save(torch.export.export(net, (x,)), "wide.pt2")
    assert sorespot.init("wide.pt2", (x, net(x).argmax(1))).summary["task"] == "classification"


def tagged():
    x = np.random.default_rng(0).uniform(size=(120, 1, 4, 4)).astype(np.float32)
    return x, (x.reshape(120, -1)[:, :3] > 0.5).astype(np.int64)


@pytest.mark.parametrize("squash", [True, False])
def test_init_finds_several_labels_by_the_sigmoids_or_by_the_data(squash):
    summary = sorespot.init("embedders.py:Tags", tagged(), card={"arguments": {"squash": squash}}).summary
    assert (summary["task"], summary["accuracy"]) == ("multi-label", 1)


def test_labels_at_chance_or_out_of_order_are_problems():
    def problems(y):
        return sorespot.check("embedders.py:Tags", (x, y), task="multi-label", classes="a,b,c").problems

    x, y = tagged()
    assert not problems(y) and "about chance" in problems(y[::-1].copy())[0]
    assert problems(y[:, [1, 2, 0]])[0].endswith('classes = ["c", "a", "b"]')
