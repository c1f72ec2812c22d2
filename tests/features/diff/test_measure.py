"""`diff --measure`, and what a gate on costs must not pass."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from scripted import giving, numbered, saying
from sklearn.metrics import f1_score, log_loss, roc_auc_score

import sorespot

RANDOM = np.random.default_rng(0)
Y = (RANDOM.random(1000) < 0.4).astype(int)
DATA = numbered(1000), Y
ODDS = 3 * Y - 1.5 + RANDOM.normal(size=1000)
NOISIER = ODDS + RANDOM.normal(size=1000)


def diff(new, **options):
    return sorespot.diff(giving(ODDS[:, None]), giving(new[:, None]), DATA, **options)


@pytest.mark.parametrize(
    ("measure", "peer"),
    [
        ("auroc", lambda odds: roc_auc_score(Y, odds)),
        ("log_loss", lambda odds: log_loss(Y, 1 / (1 + np.exp(-odds)))),
        ("f1[1]", lambda odds: f1_score(Y, odds > 0)),
    ],
)
def test_the_change_is_scikit_learns(measure, peer):
    result = diff(NOISIER, measure=measure)
    assert result.change == pytest.approx(peer(NOISIER) - peer(ODDS), abs=1e-5)
    assert (result.verdict, result.measure) == ("worse", measure) and result.low < result.change < result.high


def test_an_area_does_not_see_the_threshold_and_says_so():
    assert diff(ODDS + 2).verdict == "worse"
    result = diff(ODDS + 2, measure="auroc")
    assert result.verdict == "equivalent" and "lost classes" in " ".join(result.summary["not_checked"])


def test_a_lower_loss_is_better():
    assert diff(2 * ODDS, measure="log_loss").verdict == "better"


def test_a_model_in_another_class_order_is_measured_on_the_same_class():
    logits = np.column_stack([0 * ODDS, ODDS])
    old, new = giving(logits, classes=["ok", "dent"]), giving(logits[:, ::-1].copy(), classes=["dent", "ok"])
    assert sorespot.diff(old, new, DATA, measure="precision[dent]").change == 0


def test_labels_of_the_disagreements_alone_are_refused():
    answers = {str(row): str(Y[row]) for row in np.flatnonzero((ODDS > 0) != (NOISIER > 0))}
    with pytest.raises(sorespot.InputError, match="Label all"):
        sorespot.diff(giving(ODDS[:, None]), giving(NOISIER[:, None]), DATA[0], labels=answers, measure="auroc")


def test_a_cost_is_untested_without_its_dear_class_and_on_too_few_rows():
    y = np.arange(600) % 2
    old, new, data = saying(np.where(np.arange(600) % 9, y, 2), 3), saying(y, 3), (numbered(600), y)
    assert sorespot.diff(old, new, data, cost="1=20").verdict == "better"
    compared = sorespot.diff(old, new, data, cost="2=20")
    assert compared.verdict == "undecided" and "the cost is untested" in str(compared)
    assert "it has no 2" in str(sorespot.evaluate(new, data, cost="2=20", require="cost<=0.3"))
    assert not sorespot.evaluate(new, (data[0][:12], y[:12]), cost="1=20", require="cost<=0.01").passed
    assert sorespot.evaluate(new, data, cost="1=20", require="cost<=0.01").passed


def test_the_cheapest_threshold_is_on_the_column_that_is_given(tmp_path):
    np.savez("parts.npz", x=DATA[0], y=np.array(["ok", "defect"])[Y])
    chance = 1 / (1 + np.exp(-ODDS))
    (tmp_path / "scores.csv").write_text("id,defect\n" + "".join(f"{at},{p}\n" for at, p in enumerate(chance)))
    result = sorespot.evaluate("predictions:scores.csv", "parts.npz", cost="defect=10")
    threshold = result.summary["best_threshold"]
    least = min(np.where(Y, 10 * (chance <= cut), chance > cut).mean() for cut in chance)
    assert np.where(Y, 10 * (chance <= threshold), chance > threshold).mean() == pytest.approx(least)
    assert "on the probability of defect" in str(result)
    assert (result.summary["best_constant"], result.summary["best_constant_cost"]) == ("defect", 1 - Y.mean())
    again = sorespot.evaluate("predictions:scores.csv", "parts.npz", cost="defect=10", card={"threshold": threshold})
    assert again.summary["cost"] == pytest.approx(least)
    # Stored audits number the classes in the alphabet's order, whichever the column is.
    sorespot.select("predictions:scores.csv", "parts.npz", audit=20, out="round")
    drawn = json.loads((tmp_path / "round/audit-design.json").read_text())["drawn"]
    assert drawn["predicted"] == (chance[drawn["row"]] < 0.5).tolist()


def test_a_passing_gate_has_its_notes_in_junit():
    y = np.arange(600) % 2
    assert sorespot.diff(saying(y, 3), saying(y, 3), (numbered(600), y), junit="diff.xml").passed
    (case,) = ElementTree.parse("diff.xml").getroot()
    assert "a loss would not show (2)" in case.find("system-out").text and case.find("failure") is None
