import numpy as np
import pytest
import torch
from dnn_tip.apfd import apfd_from_order
from dnn_tip.surprise import DSA, MDSA
from helpers import rows_of
from torch import nn

import sorespot
from sorespot.core.neural import neighbours
from sorespot.features.select import uncertainty
from sorespot.features.select.metrics import apfd
from sorespot.features.select.surprise import Datis, Dsa, Mdsa


def test_nss_on_paper():
    """The neurons are 3a and b, and eight that never move. The sensitive tenth is the first of them."""
    net = nn.Sequential(nn.Flatten(), nn.Linear(2, 10, bias=False), nn.ReLU(), nn.Linear(10, 2))
    net[1].weight.data = torch.tensor([[3.0, 0], [0, 1]] + [[0, 0]] * 8)
    pool = np.array([[[0.1, 0.9]], [[0.5, 0.0]], [[0.3, 0.1]]])
    result = sorespot.select(net, pool, originals=np.zeros((3, 1, 2)), method="nss", budget=3)
    assert result.ids == ("1", "2", "0")
    assert result.scores == pytest.approx([1.5, 0.9, 0.3])


def test_uncertainty_on_paper():
    p = torch.tensor([[0.5, 0.25, 0.25]])
    scores = [float(score(p)) for score in (uncertainty.gini, uncertainty.entropy, uncertainty.margin)]
    assert scores == pytest.approx([0.625, 1.5 * np.log(2), -0.25])


def test_datis_on_paper():
    score = Datis(torch.tensor([[2.0, 0], [0.8, 0.6]]), torch.tensor([0, 1]), 2)(
        torch.tensor([[1.0, 0]]), torch.tensor([0])
    )
    assert float(score) == pytest.approx(np.exp(-0.4 / 0.1), rel=1e-4)


def test_surprise_and_apfd_agree_with_dnn_tip():
    known, y, pool, predicted = torch.randn(200, 6), torch.arange(200) % 3, torch.randn(40, 6), torch.arange(40) % 3
    assert np.allclose(
        Dsa(known, y, 3)(pool, predicted), DSA(known.numpy(), y.numpy())(pool.numpy(), predicted.numpy()), rtol=1e-4
    )
    for label in range(3):
        ours = Mdsa(known, y, 3)(pool, torch.full((40,), label))
        assert np.allclose(ours, MDSA(known[y == label].numpy())(pool.numpy()), rtol=1e-3)
    faults, order = np.arange(30) % 4 == 0, np.random.default_rng(0).permutation(30)
    assert apfd(faults[order]) == pytest.approx(apfd_from_order(faults, order))


def test_indexed_neighbours_are_nearly_exact(monkeypatch):
    points = neighbours.compact(torch.randn(3000, 4)).numpy()
    exact = neighbours.nearest(points, 5)[1]
    assert np.array_equal(exact[0], np.argsort(-points @ points[0])[1:6])
    monkeypatch.setattr(neighbours, "EXACT_PAIRS", 0)
    assert (neighbours.nearest(points, 5)[1] == exact).mean() > 0.9


@pytest.mark.parametrize("method", ["nss", "random", "nns", "dsa", "mdsa", "datis"])
def test_batch_size_and_pool_labels_change_nothing_and_a_class_may_be_absent(digits, method):
    reference = tuple(values[digits.reference[1] != 3] for values in digits.reference)
    first, second = (
        sorespot.select(digits.card, (digits.pool[0], y), method=method, reference=reference, batch_size=size)
        for size, y in ((7, digits.pool[1]), (500, np.full(400, 99)))
    )
    assert first.ids == second.ids and len(first.ids) == 20


def test_compare_counts_what_select_selects(digits, tmp_path):
    sorespot.compare(digits.card, digits.pool, methods="gini", budgets="29%", out="run")
    picked = sorespot.select(digits.card, digits.pool, method="gini", budget="29%")
    pairs = [(str(digits.pool[1][int(sample)]), guess) for sample, guess in zip(picked.ids, picked.predicted)]
    faults, (row,) = [pair for pair in pairs if pair[0] != pair[1]], rows_of(tmp_path / "run/comparison.csv")
    assert (row["selected"], row["faults"], row["fault_types"]) == ("116", str(len(faults)), str(len(set(faults))))
