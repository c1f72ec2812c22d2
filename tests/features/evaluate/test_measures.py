"""Every measure, against scikit-learn or SciPy."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import rows_of
from scipy.stats import binomtest
from scripted import numbered, saying
from sklearn import metrics
from sklearn.calibration import calibration_curve

import sorespot
from sorespot.core.matches import Matches
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.thresholds import Sweep
from sorespot.features.evaluate.confidence import acceptance


def interval(hits, size):
    return pytest.approx(tuple(binomtest(int(hits), int(size)).proportion_ci(method="wilson")))


def probabilities(net, x):
    return net(torch.from_numpy(x)[:, None] / 255).double().softmax(1).detach().numpy()


@pytest.fixture(scope="module")
def evaluated(digits, tmp_path_factory):
    x, y = digits.pool
    folder, shifted = tmp_path_factory.mktemp("evaluated") / "run", np.where(np.arange(len(y)) % 2, "no", "yes")
    result = sorespot.evaluate(digits.card, {"x": x, "y": y, "shifted": shifted}, by="Shifted", out=folder)
    return result, folder, y, probabilities(digits.net, x)


def test_the_summary(evaluated):
    result, _, y, p = evaluated
    summary, predicted = result.summary, p.argmax(1)
    assert result.accuracy == metrics.accuracy_score(y, predicted) < 0.9
    assert (result.low, result.high) == interval((y == predicted).sum(), len(y))
    for k in (3, 5):
        assert summary["top_k"][str(k)]["accuracy"] == metrics.top_k_accuracy_score(y, p, k=k)
    assert list(result.recall.values()) == pytest.approx(metrics.recall_score(y, predicted, average=None))
    assert list(summary["precision"].values()) == pytest.approx(metrics.precision_score(y, predicted, average=None))
    assert summary["f1"] == pytest.approx(metrics.f1_score(y, predicted, average="macro"))
    assert summary["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(y, predicted))
    assert summary["log_loss"] == pytest.approx(metrics.log_loss(y, p), rel=1e-4)
    matrix = metrics.confusion_matrix(y, predicted) * (1 - np.eye(10))
    assert [c["count"] for c in summary["confusions"]] == sorted(matrix.flat, reverse=True)[:10]
    assert all(matrix[int(c["label"]), int(c["predicted"])] == c["count"] for c in summary["confusions"])


def test_calibration_and_acceptance(evaluated):
    result, _, y, p = evaluated
    correct, confidence = y == p.argmax(1), p.max(1)
    accuracy, mean = calibration_curve(correct, confidence, n_bins=10)
    sizes = np.histogram(confidence, 10, (0, 1))[0]
    assert result.summary["ece"] == pytest.approx(np.average(abs(accuracy - mean), weights=sizes[sizes > 0]), abs=1e-5)
    assert result.summary["acceptance"]
    for entry in result.summary["acceptance"]:
        accepted = correct[confidence >= entry["confidence"] - 1e-6]
        assert (len(accepted) / len(y), accepted.mean()) == pytest.approx((entry["share"], entry["accuracy"]))
        assert binomtest(int(accepted.sum()), len(accepted)).proportion_ci(method="wilson").low >= entry["target"]


def test_the_files(evaluated):
    _, folder, y, p = evaluated
    rows, correct = rows_of(folder / "predictions.csv"), y == p.argmax(1)
    assert list(rows[0]) == ["id", "label", "predicted", "confidence", "correct", "shifted"]
    assert [float(row["confidence"]) for row in rows] == pytest.approx(p.max(1), abs=1e-5)
    assert [row["correct"] == "1" for row in rows] == correct.tolist()
    for row, value, part in zip(
        rows_of(folder / "groups.csv"), ("yes", "no"), (correct[::2], correct[1::2]), strict=True
    ):
        assert (row["value"], int(row["size"]), float(row["accuracy"])) == (value, 200, part.mean())
        assert (float(row["low"]), float(row["high"])) == interval(part.sum(), 200)
    recalls = [float(row["recall"]) for row in rows_of(folder / "classes.csv")]
    assert recalls == sorted(recalls)
    assert rows_of(folder / "slices.csv")


@pytest.mark.parametrize("seed", range(20))
def test_curves_with_ties(seed):
    generator = np.random.default_rng(seed)
    positive = np.append([True, False], generator.random(40) < 0.3)
    scores = (generator.normal(size=42) + positive).round(seed % 3)
    sweep = Sweep.of(scores, positive)
    false_alarms, recall, thresholds = (v[1:] for v in metrics.roc_curve(positive, scores, drop_intermediate=False))
    assert np.allclose([sweep.false_alarm_rate, sweep.recall, sweep.thresholds], [false_alarms, recall, thresholds])
    assert np.allclose(sweep.precision, metrics.precision_recall_curve(positive, scores)[0][-2::-1])
    assert sweep.auroc == pytest.approx(metrics.roc_auc_score(positive, scores))
    assert sweep.average_precision == pytest.approx(metrics.average_precision_score(positive, scores))


class IsEight(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        logits = self.net(x)
        return logits[:, 8:9] - logits[:, [0, 1, 2, 3, 4, 5, 6, 7, 9]].logsumexp(1, keepdim=True)


def test_two_classes_obey_the_threshold_in_every_command(digits):
    x, y = digits.pool[0], (digits.pool[1] == 8).astype(int)
    p, net, card = probabilities(digits.net, x)[:, 8], IsEight(digits.net), {"threshold": 0.1}
    assert ((p > 0.1) != (p > 0.5)).sum() > 3
    result = sorespot.evaluate(net, (x, y), card=card, out="run")
    assert result.accuracy == metrics.accuracy_score(y, p > 0.1)
    assert result.summary["auroc"] == pytest.approx(metrics.roc_auc_score(y, p))
    assert result.summary["average_precision"] == pytest.approx(metrics.average_precision_score(y, p))
    assert list(map(int, sorespot.replay(net, (x, y), card=card).failed)) == np.flatnonzero((p > 0.1) != y).tolist()
    sorespot.select(net, x, card=card, budget=40, method="margin", out="picks")
    assert all(int(row["predicted"]) == (p[int(row["id"])] > 0.1) for row in rows_of("picks/selection.csv"))
    tests = sorespot.generate(net, (x, y), card=card, limit=20, eps=0.1, steps=5, out="tests")
    assert len(tests.y) == len(sorespot.replay(net, tests, card=card).failed) > 0


class IsNoisy(torch.nn.Module):
    """Whether a tone of 250 Hz is under 15 dB above all else."""

    def forward(self, wave):
        power = torch.fft.rfft(wave).abs().square()
        tone = power[:, 120:131].sum(1, keepdim=True)
        return (power.sum(1, keepdim=True) - tone + 1e-6).log() - (tone + 1e-6).log() + 1.5 * np.log(10)


def test_noise_is_added_to_clips_at_the_ratio_that_is_named():
    x = np.linspace(0.1, 0.3, 8)[:, None] * np.sin(2 * np.pi * 250 * np.arange(2000) / 4000)
    sorespot.evaluate(
        IsNoisy(), (x.astype(np.float32), np.zeros(8, int)), sample_rate=4000, seconds=0.5, conditions=True, out="run"
    )
    found = {
        float(row["strength"]): float(row["accuracy"])
        for row in rows_of("run/conditions.csv")
        if row["condition"] == "noise"
    }
    assert found == {30: 1, 20: 1, 10: 0, 5: 0, 0: 0}


def test_conditions_start_from_the_plain_accuracy_and_fall(digits):
    result = sorespot.evaluate(digits.card, digits.folder / "images", conditions=True, effort=0.01, out="run")
    rows = rows_of("run/conditions.csv")
    assert len(rows) == 5 * len({row["condition"] for row in rows}) >= 20
    assert "20 of" in result.summary["not_checked"]["conditions"]
    mildest, harshest = (np.mean([float(row["accuracy"]) for row in rows[at::5]]) for at in (0, 4))
    assert mildest == pytest.approx(float(rows[0]["unchanged"]), abs=0.1)
    assert harshest < mildest


def test_no_threshold_is_promised_an_accuracy_that_the_model_just_misses():
    generator, rows, promised = np.random.default_rng(0), np.arange(4000), 0
    for _ in range(60):
        right, sure = 1 * (generator.random(4000) < 0.949), generator.random(4000)
        found = acceptance(Matches(rows, np.ones(4000, int), right, sure, Clusters(rows)))
        promised += any(entry["target"] >= 0.95 for entry in found)
        assert found[0]["target"] == 0.9 and found[0]["share"] == 1
    assert promised <= 3


def test_equally_good_classes_are_not_called_weak():
    y = np.arange(81 * 30) // 30
    said = np.where(np.random.default_rng(0).random(len(y)) < 0.2, (y + 1) % 81, y)
    result = sorespot.evaluate(saying(said, 81), {"x": numbered(len(y)), "y": y, "shelf": y}, by="shelf", out="run")
    assert "Lowest recall" not in str(result) and "elow the overall" not in Path("run/report.html").read_text()
    said[:25] = 1
    assert sorespot.evaluate(saying(said, 81), (numbered(len(y)), y)).summary["weak_classes"] == ["0"]
