"""What `init` guesses for a model that takes any size."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from networks import trained
from safetensors.torch import save_file

import sorespot

CODE = """
from torch import nn

def net():
    return nn.Sequential(
        nn.Conv2d(3, 12, 7, 2), nn.BatchNorm2d(12), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 4)
    )
"""
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def stripes(count, side, seed, contrast=0.35, grey=0.45):
    """The class is the number of stripes, so the network needs them at the width that it learnt."""
    generator, y = np.random.default_rng(seed), np.arange(count) % 4
    angles = 2 * np.pi * (np.arange(side) / side * np.array([2, 4, 7, 11])[y, None] + generator.random((count, 1)))
    x = grey + contrast * np.sin(angles)[:, None] + generator.normal(0, 0.02, (count, side, side))
    return x.clip(0, 1).astype(np.float32)[:, None].repeat(3, 1), y


@pytest.fixture
def spec():
    Path("net.py").write_text(CODE)
    exec(CODE, names := {})
    x, y = stripes(256, 32, 0)
    x = (torch.from_numpy(x) - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
    save_file(trained(names["net"], x, y, epochs=15, rate=3e-2).state_dict(), "net.safetensors")
    return "net.py:net"


def guessed(card):
    return set(re.findall(r"(?m)^(\w+) = .*# guessed$", card))


def test_the_size_is_tried_and_guesses_are_marked(spec):
    made = sorespot.init(spec, stripes(80, 60, 1), weights="net.safetensors")
    assert tomllib.loads(made.card)["image"]["size"] == [32, 32] and made.summary["accuracy"] > 0.95
    assert {"size", "mean", "std"} <= guessed(made.card) and "32×32 is a guess" in made.summary["not_checked"]["size"]
    stated = sorespot.init(spec, stripes(80, 60, 1), weights="net.safetensors", size=32, mean=MEAN, std=STD, scale=1)
    assert not {"size", "mean", "std"} & guessed(stated.card) and "size" not in stated.summary["not_checked"]


def test_without_labels_photos_get_the_usual_size_and_not_their_own(spec):
    made = sorespot.init(spec, stripes(4, 300, 1)[0], weights="net.safetensors")
    assert tomllib.loads(made.card)["image"]["size"] == [224, 224] and "size" in made.summary["not_checked"]


def test_the_datas_own_statistics_need_more_than_a_batch_norms_word(spec):
    x, y = stripes(80, 32, 1, contrast=0.2)
    image = tomllib.loads(sorespot.init(spec, (x, y), weights="net.safetensors", size=32).card)["image"]
    assert (image["mean"], image["std"]) == (MEAN, STD)


PALE = """
import torch
from torch import nn

class Net(nn.Module):
    '''Its batch norm remembers standardised inputs. The class is whether the left half is brighter than the right.'''

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm2d(3)
        self.norm.running_var.fill_(1.01)

    def forward(self, x):
        left, right = self.norm(x).chunk(2, 3)
        lead = 3 * (left - right).mean((1, 2, 3))
        return torch.stack([-lead, lead], 1)
"""


@pytest.fixture
def pale():
    """Bright pictures of little contrast, as of parts under a lamp. No normalisation changes an answer."""
    Path("pale.py").write_text(PALE)
    generator = np.random.default_rng(0)
    y = np.arange(200) % 2
    x = 0.65 + generator.normal(0, 0.1, (200, 1, 4, 4))
    x[..., :2] += 0.1 * (2 * y - 1)[:, None, None, None]
    return x.clip(0, 1).astype(np.float32).repeat(3, 1), y


def test_pale_pictures_are_no_reason_to_change_the_right_card(pale):
    for data in (pale, pale[0]):
        checked = sorespot.check("pale.py:Net", data, mean=MEAN, std=STD)
        assert checked.passed and "batch norm" not in str(checked.summary)
        image = tomllib.loads(sorespot.init("pale.py:Net", data, size=4).card)["image"]
        assert (image["mean"], image["std"]) == (MEAN, STD)


def test_a_wrong_card_is_still_caught_on_pale_pictures(pale):
    (problem,) = sorespot.check("pale.py:Net", pale[0], scale=255, mean=0, std=1).problems
    assert f"mean = {MEAN}, std = {STD}" in problem
    doubted = sorespot.check("pale.py:Net", pale, mean=0, std=1)
    assert f"mean = {MEAN}, std = {STD}" in str(doubted)
