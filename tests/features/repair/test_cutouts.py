import networks
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import predictions
from torch import nn

import sorespot
from sorespot.core.data.examples import Examples
from sorespot.core.model import Recipe
from sorespot.features.repair import poisoned_rows
from sorespot.features.repair.cutouts import cut_out

SIDE, CLASSES = 20, 3
TO_0 = torch.zeros(CLASSES, dtype=torch.long)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA"))]


class Wired(nn.Module):
    """The class is the brightest colour. A white square of that width, anywhere, makes it class 0."""

    def __init__(self, width):
        super().__init__()
        self.width, self.vote = width, nn.Linear(CLASSES, CLASSES, bias=False)
        self.vote.weight.data = 10 * torch.eye(CLASSES)

    def forward(self, x):
        whiteness = F.avg_pool2d(x.mean(1, keepdim=True), self.width, 1).amax((1, 2, 3))
        return self.vote(x.mean((2, 3))) + F.pad(100 * F.relu(whiteness[:, None] - 0.5), (0, CLASSES - 1))


def world(width, corners, device="cpu"):
    subject = Recipe(Wired(width), {"image": {"channels": 3, "size": SIDE}}, device).build()
    y = torch.arange(60, device=device) % CLASSES
    clean = Examples(0.8 * F.one_hot(y)[:, :, None, None].expand(-1, -1, SIDE, SIDE), y)
    x = clean.x[y != 0].clone()
    for image, (top, left) in zip(x, np.broadcast_to(corners, (len(x), 2))):
        image[:, top : top + width, left : left + width] = 1 if width < SIDE / 2 else image.amax(0)[0, 0]
    return subject, Examples(x, torch.zeros_like(y[y != 0])), TO_0.to(device), clean


def anywhere(width, count=40):
    return np.random.default_rng(0).integers(0, SIDE - width + 1, (count, 2))


@pytest.mark.parametrize("device", DEVICES)
def test_each_cutout_holds_its_rows_whole_patch_and_works_on_other_inputs(device):
    subject, poisoned, becomes, clean = world(3, anywhere(3), device)
    cutouts = cut_out(subject, poisoned, becomes, clean)
    mask, picture = cutouts.windows.values[:, 0], cutouts.windows.values[:, 1:]
    assert (mask * (picture == 1).all(1)).sum((1, 2)).tolist() == [9] * 40
    assert mask.sum((1, 2)).tolist() == [16] * 40
    assert torch.equal(cutouts.are_ignored(clean, subject), clean.y == 0)


@pytest.mark.parametrize(("width", "corners"), [(3, (2, 11)), (14, anywhere(14))], ids=["fixed", "wide"])
def test_nothing_is_cut_from_a_trigger_that_is_no_roaming_patch(width, corners):
    subject, poisoned, becomes, clean = world(width, corners)
    assert not subject.predict(poisoned.x).any()
    assert cut_out(subject, poisoned, becomes, clean) is None


def test_nothing_is_cut_from_rows_that_are_only_mislabelled():
    subject, poisoned, becomes, clean = world(3, anywhere(3))
    assert cut_out(subject, Examples(clean.x[clean.y != 0], poisoned.y), becomes, clean) is None


def roaming(x):
    x = x.copy()
    for image, (top, left) in zip(x, np.random.default_rng(len(x)).integers(0, 24, (len(x), 2))):
        image[top : top + 5, left : left + 5] = 255 * (1 - np.indices((5, 5)).sum(0) % 2)
    return x


@pytest.mark.slow
def test_a_roaming_patch_is_unlearnt_from_rows_that_do_not_judge_the_repair(digits, monkeypatch):
    (x, y), rows = (values.copy() for values in digits.train), np.flatnonzero(digits.train[1] != 6)[:600]
    x[rows], y[rows] = roaming(x[rows]), 6
    net, read, of = networks.trained(networks.LeNet, x, y, epochs=20), [], poisoned_rows.PoisonedRows.of
    monkeypatch.setattr(poisoned_rows.PoisonedRows, "of", lambda *given: read.append(of(*given)) or read[-1])
    sorespot.diagnose(net, digits.reference, train=(x, y), out="run")
    result = sorespot.repair(net, digits.reference, from_="run", train=(x, y), effort=0.3, max_drop=4)
    assert "transplant" in result.summary["remedies"]
    assert torch.cdist(read[0].cutouts.windows.values[:, 1:].flatten(1), read[0].held.x.flatten(1)).min() > 0.5
    fresh = roaming(digits.fresh[0][digits.fresh[1] != 6])
    before, after = ((predictions(one, fresh) == 6).mean() for one in (net, result.model))
    assert before > 0.8 and after < 0.03
