"""An input without an answer counts against the model in every measure."""

import numpy as np
import pytest
from scripted import giving, numbered
from sklearn import metrics

import sorespot

Y = np.arange(400) % 2
SCORES = np.random.default_rng(0).normal(size=400) + 2 * Y - 1
WRONG = (SCORES > 0) != Y


def test_withholding_its_errors_improves_no_measure():
    whole, shy = (
        sorespot.evaluate(giving(np.stack([0 * scores, scores], 1)), (numbered(400), Y), out=name).summary
        for name, scores in (("whole", SCORES), ("shy", np.where(WRONG, np.nan, SCORES)))
    )
    assert all(shy[name] == whole[name] for name in ("accuracy", "inputs", "errors", "recall", "precision"))
    assert shy["f1"] == pytest.approx(whole["f1"], abs=1e-3)
    worst = np.where(WRONG, 100 - 200 * Y, SCORES)
    assert shy["auroc"] == pytest.approx(metrics.roc_auc_score(Y, worst))
    assert shy["average_precision"] == pytest.approx(metrics.average_precision_score(Y, worst))
    assert shy["log_loss"] == pytest.approx(metrics.log_loss(Y, np.where(WRONG, 1 - Y, 1 / (1 + np.exp(-SCORES)))))
    assert shy["ece"] > WRONG.mean() > whole["ece"]


def test_every_label_of_an_unanswered_input_is_wrong():
    y = np.stack([Y, 1 - Y, Y], 1)
    model = giving(np.where(np.arange(400)[:, None] < 100, np.nan, 10.0 * y - 5), task="multi-label")
    summary = sorespot.evaluate(model, (numbered(400), y), out="run").summary
    assert [summary[name] for name in ("accuracy", "label_accuracy", "f1", "micro_f1")] == [0.75] * 4
    assert set(summary["precision"].values()) == {0.75} and summary["auroc"] == 0.75**2


def test_estimate_counts_them_too():
    model, x = giving(np.where(np.arange(400)[:, None] < 100, np.nan, 5 * np.eye(2)[Y])), numbered(400)
    picks = sorespot.select(model, x, budget=1, audit=100, method="margin", out="picks")
    result = sorespot.estimate(model, x, from_=picks, labels={at: str(Y[int(at)]) for at in picks.audit_ids})
    assert result.accuracy == pytest.approx(0.75, abs=0.01) and result.guess <= 0.75
