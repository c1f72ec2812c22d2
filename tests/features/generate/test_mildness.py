"""How mild the natural failures are, and which of them a second opinion no longer recognises."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import rows_of, tensor
from readers import Scripted
from scipy.stats import binomtest
from torch import nn

import sorespot
from sorespot.core.search.spaces import Natural

OTHERS = dict.fromkeys(("shift", "rotate", "scale", "blur", "contrast"), False)
CARD = {"classes": ["dark", "light"], "natural": OTHERS | {"brightness": [0.6, 1.4]}}


class LightMeter(nn.Module):
    def forward(self, x):
        light = x.mean((1, 2, 3))
        return 50 * torch.stack([torch.full_like(light, 0.5), light], 1)


def greys(levels):
    texture = torch.rand(len(levels), 1, 8, 8)
    return torch.tensor(levels).view(-1, 1, 1, 1) + 0.1 * (texture - texture.mean((2, 3), keepdim=True))


@pytest.mark.parametrize("method", ["auto", "swarm"])
def test_the_shares_are_those_that_the_model_allows(method):
    needed = np.repeat([0.15, 0.4, 0.8, 2], [2, 3, 4, 1])
    x = greys((0.5 / (1 + 0.4 * needed)).tolist())
    tests = sorespot.generate(LightMeter(), x, natural=True, method=method, card=CARD, cluster="none", out="run")
    for (reach, share), told, broken in zip(tests.broken_within.items(), tests.summary["broken_within"], (2, 5, 9)):
        assert share == pytest.approx((broken / 10, *binomtest(broken, 10).proportion_ci(method="wilson")), abs=1e-3)
        assert list(told.values()) == pytest.approx([reach, broken, *share])
    rows = rows_of("run/tests.csv")
    shown = (tests.x.mean((1, 2)) / 255 / x.mean((1, 2, 3)).numpy()[:9] - 1) / 0.4
    assert [float(row["strength"]) for row in rows] == pytest.approx(shown, abs=0.02)
    assert "Within a quarter of the ranges 20% (6 to 51%) break" in Path("run/report.html").read_text()


@pytest.mark.parametrize("is_costly", [False, True])
def test_the_milder_ranges_are_searched_about_as_well_as_by_trying_every_corner(digits, monkeypatch, is_costly):
    if is_costly:
        monkeypatch.setattr("sorespot.core.model.budget.LARGE_PASS_VALUES", 0)
    x = tensor(digits.pool[0][:60:2])
    space = Natural(digits.subject.medium, x, np.zeros(30, np.uint64))
    corners = torch.tensor(list(product(*zip(space.lower.tolist(), space.upper.tolist()))))
    owner = torch.arange(30).repeat_interleave(len(corners))
    shares = sorespot.generate(digits.card, x, natural=True, seed=int(is_costly)).broken_within
    for reach in (0.25, 0.5):
        changed = digits.subject.predict(space.inputs(owner, reach * corners.repeat(30, 1)))
        breakable = (changed != digits.subject.predict(x)[owner]).view(30, -1).any(1).float().mean().item()
        assert breakable > 0.1 and shares[reach].value == pytest.approx(breakable, abs=0.11)


def test_repeated_shots_widen_the_interval_and_a_stopped_search_gives_none():
    x = greys([0.48, 0.3]).repeat(10, 1, 1, 1)
    found, apart = (sorespot.generate(LightMeter(), x, natural=True, card=CARD, cluster=c) for c in (None, "none"))
    assert found.broken_within[1].low < apart.broken_within[1].low - 0.1
    assert not sorespot.generate(LightMeter(), x, natural=True, card=CARD, time_limit=1e-9).broken_within


def light_from(level):
    return Scripted(["dark", "light"], lambda x: torch.eye(2)[(x.mean((1, 2, 3)) > level).long()])


@pytest.fixture
def seeds():
    """Only the first four can be made to fail, and they then are just over 0.5."""
    return greys([0.45] * 4 + [0.1] * 16 + [0.9] * 20), np.repeat([0, 1], 20)


@pytest.mark.parametrize("names", [["dark", "light"], ["0", "1"]])
@pytest.mark.parametrize(("level", "cell"), [(0.48, "true"), (0.7, "false"), (0.3, "")])
def test_a_test_is_marked_if_the_encoder_knows_its_seed_and_not_the_test(seeds, names, level, cell):
    card = CARD | {"classes": names}
    tests = sorespot.generate(LightMeter(), seeds, natural=True, card=card, encoder=light_from(level), out="run")
    assert [row["unrecognised"] for row in rows_of("run/tests.csv")] == [cell] * 4
    assert tests.unrecognised == (tests.ids if cell == "true" else ())


def test_names_serve_where_each_class_has_one_seed():
    names = [f"shade{number}" for number in range(8)]

    def shades(x):
        return -(x.mean((1, 2, 3))[:, None] - torch.arange(2, 10) / 10).abs()

    class Shades(nn.Module):
        def forward(self, x):
            return 100 * shades(x)

    reader = Scripted(names, lambda x: torch.eye(8)[shades(x).argmax(1)])
    seeds = greys([level / 10 for level in range(2, 10)]), np.arange(8)
    tests = sorespot.generate(Shades(), seeds, natural=True, card=CARD | {"classes": names}, encoder=reader)
    assert tests.unrecognised == tests.ids != () and "names" in tests.summary["second_opinion"]["by"][0]


def test_an_encoder_that_guesses_marks_nothing_and_that_is_told(seeds):
    guessing = Scripted(["dark", "light"], lambda x: torch.rand(len(x), 2))
    tests = sorespot.generate(LightMeter(), seeds, natural=True, card=CARD, encoder=guessing)
    assert tests.ids and not tests.unrecognised and "no test is marked" in tests.summary["not_checked"]["--encoder"]


def test_of_several_labels_the_one_that_flipped_is_judged(seeds):
    class Tags(nn.Module):
        def forward(self, x):
            return 50 * (x.mean((1, 2, 3))[:, None] - torch.tensor([-1, 0.5]))

    data = seeds[0], np.column_stack([np.ones(40, int), seeds[1]])
    card = CARD | {"task": "multi-label", "classes": ["picture", "light"], "output": "logits"}
    for level, marked in ((0.48, 4), (0.7, 0)):
        summary = sorespot.generate(Tags(), data, natural=True, card=card, encoder=light_from(level)).summary
        assert (summary["second_opinion"]["judged"], summary["second_opinion"]["unrecognised"]) == (4, marked)


@pytest.mark.parametrize(("sees_light", "phrase"), [(True, "fog"), (False, "")])
def test_a_cause_is_described_where_a_phrase_sets_its_tests_apart(sees_light, phrase):
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 4), nn.ReLU(), nn.Linear(4, 2))
    net[1].weight.data.fill_(1 / 64)
    net[1].bias.data.zero_()
    net[3].weight.data = torch.tensor([[0.0] * 4, [10.0] * 4])
    net[3].bias.data = torch.tensor([20.0, 0])
    x = greys(np.linspace(0.38, 0.42, 60).tolist())
    reader = Scripted(
        ["fog"], lambda x: 0.02 * torch.rand(len(x), 1) + (x.mean((1, 2, 3))[:, None] > 0.49) * sees_light
    )
    causes = sorespot.generate(net, x, natural=True, card=CARD, encoder=reader).summary["causes"]
    assert phrase in causes[0]["description"] and bool(causes[0]["description"]) == sees_light
