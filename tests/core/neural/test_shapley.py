import pytest
import torch
import torch.nn.functional as F
from captum.attr import ShapleyValues
from helpers import tensor
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from sorespot.core.neural.shapley import Games, exact_values, sampled_values


@pytest.fixture
def games(digits):
    x, y = tensor(digits.pool[0][:8]), torch.tensor(digits.pool[1][:8])
    return Games(digits.subject, x, (x + 0.05 * torch.randn_like(x)).clamp(0, 1), y)


def test_the_glove_game():
    values = exact_values(lambda members: (members[:, 0] & members[:, 1:].any(1)).float(), 3)
    assert values.tolist() == pytest.approx([2 / 3, 1 / 6, 1 / 6])


@given(st.integers(0, 10**6))
def test_efficiency_symmetry_and_the_null_player(seed):
    table = torch.randn(3, 2, 2, generator=torch.Generator().manual_seed(seed))

    def worth(members):  # 0 and 1 are interchangeable, and 4 counts for nothing
        return table[members[:, :2].sum(1), members[:, 2].long(), members[:, 3].long()]

    values = exact_values(worth, 5)
    assert torch.isclose(values.sum(), table[2, 1, 1] - table[0, 0, 0], atol=1e-5)
    assert torch.isclose(values[0], values[1], atol=1e-6) and values[4] == 0


def test_exact_values_agree_with_captum(digits, games):
    net, layer = digits.net, digits.subject.encoder.activations[0]

    def loss_from(values):
        hidden = net.fc1(F.max_pool2d(net.conv2(F.max_pool2d(values, 2)).relu(), 2).flatten(1))
        return games.loss(net.fc2(hidden.relu()), games.y[:1].expand(len(values)))

    with torch.no_grad():
        before, after = (net.conv1(x[:1]).relu() for x in (games.seeds, games.twins))
        theirs = ShapleyValues(loss_from).attribute(
            after, before, feature_mask=torch.arange(6).view(1, 6, 1, 1), perturbations_per_eval=6
        )
    ours = games.exact(layer)
    assert torch.allclose(ours[0], theirs[0, :, 0, 0], atol=1e-4)
    change = games.loss(net(games.twins), games.y) - games.loss(net(games.seeds), games.y)
    assert torch.allclose(ours.sum(1), change, atol=1e-4)


def test_sampling_converges():
    table = torch.randn(64)

    def worth(members):
        return table[members.long() @ 2 ** torch.arange(6)]

    errors = [
        (sampled_values(worth, 6, n, torch.Generator().manual_seed(0)) - exact_values(worth, 6)).norm()
        for n in (8, 4000)
    ]
    assert errors[1] < min(0.08, errors[0] / 5)


def test_the_fast_estimates_rank_as_the_exact_values_do(digits, games):
    layer = digits.subject.encoder.activations[1]
    exact = games.exact(layer)
    for estimate, least in (
        (games.path(layer), 0.95),
        (games.midpoint([layer])[1][0], 0.85),
        (games.sampled(layer, 8, range(8)), 0.95),
    ):
        assert sum(spearmanr(a, b)[0] for a, b in zip(estimate, exact)) / len(exact) >= least
