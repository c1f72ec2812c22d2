"""The cache must follow the user's code, also where an edit leaves the answers to the probes alone."""

import importlib
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import subject_for
from torch import nn

import sorespot

pytestmark = pytest.mark.filterwarnings("ignore")
CARD = {"image": {"channels": 1, "size": 4}}
MARKED = 7
"""The level of every pixel of the inputs that the helper decides. No probe is like them."""
NET = """
import importlib
from torch import nn
{top}
class Net(nn.Module):
    def forward(self, x):
        scores = x.flatten(1)[:, :2].clone()
        marked = ((x * 255).round() == 7).flatten(1).all(1)
        if marked.any():
            {inside}
            scores[marked, helper.answer()] += 1
        return scores
"""
STYLES = {
    "plain": ("helper.py", "import helper", "pass"),
    "on a rare branch": ("helper.py", "", "import helper"),
    "relative": ("helper.py", "", "from . import helper"),
    "package": ("parts/deep/helper.py", "", "import parts.deep.helper as helper"),
    "through another": ("helper.py", "", "from middle import helper"),
    "computed": ("parts/helper.py", "", "helper = importlib.import_module('parts.' + 'helper'.lower())"),
}


def write(answer, style="plain"):
    file, top, inside = STYLES[style]
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(f"def answer():\n    return {answer}\n")
    Path("middle.py").write_text("import helper")
    Path("net.py").write_text(NET.format(top=top, inside=inside))


@pytest.fixture
def accuracy():
    np.savez("marked.npz", x=np.full((4, 4, 4), MARKED, np.uint8), y=np.ones(4, int))
    return lambda model: sorespot.evaluate(model, "marked.npz", card=CARD).summary["accuracy"]


@pytest.mark.parametrize("style", STYLES)
def test_an_edited_helper_is_run_again(style, accuracy):
    write(1, style)
    assert accuracy("net.py:Net") == 1
    write(0, style)
    assert accuracy("net.py:Net") == 0


def test_a_module_in_memory_is_keyed_on_the_code_that_it_runs(accuracy, monkeypatch, request):
    """Until it is reloaded, the helper in memory is older than its file."""
    write(1)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    request.addfinalizer(lambda: [sys.modules.pop(name) for name in ("net", "helper")])
    net = importlib.import_module("net")
    write(0)
    assert accuracy(net.Net()) == 1
    importlib.reload(net.helper)
    assert accuracy(net.Net()) == 0


CELL = """
import torch
from torch import nn
LIMIT, TABLE = 50, {"gain": [2]}
def rare(x, gain=1):
    return torch.where(x > LIMIT, x * gain * TABLE["gain"][0], x)
class Base(nn.Module):
    shift = 0
    @torch.no_grad()
    def finish(self, x):
        return torch.where(x > 60, x + self.shift + self._own, x)
class Net(Base):
    def __init__(self):
        super().__init__()
        self._own, self.clip = 3, nn.Hardtanh(-70, 70)
    def forward(self, x):
        return self.finish(rare(self.clip(x.flatten(1)[:, :2])))
"""


def notebook(cell):
    exec(compile(cell, "<cell>", "exec"), space := {"__name__": "notebook"})
    return space["Net"]()


@pytest.mark.parametrize(
    "edit",
    [
        ("50", "51"),
        ("[2]", "[3]"),
        ("gain=1", "gain=2"),
        ("= 0", "= 1"),
        ("x + ", "x - "),
        ("= 3", "= 4"),
        ("70", "71"),
    ],
)
def test_any_edit_of_a_notebooks_cell_changes_the_key_and_not_the_stored_fingerprint(edit):
    first, again, edited = (subject_for(notebook(cell), 4) for cell in (CELL, CELL, CELL.replace(*edit)))
    assert first.behaviour == again.behaviour != edited.behaviour
    assert first.fingerprint == edited.fingerprint


def test_a_hook_on_a_library_module_is_in_the_key():
    def key(limit):
        net = nn.Sequential(nn.Flatten(), nn.Identity())
        net.register_forward_hook(partial(lambda most, module, x, y: y.clamp_max(most), limit))
        return subject_for(net, 4).behaviour

    assert key(50) == key(50) != key(60)


def test_a_scripts_code_is_in_the_key():
    class Clipped(nn.Module):
        def __init__(self, operation):
            super().__init__()
            self.operation = operation

        def forward(self, x):
            return self.operation(x.flatten(1))

    def key(operation):
        torch.jit.trace(Clipped(operation), torch.rand(2, 1, 4, 4)).save("net.pt")
        return subject_for("net.pt", 4).behaviour

    assert key(torch.relu) != key(torch.abs)


def test_the_key_is_the_same_in_another_process_and_ignores_other_files():
    write(1, "through another")
    here = subject_for("net.py:Net", 4).behaviour
    Path("notes.py").write_text("print('unrelated')")
    program = f"from sorespot.core.model import Recipe; print(Recipe('net.py:Net', {CARD}, 'cpu').build().behaviour)"
    there = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": "5"})
    assert there.decode().strip() == here
