"""`auto` where nothing of the model can be read but its outputs."""

import numpy as np
import pytest
import torch
from helpers import tensor
from networks import Around

import sorespot

pytestmark = pytest.mark.filterwarnings("ignore")


def calibrated(classes, size=1500):
    """Logits that are the true log odds, so that no ranking beats the model's own doubt but by luck."""
    generator = np.random.default_rng(classes)
    y = generator.integers(classes, size=size)
    np.savez(
        "s.npz",
        id=np.arange(size),
        scores=(z := 2.5 * (2.5 * np.eye(classes)[y] + generator.normal(size=(size, classes)))),
    )
    return generator.integers(256, size=(size, 8, 8), dtype=np.uint8), y, torch.from_numpy(z).softmax(1).numpy()


@pytest.mark.parametrize("classes", [2, 3, 5, 10, 30])
def test_picks_from_a_file_are_nearly_the_best_there_are(classes):
    x, _, p = calibrated(classes)
    risk, picks = 1 - p.max(1), sorespot.select("predictions:s.npz", x, budget=100)
    assert risk[list(map(int, picks.ids))].mean() > 0.9 * np.sort(risk)[-100:].mean()


@pytest.mark.parametrize("classes", [2, 3])
def test_few_scores_forecast_the_errors_as_the_model_does(classes):
    x, _, p = calibrated(classes)
    assert sorespot.estimate("predictions:s.npz", x).guess == pytest.approx(p.max(1).mean(), abs=0.003)


def test_copies_go_last_by_their_look_and_not_by_their_scores():
    x = np.random.default_rng(0).integers(256, size=(40, 8, 8), dtype=np.uint8)
    x[1], scores = x[0], np.tile([5.0, 0, -1], (40, 1))
    scores[:4] = 0.1, 0, -1
    np.savez("s.npz", id=np.arange(40), scores=scores)
    assert sorted(sorespot.select("predictions:s.npz", x, budget=3).ids) in (["0", "2", "3"], ["1", "2", "3"])


@pytest.mark.parametrize(("is_large", "has_encoder"), [(False, False), (True, False), (True, True)])
def test_two_classes_in_torchscript(digits, is_large, has_encoder, monkeypatch):
    if is_large:
        monkeypatch.setattr("sorespot.core.model.budget.LARGE_PASS_VALUES", 0)
    parity = Around(digits.net, after=lambda z: z.view(-1, 5, 2).logsumexp(1))
    torch.jit.trace(parity, torch.zeros(1, 1, 28, 28)).save("parity.pt")
    x, y = digits.pool
    with torch.no_grad():
        logits = parity(tensor(x)).numpy()
    wrong, encoder = logits.argmax(1) != y % 2, digits.card if has_encoder else None
    picks = sorespot.select("parity.pt", x, budget=80, encoder=encoder)
    by_margin = wrong[np.abs(np.diff(logits))[:, 0].argsort()[:80]].mean()
    assert wrong[list(map(int, picks.ids))].mean() > 0.8 * by_margin > wrong.mean()
    assert ("second opinion" in picks.summary["not_checked"]) == (not is_large)
