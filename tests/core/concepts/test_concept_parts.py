from itertools import combinations
from math import factorial

import networks
import numpy as np
import pytest
import torch
from helpers import subject_for
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sorespot.core.concepts import patches
from sorespot.core.concepts.concept import Split
from sorespot.core.concepts.crops import crop
from sorespot.core.concepts.evidence import shapley_values
from sorespot.core.concepts.filters import Filter
from sorespot.core.concepts.stage import last_stage
from sorespot.core.concepts.tones import Tones
from sorespot.core.data.examples import Examples


def seeded():
    return torch.Generator().manual_seed(0)


def test_clarity_is_one_for_on_or_off_and_two_over_pi_for_a_bell_curve():
    is_of_class = np.arange(20_000) % 2 == 0
    assert Split.of(is_of_class * 3.0, is_of_class) == Split(1.5, pytest.approx(1))
    bell = Split.of(np.random.default_rng(0).normal(size=20_000), is_of_class)
    assert bell.clarity == pytest.approx(2 / np.pi, abs=0.01)


@given(st.lists(st.integers(0, 20), min_size=4, max_size=12).filter(lambda v: len(v) % 2 == 0 and len(set(v)) > 1))
def test_the_split_is_the_best_of_all_splits(values):
    values = np.array(values, float)

    def explained(level):
        sides = values[values > level], values[values <= level]
        return 1 - sum(side.var() * len(side) for side in sides) / (values.var() * len(values))

    split = Split.of(values, np.arange(len(values)) % 2 == 0)
    assert split.clarity == pytest.approx(max(map(explained, np.unique(values)[:-1])))
    assert explained(split.level) > split.clarity - 0.1001


def test_a_tight_group_of_carriers_is_parted_from_a_broad_rest():
    presence = np.concatenate([np.linspace(0, 0.8, 100), np.linspace(0.95, 1, 100)])
    assert 0.8 < Split.of(presence, np.arange(200) >= 100).level < 0.95


def test_the_values_of_places_agree_with_shapleys_by_enumeration():
    layers = [nn.Conv2d(1, 4, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(36, 8), nn.Tanh(), nn.Linear(8, 2)]
    stage = last_stage(subject_for(nn.Sequential(*layers).eval(), 12))
    values = stage.trace(torch.rand(8, 1, 12, 12))[1]
    mean = values.mean(0, keepdim=True)

    def lead(places):
        is_kept = torch.isin(torch.arange(9), torch.tensor(places, dtype=torch.long)).view(3, 3)
        return float(-stage.logits(values[:1].where(is_kept, mean)).detach().diff())

    worth = {places: lead(places) for size in range(10) for places in combinations(range(9), size)}
    exact = np.zeros(9)
    for places in worth:
        for new in set(range(9)) - set(places):
            weight = factorial(len(places)) * factorial(8 - len(places)) / factorial(9)
            exact[new] += weight * (worth[tuple(sorted((*places, new)))] - worth[places])
    ours = shapley_values(stage, values[:1], mean, torch.tensor([0])).flatten().numpy()
    assert ours == pytest.approx(exact, abs=0.02 * np.abs(exact).max())


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(1, 8, 4, 4)
        self.blocks = nn.Sequential(*(nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True) for _ in range(3)))
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        tokens = self.patches(x).flatten(2).mT
        return self.head(self.blocks(torch.cat([torch.zeros_like(tokens[:, :1]), tokens], 1))[:, 0])


def test_a_transformers_tokens_are_laid_out_as_the_picture_is():
    stage = last_stage(subject_for(Tokens().eval()))
    x = torch.zeros(2, 1, 28, 28)
    x[1, 0, 4:8, 20:24] = 1
    moved = stage.places(x).diff(dim=0)[0].norm(dim=0)
    assert stage.grid == (7, 7) and divmod(int(moved.argmax()), 7) == (1, 5)


def test_a_network_without_places_says_so():
    flat = nn.Sequential(nn.Flatten(), nn.Linear(784, 16), nn.ReLU(), nn.Linear(16, 3))
    assert "places" in last_stage(subject_for(flat))
    assert last_stage(subject_for(networks.LeNet())).grid.numel() >= 36


@given(st.integers(0, 48))
def test_a_crop_holds_its_place(place):
    x = torch.arange(49.0).view(1, 7, 7).repeat_interleave(8, 1).repeat_interleave(8, 2)
    part = crop(x, place, (7, 7))
    assert part.shape == (1, 20, 20) and (part == place).sum() == 64


def test_twins_differ_in_a_fixed_mark_and_nowhere_else():
    x = torch.rand(64, 1, 20, 20) / 2
    carries = torch.arange(64) < 32
    x[carries, :, 2:6, 10:14] = 1
    twins = patches.fixed(x[carries], x[~carries]).twins(x, carries, seeded())
    assert (twins.with_it[..., 2:6, 10:14] == 1).all() and twins.without.max() <= 0.5
    assert (twins.with_it != twins.without).any(0).sum() == 16


def test_a_filter_moves_a_tint():
    x = torch.rand(200, 3, 16, 16) / 2
    carries = torch.arange(200) % 4 < 2
    x[carries, 2] *= 0.6
    twins = Filter.of(Examples(x, torch.arange(200) % 2), carries, 0, 1).twins(x, carries, seeded())
    assert twins.with_it.mean((0, 2, 3)) == pytest.approx([0.25, 0.25, 0.15], abs=0.01)
    assert twins.without.mean((0, 2, 3)) == pytest.approx([0.25, 0.25, 0.25], abs=0.01)


def test_tones_move_a_hum_and_leave_the_rest():
    voices = 0.1 * torch.randn(32, 4000)
    carries = torch.arange(32) < 16
    x = voices + 0.05 * carries[:, None] * torch.sin(2 * torch.pi * 0.03 * torch.arange(4000) + 6 * torch.rand(32, 1))
    twins = Tones.of(x[carries], x[~carries]).twins(x, carries, seeded())
    assert (twins.without - voices).std() < 0.006
    assert (twins.with_it - voices).std() == pytest.approx(0.05 / 2**0.5, rel=0.15)
