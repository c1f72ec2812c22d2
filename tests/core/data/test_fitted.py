"""Generated tests are resized and inverted once, however they come back."""

import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import sorespot
from sorespot.core.card import validated
from sorespot.core.data import open_data
from sorespot.core.medium import medium_of

CARD = {"image": {"channels": 1, "size": 8, "resize": 12, "invert": True}}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3))
    seeds, folder = np.random.default_rng(0).integers(0, 256, (8, 12, 12), np.uint8), tmp_path_factory.mktemp("suite")
    tests = sorespot.generate(net, seeds, card=CARD, eps=0.5, steps=5, out=folder / "run", quiet=True)
    assert len(tests.x) > 3
    return net, tests, folder / "run"


ROUTES = {
    "array": lambda g, run: g.x,
    "pair": lambda g, run: (g.x, g.y),
    "slices joined": lambda g, run: (np.concatenate([g.x[:2], g.x[2:]]), g.y),
    "dict": lambda g, run: {"x": g.x / 255, "y": g.y},
    "dict of rows": lambda g, run: {"x": list(g.x), "y": g.y},
    "pair of lists": lambda g, run: (list(g.x), list(g.y)),
    "rows": lambda g, run: list(zip(g.x, g.y)),
    "loader": lambda g, run: DataLoader(list(zip(g.x, g.y)), 3, sampler=range(len(g.x))),
    "copied file": lambda g, run: shutil.copy(run / "tests.npz", "kept.npz"),
    "loaded file": lambda g, run: np.load(run / "tests.npz"),
    "folder of pictures": lambda g, run: run / "tests",
}


@pytest.mark.parametrize("route", ROUTES)
def test_generated_tests_reach_the_model_unchanged(suite, route, caplog):
    _, tests, run = suite
    source = open_data(ROUTES[route](tests, run), medium_of(validated(CARD, "card")))
    order = np.argsort(tests.ids) if route == "folder of pictures" else slice(None)
    assert np.array_equal(source.medium.export(source.read(np.arange(len(source))).x), tests.x[order])
    assert not caplog.text


def test_replay_fails_every_test_and_warns_of_a_plain_copy(suite):
    net, tests, _ = suite
    plain = sorespot.replay(net, (np.array(tests.x), tests.y), card=CARD, quiet=True).summary
    assert any("already the model's 8x8" in warning for warning in plain["warnings"])
    marked = sorespot.replay(net, (tests.x, tests.y), card=CARD, quiet=True).summary
    assert (marked["failed"], marked["warnings"]) == (len(tests.x), [])
