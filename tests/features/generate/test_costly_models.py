"""The searches that models of photo size get. Small networks stand in, with every model called costly."""

from itertools import product

import numpy as np
import pytest
import torch
from helpers import keys, predictions, rows_of, subject_for, tensor
from PIL import Image
from torch import nn

import sorespot
from sorespot.core.neural.shapley import Games
from sorespot.core.search import methods
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import SearchState
from sorespot.features.generate.confirming import verified


@pytest.fixture
def costly(monkeypatch):
    monkeypatch.setattr("sorespot.core.model.budget.LARGE_PASS_VALUES", 0)


def searched(search, subject, x, bound):
    state = SearchState(subject, x, subject.predict(x), keys(len(x)), bound)
    methods.SEARCHES[search](state)
    return state


def test_the_search_follows_the_models_cost(digits):
    wide = nn.Sequential(nn.Conv2d(3, 32, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 3))
    for subject, search in ((digits.subject, "climb"), (subject_for(wide, 224, 3), "greedy")):
        x = subject.medium.probes(1)
        state = SearchState(subject, x, subject.predict(x), keys(1), Bound("natural"))
        assert methods.chosen_search("auto", state) == search


def test_the_relay_breaks_exactly_the_seeds_that_a_linear_model_allows():
    net, x = nn.Sequential(nn.Flatten(), nn.Linear(36, 2)), torch.randint(60, 190, (80, 1, 6, 6)) / 255
    net[1].bias.data -= net(x).mean(0).detach()
    state = searched("relay", subject_for(net, 6), x, Bound("linf", 8 / 255))
    breakable = net(x).diff().abs()[:, 0] + 1e-3 < 8 / 255 * net[1].weight.diff(dim=0).abs().sum()
    assert 0 < breakable.sum() < 80 and torch.equal(state.found.any(1), breakable)


@pytest.mark.parametrize("bound", [Bound("linf", 25 / 255), Bound("l2", 1.5)])
def test_the_relay_nearly_matches_the_race_in_far_fewer_passes(digits, bound):
    race, relay = (searched(s, digits.subject, tensor(digits.pool[0][:20]), bound) for s in ("race", "relay"))
    assert len(relay.finds) > 0.8 * len(race.finds) > 0 and relay.evaluations < 0.7 * race.evaluations


def test_the_relay_stops_at_nine_failures():
    subject = subject_for(nn.Sequential(nn.Flatten(), nn.Linear(400, 200)), 20)
    state = searched("relay", subject, torch.rand(4, 1, 20, 20), Bound("linf", 0.3))
    assert state.found.sum(1).tolist() == [9] * 4 and state.evaluations < 4 * 30


def test_every_part_of_a_greedy_failure_is_needed(digits):
    state = searched("greedy", digits.subject, tensor(digits.reference[0][:30]), Bound("natural"))
    assert max(find.position.count_nonzero() for find in state.finds.values()) > 2
    assert state.evaluations < 30 * 55
    for ((seed, wrong), find), axis in product(state.finds.items(), torch.eye(6)):
        x = state.space.inputs(torch.tensor([seed]), (find.position * (1 - axis))[None])
        assert (digits.net(x).argmax() == wrong) == (not find.position @ axis)


def test_shapley_values_from_the_verifying_pass_are_those_of_the_path(digits):
    subject, x = digits.subject, tensor(digits.pool[0][:6])
    state = searched("race", subject, x, Bound("linf", 0.2))
    tests = {k: torch.tensor(v) for k, v in verified(state, np.full(6, 28)).items() if v.dtype.kind != "U"}
    pairs = torch.stack([state.y[tests["owner"]], tests["predicted"]], 1)
    games = Games(subject, x[tests["owner"]], tests["grid"] / 255, pairs, lambda z, y: z.gather(1, y).diff()[:, 0])
    assert torch.allclose(tests["shapley"], games.path(subject.encoder.key_layers[-1], steps=1), atol=1e-4)


def test_a_costly_model_keeps_its_columns_and_causes(digits, costly, tmp_path):
    result = sorespot.generate(digits.card, digits.pool, eps=0.12, limit=30, seed=41, out="run")
    rows = rows_of(tmp_path / "run/tests.csv")
    assert result.summary["search"] == "relay" and result.summary["causes"][0]["undone"]
    assert predictions(digits.net, result.x).tolist() == [int(row["predicted"]) for row in rows]
    assert all(int(row["excitable"]) >= 0 and not row["needs"] for row in rows)


class Thermometer(nn.Module):
    """Says 1 where red outweighs blue by a tenth, which only a colour cast brings about in a grey picture."""

    def forward(self, x):
        red, _, blue = x.mean((2, 3)).T
        return 20 * torch.stack([1.1 * blue, red], 1)


def test_the_report_names_the_one_change_to_blame(costly, tmp_path):
    x = torch.rand(3, 1, 64, 64).expand(-1, 3, -1, -1) / 2
    summary = sorespot.generate(Thermometer(), x, natural=True, out="run").summary
    assert summary["changes"] == [{"change": "cast", "seeds": 3, "alone": 3, "mildest": "colours 8% warmer"}]
    assert summary["median_changes"] == 1 and "Which changes break it?" in (tmp_path / "run/report.html").read_text()
    for row in rows_of(tmp_path / "run/tests.csv"):
        red, _, blue = np.asarray(Image.open(tmp_path / "run" / row["path"])).mean((0, 1))
        assert row["needs"] == "cast" and red / blue == pytest.approx(1.075 / 0.925, abs=0.01)
    assert not sorespot.generate(Thermometer(), x, natural=True, card={"natural": {"cast": False}}).summary["failures"]


def test_a_cheap_model_of_photos_also_gets_simple_failures():
    x = torch.rand(1, 1, 64, 64).expand(-1, 3, -1, -1) / 2
    summary = sorespot.generate(Thermometer(), x, natural=True, steps=1).summary
    assert [weakness["change"] for weakness in summary["changes"]] == ["cast"]
