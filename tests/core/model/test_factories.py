"""A factory is warned of only where it leaves weights random."""

from pathlib import Path

import pytest
import torch

from sorespot.core.model import factories

SOURCE = """
import torch
from torch import nn

def fresh():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))

def halved():
    return fresh().half()

def by_hand():
    return nn.ParameterList([torch.randn(4) * 0.1])

def loaded(assign=False):
    model = fresh()
    model.load_state_dict(torch.load("own.pt"), assign=assign)
    return model.double()

def assigned():
    return loaded(assign=True)

def new_head():
    model = loaded()
    model[2] = nn.Linear(4, 3)
    return model

def without_weights():
    return nn.Flatten()

instance = fresh()
"""


@pytest.mark.parametrize(
    ("factory", "random"),
    [
        ("fresh", "0.weight, 0.bias"),
        ("halved", "0.weight"),
        ("by_hand", "0"),
        ("instance", "0.weight"),
        ("new_head", "2.weight, 2.bias"),
        ("loaded", None),
        ("assigned", None),
        ("without_weights", None),
    ],
)
def test_only_weights_that_are_left_random_are_warned_of(factory, random, caplog):
    Path("net.py").write_text(SOURCE)
    torch.save(factories.build("net.py:fresh", Path(), {}).module.state_dict(), "own.pt")
    factories.warn_if_untrained(factories.build(f"net.py:{factory}", Path(), {}).module, "net")
    assert f"leaves {random}" in caplog.text if random else not caplog.text
