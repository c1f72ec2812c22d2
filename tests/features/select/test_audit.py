import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import fill_in, predictions, rows_of
from networks import Around

import sorespot
from sorespot.core.stats import audit


def test_rows_are_drawn_with_their_stated_probabilities():
    generator = np.random.default_rng(0)
    risk = np.concatenate([generator.random(36) ** 30, [0.5] * 4])
    inclusion = audit.probabilities(risk, 20)
    draws = [audit.draw(audit.strata(risk, inclusion), inclusion, generator) for _ in range(3000)]
    assert inclusion.max() == 1 and all(len(set(rows)) == 20 for rows in draws)
    assert np.allclose(np.bincount(np.concatenate(draws)) / 3000, inclusion, atol=0.035)


@pytest.mark.parametrize(
    "truth", [lambda r: r, lambda r: 0.1 + 0 * r, lambda r: 1 - r, lambda r: r / 20, lambda r: r + 0.02]
)
def test_the_interval_holds_however_wrong_the_risks_are(truth):
    generator = np.random.default_rng(1)
    risk = generator.beta(0.1, 1.2, 3000)
    wrong, inclusion = (generator.random(3000) < truth(risk)).astype(float), audit.probabilities(risk, 200)
    strata, surprise = audit.strata(risk, inclusion), audit.surprise_weights(risk, inclusion)
    draws = (audit.draw(strata, inclusion, generator) for _ in range(600))
    centre, low, high = np.array(
        [
            audit.error_interval([audit.Sample(risk.sum(), 0, risk[s], inclusion[s], wrong[s], surprise)], 3000)
            for s in draws
        ]
    ).T
    assert ((low <= wrong.mean()) & (wrong.mean() <= high)).mean() >= 0.94
    assert centre.mean() == pytest.approx(wrong.mean(), abs=0.005)


def test_from_a_selection_to_an_interval(digits, tmp_path):
    (x, y), shared = digits.pool, {"reference": digits.reference}
    truth = (predictions(digits.net, x) == y).mean()
    picks = sorespot.select(digits.card, x, budget=20, audit=120, out="run", **shared)
    assert list(rows_of(tmp_path / "run/audit.csv")[0]) == ["id", "digest", "label"]
    assert len(set(picks.ids + picks.audit_ids)) == 140
    guess = sorespot.estimate(digits.card, x, from_="run", **shared)
    assert guess.accuracy is guess.low is guess.high is None and "only a guess" in str(guess)

    def estimate(label_of, *tables):
        labels = [fill_in(tmp_path / "run" / table, label_of, tmp_path / table) for table in tables]
        return sorespot.estimate(digits.card, x, from_=picks, labels=labels, **shared)

    full = estimate(lambda sample: y[int(sample)], "audit.csv")
    with_top = estimate(lambda sample: y[int(sample)], "audit.csv", "selection.csv")
    gaps = estimate(lambda sample: y[int(sample)] if int(sample) % 5 else "_unsure", "audit.csv")
    assert gaps.low <= full.low < truth < full.high <= gaps.high and with_top.low < truth < with_top.high
    assert gaps.high - gaps.low > full.high - full.low + 0.1
    with pytest.raises(sorespot.InputError, match="other inputs"):
        sorespot.estimate(digits.card, x[::-1], from_="run")


def test_an_audit_of_everything_is_exact(digits):
    x, y = (values[:30] for values in digits.pool)
    earlier = {str(row): y[row] for row in range(10)}
    sorespot.select(digits.card, x, budget=1, audit=30, method="gini", labels=earlier, out="run")
    result = sorespot.estimate(digits.card, x, from_="run", labels={str(row): y[row] for row in range(10, 30)})
    assert [result.low, result.high] == pytest.approx([(predictions(digits.net, x) == y).mean()] * 2)


def test_the_next_command_after_an_audit_estimates_from_it(digits, cli):
    pool = digits.folder / "pool.npz"
    picks = sorespot.select(digits.card, pool, budget=2, audit=30, method="gini", out="run")
    for table in ("selection.csv", "audit.csv"):
        fill_in(Path("run", table), lambda sample: digits.pool[1][int(sample)])
    words = shlex.split(repr(picks).splitlines()[-1])
    assert words[:2] == ["sorespot", "estimate"]
    assert "Accuracy" in cli(*words[1:]).stdout


def test_the_same_audit_drawn_twice_counts_once(digits, tmp_path):
    x, y = digits.pool
    first = sorespot.select(digits.card, x, budget=1, audit=100, method="gini", out="first")
    shutil.copytree("first", "again")
    design = json.loads((tmp_path / "again/audit-design.json").read_text())
    design["drawn"]["risk"][0] += 1e-7  # as another batch size rounds it
    (tmp_path / "again/audit-design.json").write_text(json.dumps(design))
    answers = {sample: y[int(sample)] for sample in (*first.ids, *first.audit_ids)}  # the pick may be drawn too
    once, twice = (
        sorespot.estimate(digits.card, x, from_=runs, labels=answers) for runs in ("first", ["first", "again"])
    )
    assert (twice.low, twice.high) == pytest.approx((once.low, once.high))
    sampled = set(design["drawn"]["row"]) - set(design["top"]["row"])  # the ranking's head is counted exactly
    assert twice.summary["audit_answered"] == len(sampled) >= 99


def test_an_audit_is_not_taken_for_other_code_on_the_same_weights(digits):
    x, y = (values[:40] for values in digits.pool)
    picks = sorespot.select(Around(digits.net), x, budget=1, audit=20, method="gini", out="run")
    answers = {sample: y[int(sample)] for sample in picks.audit_ids}
    with pytest.raises(sorespot.InputError, match="drawn for another model"):
        sorespot.estimate(Around(digits.net, lambda z: z.flip(1)), x, from_="run", labels=answers)
