"""A model at chance is refused with the likely cause, and a weak one is judged."""

import numpy as np
import pytest
from scripted import giving, numbered, saying, tagging

import sorespot
from sorespot.core.chance import misfit_of
from sorespot.core.matches import Matches
from sorespot.core.stats.clusters import Clusters


def misfit(truth, answer, classes):
    matches = Matches(np.arange(len(truth)), truth, answer, np.ones(len(truth)), Clusters.independent(len(truth)))
    return misfit_of(matches, [f"c{number}" for number in range(classes)])


@pytest.mark.parametrize(("classes", "rows"), [(2, 400), (3, 300), (10, 200), (1000, 800)])
def test_unrelated_answers_are_nearly_always_found_and_a_weak_model_never_is(classes, rows):
    found = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        truth, guesses = rng.integers(classes, size=(2, rows))
        found += misfit(truth, guesses, classes) is not None
        assert misfit(truth, np.where(rng.random(rows) < 0.45, truth, guesses), classes) is None
    assert found >= 19


def test_each_cause_is_named():
    truth = np.random.default_rng(0).integers(10, size=500)
    assert "row before it" in misfit(truth, np.roll(truth, 1), 10).cause
    assert "another order" in misfit(truth, np.array([0, 1, 9, 2, 3, 4, 5, 6, 7, 8])[truth], 10).cause
    assert "one answer" in misfit(truth, 0 * truth, 10).cause


def test_data_that_cannot_tell_accuses_no_model():
    assert misfit(np.arange(12) % 3, np.zeros(12, int), 3) is None
    assert misfit(np.zeros(500, int), np.random.default_rng(0).integers(10, size=500), 10) is None
    one_rare_defect = (np.arange(500) == 0).astype(int)
    assert misfit(one_rare_defect, np.zeros(500, int), 2) is None


def test_a_model_whose_scores_rank_well_is_judged_though_it_never_reaches_its_threshold():
    y = (np.arange(400) % 5 == 0).astype(int)
    model = giving((2 * y - 5 + np.random.default_rng(0).normal(size=400) / 2)[:, None])
    assert sorespot.evaluate(model, (numbered(400), y)).recall["1"] == 0
    assert sorespot.diff(model, model, (numbered(400), y)).verdict == "equivalent"
    assert len(sorespot.replay(model, (numbered(400), y)).failed) == 80


def test_a_new_model_at_chance_does_not_pass_by_beating_a_worse_one():
    tags = np.random.default_rng(0).integers(2, size=(400, 4))
    with pytest.raises(sorespot.InputError, match="NEW"):
        sorespot.diff(tagging(1 - tags), tagging(tags[::-1]), (numbered(400), tags))


def test_precision_is_untested_where_nothing_is_known_to_lack_a_label():
    known = np.where(np.eye(3)[np.arange(300) % 3], 1, np.nan)
    rules = ("precision[*]>=0.9", "f1>=0.9", "recall[*]>=0.9")
    assert sorespot.evaluate(tagging(np.ones((300, 3))), (numbered(300), known), require=rules).broken == rules[:2]


def test_a_gate_that_fails_says_why_and_one_that_would_hold_is_refused():
    y = (np.arange(1000) % 20 == 0).astype(int)
    model, data = saying(0 * y, 2), (numbered(1000), y)
    with pytest.raises(sorespot.InputError, match=r"one answer.*`allow_chance`"):
        sorespot.evaluate(model, data, require="accuracy>=0.9")
    failed = sorespot.evaluate(model, data, require="recall[1]>=0.5")
    assert not failed.passed and failed.summary["at_chance"] and "one answer" in str(failed)


def test_beating_a_model_at_chance_proves_nothing_and_a_new_one_at_chance_is_worse():
    y, guesses = np.random.default_rng(0).integers(10, size=(2, 400))
    data = numbered(400), y
    with pytest.raises(sorespot.InputError, match="OLD"):
        sorespot.diff(saying(guesses), saying(y), data)
    assert sorespot.diff(saying(guesses), saying(y), data, allow_chance=True).verdict == "better"
    worse = sorespot.diff(saying(y), saying(guesses), data)
    assert worse.verdict == "worse" and "NEW is no better than chance" in str(worse)


def test_a_suite_is_made_to_fail_and_is_judged(digits):
    tests = sorespot.generate(digits.card, digits.reference, eps=0.3, limit=40, steps=5, out="suite")
    assert len(tests.ids) > 40 and sorespot.evaluate(digits.card, "suite").accuracy == 0
