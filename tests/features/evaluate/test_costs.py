import numpy as np
import pytest
from helpers import rows_of
from scipy.special import expit
from scipy.stats import binomtest
from scripted import giving, numbered, saying, tagging
from sklearn.metrics import roc_auc_score

import sorespot
from sorespot.core.errors import UnsupportedError
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.weighted import mean_cost

CLASSES = ["good", "defect"]


def inspection(size=1500, seed=0):
    """The log odds are calibrated, so a threshold of 1/21 is cheapest where a missed defect costs 20."""
    rng = np.random.default_rng(seed)
    odds = rng.normal(-3, 2.2, size)
    y = (rng.random(size) < expit(odds)).astype(int)
    data = {"x": numbered(size), "y": y, "type": np.where(np.arange(size) % 3, "poly", "mono")}
    return np.stack([0 * odds, odds], 1), y, data


def cost_at(odds, y, threshold):
    called = expit(odds) > threshold
    return (20 * (y & ~called).sum() + (called & (y == 0)).sum()) / len(y)


def test_the_cost_and_its_cheapest_threshold_by_enumeration():
    logits, y, data = inspection()
    result = sorespot.evaluate(giving(logits, classes=CLASSES), data, cost="Defect = 20", require="cost<=0.5")
    summary, odds = result.summary, logits[:, 1]
    assert summary["cost"] == pytest.approx(cost_at(odds, y, 0.5)) and not result.passed
    least = min(cost_at(odds, y, threshold) for threshold in expit(odds))
    assert cost_at(odds, y, summary["best_threshold"]) == pytest.approx(least)
    assert least < summary["best_threshold_cost"] < summary["cost"] / 2
    again = giving(logits, classes=CLASSES, threshold=summary["best_threshold"])
    assert sorespot.evaluate(again, data, cost={"defect": 20}).summary["cost"] == pytest.approx(least)


def test_the_interval_of_a_cost_covers_where_dear_mistakes_are_rare():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        dear = rng.random(300) < 0.1
        found = mean_cost(np.where(dear, 20, 1), rng.random(300) < np.where(dear, 0.05, 0.1), Clusters.independent(300))
        covered += found.low <= 0.1 * 0.05 * 20 + 0.9 * 0.1 <= found.high
    assert covered >= 0.93 * 400


def test_diff_passes_the_threshold_that_cuts_the_cost_and_fails_the_way_back():
    logits, y, data = inspection()
    old, new = (giving(logits, classes=CLASSES, threshold=threshold) for threshold in (0.5, 0.08))
    assert sorespot.diff(old, new, data).verdict == "worse"
    result = sorespot.diff(old, new, data, cost="defect=20")
    costs = [cost_at(logits[:, 1], y, threshold) for threshold in (0.5, 0.08)]
    assert result.verdict == "better" and result.summary["cost_change"] == pytest.approx(costs[1] - costs[0])
    assert [result.summary[side]["cost"] for side in ("old", "new")] == pytest.approx(costs)
    assert sorespot.diff(new, old, data, cost="defect=20").verdict == "worse"
    unlabelled = sorespot.diff(old, new, data["x"], cost="defect=20")
    changed = len(unlabelled.to_label) / len(y)
    assert unlabelled.verdict == "undecided"
    assert unlabelled.summary["cost_low"] < -20 * changed and unlabelled.summary["cost_high"] > changed


def test_a_cheap_class_may_not_be_given_up():
    logits, _, data = inspection()
    old, new = (giving(logits, classes=CLASSES, threshold=threshold) for threshold in (0.5, 1e-6))
    assert sorespot.diff(old, new, data, cost="defect=200").summary["lost_classes"] == ["good"]


def test_rules_on_a_class_in_a_group_and_on_an_end(tmp_path):
    logits, y, data = inspection()
    hits = (logits[:, 1] > 0)[(y == 1) & (data["type"] == "mono")]
    low, high = binomtest(hits.sum(), len(hits)).proportion_ci(method="wilson")
    rules = {
        "recall[defect,type=mono]>=0.01": hits.mean(),
        "Low( recall[Defect, Type=MONO] ) >= 1%": low,
        "high(recall[defect,type=mono])>=0.01": high,
        "low(accuracy)>=0.5": binomtest(((logits[:, 1] > 0) == y).sum(), len(y)).proportion_ci(method="wilson")[0],
        "recall[*,type=*]>0": min(hits.mean(), (logits[:, 1] > 0)[(y == 1) & (data["type"] == "poly")].mean()),
    }
    result = sorespot.evaluate(
        giving(logits, classes=CLASSES), data, by="type", require=list(rules), out=tmp_path / "o"
    )
    assert [rule["value"] for rule in result.summary["rules"]] == pytest.approx(list(rules.values()))
    (row,) = (r for r in rows_of(tmp_path / "o/group-classes.csv") if (r["value"], r["class"]) == ("mono", "defect"))
    assert [float(row[key]) for key in ("size", "recall", "low", "high")] == pytest.approx(
        [len(hits), hits.mean(), low, high]
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cost": "defect"}, "give a class and what"),
        ({"cost": "defect=-1"}, "give a class and what"),
        ({"cost": "defekt=2"}, "not one of the model's classes"),
        ({"cost": ["defect=2", "Defect=3"]}, "two costs"),
        ({"require": "cost<=1"}, "say what a mistake costs"),
        ({"cost": "defect=20", "require": "cost<=20"}, "can never fail"),
        ({"require": "low(f1)>=0.5"}, "has no interval"),
        ({"require": "recall[type=mono]>=0.5"}, "name a class too"),
        ({"require": "recall[defekt,type=mono]>=0.5"}, "not one of the model's classes"),
        ({"require": "accuracy[defect,type=mono]>=0.5"}, "for one class in one group"),
    ],
)
def test_refusals(options, cause):
    logits, _, data = inspection(30)
    with pytest.raises(sorespot.InputError, match=cause):
        sorespot.evaluate(giving(logits, classes=CLASSES), data, **options)


def test_many_classes_have_a_cost_but_no_threshold():
    result = sorespot.evaluate(
        saying([0, 0, 0, -1, 1], 3), (numbered(5), ["0", "1", "2", "2", "_other"]), cost=["2=5", "_other=0"]
    )
    assert (result.summary["cost"], result.summary["best_threshold"]) == (11 / 5, None)
    with pytest.raises(UnsupportedError, match="`cost` needs one class"):
        sorespot.evaluate(tagging(np.eye(3)), (numbered(3), np.eye(3)), cost="0=2")


def test_the_rule_for_unknown_inputs_does_what_it_says():
    rng = np.random.default_rng(0)
    y, is_unknown = rng.integers(0, 4, 600), np.arange(600) % 5 == 0
    logits = rng.normal(size=(600, 4)) + 3 * np.eye(4)[y] - 2.5 * is_unknown[:, None]
    summary = sorespot.evaluate(giving(logits), (numbered(600), np.where(is_unknown, "_other", y.astype(str)))).summary
    scores = {"max_logit": logits.max(1), "energy": np.log(np.exp(logits).sum(1))}
    assert summary["unknown_auroc"] == pytest.approx(max(roc_auc_score(~is_unknown, s) for s in scores.values()))
    for rule, aim in zip(summary["rejection"], (0.99, 0.95, 0.9, 0.8), strict=True):
        kept = scores[rule["score"]] >= rule["threshold"]
        assert (rule["kept"], rule["refused"]) == pytest.approx((kept[~is_unknown].mean(), (~kept[is_unknown]).mean()))
        assert aim <= rule["kept"] < aim + 0.005
