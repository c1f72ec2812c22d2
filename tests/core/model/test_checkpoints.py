"""Checkpoints as training scripts save them. Each is compared with the module that it came from."""

import copy
import random
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import sorespot
from sorespot.core.model import Recipe

pytestmark = pytest.mark.filterwarnings("ignore")
CODE = """
import torch
from torch import nn
from torch.ao import quantization as q

def net(num_classes=1000, width=6):
    return nn.Sequential(nn.Conv2d(1, width, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * width, num_classes)).eval()

def int8(x=None):
    model = q.QuantWrapper(net()).eval()
    model.qconfig = q.get_default_qconfig(torch.backends.quantized.engine)
    model = q.prepare(model)
    if x is not None:
        model(x)
    return q.convert(model)
"""
X = torch.rand(3, 1, 4, 4, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def code():
    Path("net.py").write_text(CODE)
    exec(CODE, names := {})
    return names


def assert_loads_as(net, weights="w.pt", factory="net"):
    subject = Recipe(f"net.py:{factory}", {"weights": weights, "image": {"channels": 1, "size": 4}}).build()
    assert torch.allclose(subject.logits(X), torch.cat([net(row[None]) for row in X]), atol=1e-5)


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda own, other: {"net_state_dict": own, "optimizer": {"state": {0: {"step": torch.ones(1)}}}},
        lambda own, other: {"run": {"best": {"params": own}}, "model": other},
        lambda own, other: own | {"epoch": 3},
        lambda own, other: (own, 0.97),
        lambda own, other: {"last": own, "best": copy.deepcopy(own)},
        lambda own, other: {"model": own, "numpy": np.random.get_state(), "python": random.getstate()},
        lambda own, other: {"model": own, "rng": np.random.default_rng(0).bit_generator.state, "loss": np.eye(2)},
    ],
)
def test_weights_are_found_by_their_names_and_shapes(code, wrapped):
    torch.save(wrapped((net := code["net"]()).state_dict(), code["net"](width=2).state_dict()), "w.pt")
    assert_loads_as(net)


def test_among_several_sets_the_usual_one_is_named_and_any_can_be_chosen(code):
    plain, averaged = code["net"](), code["net"]()
    torch.save({"state_dict": plain.state_dict(), "state_dict_ema": averaged.state_dict()}, "w.pt")
    assert_loads_as(averaged)
    assert_loads_as(plain, "w.pt#state_dict")
    told = sorespot.check("net.py:net", weights="w.pt", size=4, channels=1).summary["not_checked"]["other weights"]
    assert '"state_dict_ema" is used' in told and "w.pt#state_dict" in told
    torch.save({"student": plain.state_dict(), "teacher": averaged.state_dict()}, "w.pt")
    with pytest.raises(sorespot.InputError, match=r"Choose one, as in w\.pt#teacher"):
        assert_loads_as(plain)
    with pytest.raises(sorespot.InputError, match=r'no weights under "ema".*student, teacher'):
        assert_loads_as(plain, "w.pt#ema")
    sorespot.init("net.py:net", weights="w.pt#teacher", size=4, channels=1, out="model.toml")
    assert torch.allclose(Recipe("model.toml").build().logits(X), averaged(X), atol=1e-5)


def test_an_array_of_objects_runs_no_code(code):
    class MakesAFolder:
        def __reduce__(self):
            return Path.mkdir, (Path("made"),)

    torch.save({"model": code["net"]().state_dict(), "history": np.array([MakesAFolder()])}, "w.pt")
    with pytest.raises(sorespot.InputError, match="holds pickled objects"):
        assert_loads_as(code["net"]())
    assert not Path("made").exists()


def test_an_array_that_the_model_needs_is_never_dropped_in_silence(code):
    torch.save(code["net"]().state_dict() | {"3._extra_state": {"prior": np.ones(3)}}, "w.pt")
    with pytest.raises(sorespot.InputError, match=r"3\._extra_state holds a NumPy array"):
        assert_loads_as(code["net"]())


def test_int8_weights(code):
    torch.save((static := code["int8"](X)).state_dict(), "w.pt")
    assert_loads_as(static, factory="int8")
    with pytest.raises(sorespot.InputError, match="the factory builds a float model"):
        assert_loads_as(static)
    torch.save((dynamic := torch.ao.quantization.quantize_dynamic(code["net"]())).state_dict(), "w.pt")
    assert_loads_as(dynamic)


def test_init_finds_the_number_of_classes_and_takes_other_arguments(code, cli):
    torch.save(code["net"](7).state_dict(), "w.pt")
    flags = ["net.py:net", "--weights", "w.pt", "--size", 4, "--channels", 1, "--overwrite"]
    cli("init", *flags)
    assert tomllib.loads(Path("model.toml").read_text())["arguments"] == {"num_classes": 7}
    torch.save((net := code["net"](7, width=3)).state_dict(), "w.pt")
    assert "--arguments" in cli("init", *flags, status=2).output
    cli("init", *flags, "--arguments", "width=3")
    assert torch.allclose(Recipe("model.toml").build().logits(X), net(X), atol=1e-5)
    assert "Write each like" in cli("init", *flags, "--arguments", "3", status=2).output
