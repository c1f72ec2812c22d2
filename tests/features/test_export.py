"""`export` writes a file only if it matches the model, and costs the user no file."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import sorespot
from sorespot.core.card import read_keys
from sorespot.core.errors import InputError, UnsupportedError
from sorespot.core.model import Recipe
from sorespot.features.export import converting

NET = "from torch import nn\n\ndef net(width):\n    return nn.Sequential(nn.Flatten(), nn.Linear(16, width))\n"
CARD = """model = "net.py:net"
weights = "net.safetensors"
arguments = {width = 3}
classes = ["a", "b", "c"]
keep = ["a", "c"]
threshold = 0.3
trained_on = "trained-on.txt"
names = {a = "apple"}
image = {channels = 1, size = 4, mean = 0.5, std = 0.2}
"""
BRIGHT = np.random.default_rng(0).integers(160, 256, (10, 4, 4), np.uint8)
IMAGES = np.concatenate([BRIGHT, 255 - BRIGHT])
GREY = {"channels": 1, "size": 4}


class Net(nn.Module):
    def __init__(self, finish, inputs=16):
        super().__init__()
        self.linear = nn.Linear(inputs, 3)
        self.finish = finish

    def forward(self, x):
        return self.finish(self.linear(x.flatten(1)), x)


def by_brightness(scores, x):
    return torch.stack([row if image.mean() > 0.5 else -row for row, image in zip(scores, x)])


@pytest.fixture
def card():
    Path("net.py").write_text(NET)
    save_file(nn.Sequential(nn.Flatten(), nn.Linear(16, 3)).state_dict(), "net.safetensors")
    Path("trained-on.txt").write_text("abc\n")
    Path("model.toml").write_text(CARD)
    np.save("images.npy", IMAGES)
    return Path("model.toml")


@pytest.fixture
def tracing_only(monkeypatch):
    """torch.export takes seconds for each model."""
    monkeypatch.delitem(converting.EXPORTERS, "torch.export")


def test_the_file_runs_anywhere_and_its_card_keeps_the_meaning(card, cli):
    summary = json.loads(cli("export", card, "images.npy", "--out", "out/net.onnx", "--json").stdout)
    assert (summary["checked"], summary["exporter"], summary["not_checked"]) == (20, "torch.export", {})
    assert summary["largest_gap"] <= summary["tolerance"] < 0.01
    assert str(Path.cwd()).encode() not in Path("out/net.onnx").read_bytes()

    source = Recipe(card).build()
    twin = Recipe(Path("out").rename("moved") / "net.toml").build()
    own = {"model", "weights", "arguments", "trained_on"}
    assert twin.card.model_dump(exclude=own) == source.card.model_dump(exclude=own)
    assert Path(twin.trained_on).read_text() == "abc\n"
    for size in (1, 7):
        x = torch.randn(size, 1, 4, 4)
        (scores,) = onnxruntime.InferenceSession("moved/net.onnx").run(None, {"input": x.numpy()})
        np.testing.assert_allclose(scores, source.encoder.module(x).detach(), atol=1e-5)


def test_no_file_of_the_users_is_lost(card, cli, tracing_only):
    assert "model.onnx.toml" in cli("export", card, "images.npy").stdout
    assert "exists already" in cli("export", card, "images.npy", status=2).output
    cli("export", card, "images.npy", "--overwrite")
    assert card.read_text() == CARD
    assert read_keys(Path("model.onnx.toml"))["model"] == "model.onnx"

    for name in ("other.toml", "other.onnx.toml", "third.trained-on.txt"):
        Path(name).write_text(CARD)
    for out in ("other.onnx", "third.onnx"):
        with pytest.raises(InputError, match="exists already"):
            sorespot.export(card, IMAGES, out=out)
    with pytest.raises(InputError, match="the model's own card"):
        sorespot.export("other.onnx.toml", IMAGES, out="other.onnx", overwrite=True)
    assert not Path("other.onnx").exists()


def test_an_earlier_exports_card_is_replaced_unless_it_was_edited(card, tracing_only):
    def exported():
        return sorespot.export(card, IMAGES, out="net.onnx", overwrite=True).card.name

    assert [exported(), exported()] == ["net.toml", "net.toml"]
    Path("net.toml").write_text(edited := "# mine\n" + Path("net.toml").read_text())
    assert exported() == "net.onnx.toml"
    assert Path("net.toml").read_text() == edited


def test_a_frozen_branch_fails_the_check_and_nothing_is_written(card, cli):
    branch = "lambda net, x, scores: scores * scores.new_tensor([[1 if one.mean() > 0.5 else -1] for one in x[0]])"
    Path("net.py").write_text(
        f"{NET}\ndef branching():\n    model = net(3)\n    model.register_forward_hook({branch})\n    return model"
    )
    before = set(Path().iterdir())
    said = cli("export", "net.py:branching", "images.npy", "--weights", "net.safetensors", status=1).stdout
    assert "does not match" in said
    assert "10 of 20 decisions changed" in said
    assert "net.py, line 8" in said
    assert set(Path().iterdir()) == before


def test_a_failed_check_leaves_the_earlier_file_and_offers_no_other(tracing_only):
    Path("model.onnx").write_text("earlier")
    result = sorespot.export(Net(by_brightness), IMAGES, out="model.onnx", overwrite=True, **GREY)
    assert (result.passed, result.onnx, result.card) == (False, None, None)
    assert Path("model.onnx").read_text() == "earlier"
    assert not list(result.save("run").glob("model.*"))


def test_a_branch_that_the_data_never_takes_is_told(tracing_only):
    result = sorespot.export(Net(by_brightness), BRIGHT, **GREY)
    assert result.passed
    assert result.summary["fixed_batch"] == 1
    assert "branches that the data does not take" in result.summary["not_checked"]


@pytest.mark.parametrize(
    ("finish", "keys", "decisions"),
    [
        (lambda scores, x: {"features": x.flatten(1), "logits": scores.softmax(1)}, {}, 20),
        (lambda scores, x: scores.sigmoid(), {"task": "multi-label", "threshold": [0.4, 0.5, 0.6]}, 20),
        (lambda scores, x: {"embeddings": scores.sigmoid()}, {"task": "verification", "threshold": 0.99}, 190),
    ],
)
def test_each_task_and_form_of_output(finish, keys, decisions, tracing_only):
    net = Net(finish).train()
    result = sorespot.export(net, IMAGES, card=keys, **GREY)
    assert result.passed
    assert (result.summary["decisions"], result.summary["fixed_batch"]) == (decisions, None)
    assert read_keys(result.save("run") / "model.toml").items() >= keys.items()
    assert net.training


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_another_precision_is_exported_as_single(dtype, tracing_only):
    net = nn.Sequential(nn.Conv2d(1, 3, 4), nn.Flatten()).to(dtype)
    assert sorespot.export(net, IMAGES, **GREY).passed
    assert net[0].weight.dtype == dtype


def test_a_model_of_spectrograms_keeps_its_features(tracing_only):
    clips = np.random.default_rng(0).uniform(-0.5, 0.5, (6, 800)).astype(np.float32)
    keys = {"audio": {"sample_rate": 8000, "seconds": 0.1}, "features": {"bands": 8, "frames": 10}}
    result = sorespot.export(Net(lambda scores, x: scores, 80), clips, card=keys, out="sound.onnx")
    assert result.passed
    assert read_keys(result.card)["features"].items() >= keys["features"].items()


def test_a_sample_of_large_data_is_told(card, tracing_only):
    result = sorespot.export(card, np.tile(IMAGES, (60, 1, 1)))
    assert result.checked == 1000
    assert "1,200" in result.summary["not_checked"]["the rest of the data"]


def test_what_cannot_be_exported_is_refused(card, tracing_only):
    with pytest.raises(UnsupportedError, match="ONNX already"):
        sorespot.export(sorespot.export(card, IMAGES, out="net.onnx").card, IMAGES)
    with pytest.raises(UnsupportedError, match="`export` runs the model"):
        sorespot.export("predictions:scores.csv", IMAGES)
    with pytest.raises(UnsupportedError, match=r"cannot be exported to ONNX.*lgamma"):
        sorespot.export(Net(lambda scores, x: scores.lgamma()), IMAGES, **GREY)
    with pytest.raises(UnsupportedError, match="random outputs"):
        sorespot.export(Net(lambda scores, x: scores + torch.randn_like(scores)), IMAGES, **GREY)
    with pytest.raises(InputError, match=r"ends in \.onnx"):
        sorespot.export(card, IMAGES, out="model.toml", overwrite=True)
