"""What passes the gate, on models whose answers are written down."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scripted import giving, numbered, saying, tagging

import sorespot
from sorespot.core.data.classes import Classes
from sorespot.core.gate import Gate, Versions
from sorespot.core.matches import Matches
from sorespot.core.stats.clusters import Clusters


@pytest.fixture(autouse=True)
def without_extras(monkeypatch):
    monkeypatch.setattr("sorespot.features.diff.row_comparison.blame_layers", lambda *_: None)
    monkeypatch.setattr("sorespot.features.diff.row_comparison.by_slice", lambda *_: {})


def wrong_on(y, rows):
    said = y.copy()
    said[rows] = (y[rows] + 1) % 6
    return said


def test_a_model_that_is_surely_within_the_tolerance_passes_however_good_it_may_be():
    y = np.arange(1000) % 10
    result = sorespot.diff(
        saying(wrong_on(y, slice(25))), saying(wrong_on(y, slice(25, 40))), (numbered(1000), y), tolerance=1
    )
    assert (result.verdict, result.passed) == ("no_worse", True) and -0.01 < result.low < 0 < 0.02 < result.high


def test_four_regressions_are_not_called_worse():
    y = np.arange(100) % 10
    result = sorespot.diff(saying(y), saying(wrong_on(y, slice(4))), (numbered(100), y))
    assert (result.verdict, result.passed, result.summary["p_value"]) == ("undecided", False, pytest.approx(0.125))
    assert result.summary["labels_needed"] > 0 and "more labelled inputs" in str(result)


@pytest.mark.parametrize("sevens", [15, 5])
def test_a_lost_class_fails_whatever_the_tolerance(sevens):
    y = np.append(np.arange(3000) % 7, [7] * sevens)
    old, new, x = saying(y), saying(np.where(y == 7, 1, y)), numbered(len(y))
    result = sorespot.diff(old, new, (x, y), tolerance=50, junit="j.xml")
    assert (result.verdict, result.summary["lost_classes"]) == ("worse", ["7"]) and "lost 1 class (7)" in str(result)
    assert ElementTree.parse("j.xml").getroot().get("failures") == "1"
    unlabelled = sorespot.diff(old, new, x)
    assert (unlabelled.verdict, unlabelled.summary["labels_needed"]) == ("undecided", sevens)
    assert sorespot.diff(old, new, x, labels=dict.fromkeys(unlabelled.to_label, "1")).passed


def test_a_model_that_gives_no_label_is_worse_label_by_label():
    generator = np.random.default_rng(0)
    y = 1 * (generator.random((400, 80)) < 0.15)
    said = y ^ (generator.random(y.shape) < 0.07)
    result = sorespot.diff(tagging(said), tagging(0 * y), (numbered(400), y))
    assert abs(result.change) < 0.01 and result.verdict == "worse" and len(result.summary["lost_classes"]) == 80


def test_a_label_that_is_always_given_is_lost_and_an_unchanged_model_passes():
    y = 1 * (np.random.default_rng(0).random((1500, 4)) < 0.3)
    data = numbered(1500), y
    assert sorespot.diff(tagging(y), tagging(y | [0, 0, 1, 0]), data, tolerance=90).summary["lost_classes"] == ["2"]
    assert sorespot.diff(tagging(y), tagging(y), data).verdict == "equivalent"


@pytest.fixture(scope="module")
def trials():
    """Each is of two inputs of its own, whose embeddings are a known angle apart."""
    same = np.arange(6100) < 100
    cosines = np.where(same, 0.9, np.random.default_rng(0).uniform(-0.5, 0.5, 6100))
    embeddings = np.stack([np.tile([1.0, 0], (6100, 1)), np.stack([cosines, np.sqrt(1 - cosines**2)], 1)], 1)
    return embeddings.reshape(-1, 2), [(int(one), 2 * at, 2 * at + 1) for at, one in enumerate(same)]


@pytest.mark.parametrize(("threshold", "cause"), [(0.99999, "false rejects"), (0.49, "false accepts")])
def test_each_error_rate_of_a_verifier_is_judged(trials, threshold, cause):
    """The old threshold lets in 0.1% of the impostors, and the second new one 1%."""
    old, new = (giving(trials[0], task="verification", threshold=at) for at in (0.499, threshold))
    result = sorespot.diff(old, new, numbered(12200), trials=trials[1], tolerance=2)
    assert result.verdict == "worse" and f"far more {cause}" in str(result)


@pytest.mark.parametrize("new", [np.random.default_rng(0).integers(10, size=300), np.arange(300) % 2 - 1])
def test_a_gate_that_cannot_tell_does_not_pass(new):
    result = sorespot.diff(saying(np.zeros(300, int)), saying(new), numbered(300), junit="j.xml")
    assert (result.verdict, result.passed) == ("undecided", False) and result.summary["labels_needed"] > 0
    assert ElementTree.parse("j.xml").getroot().get("failures") == "1"


def test_missing_files_and_rows_of_no_class_are_no_evidence():
    y, x = np.arange(500) % 10, numbered(500)
    for row, picture in enumerate(x):
        Image.fromarray(picture).save(f"{row}.png")
    Path("all.csv").write_text("path,label\n" + "".join(f"{row}.png,{row % 10}\n" for row in range(500)))
    Path("gaps.csv").write_text("path,label\n" + "".join(f"{row}.png,{row % 10}\n" for row in range(510)))
    Path("other.csv").write_text("path,label\n" + "".join(f"{row}.png,_other\n" for row in range(500)))
    whole, gaps, other = (sorespot.diff(saying(y), saying(y), f"{name}.csv") for name in ("all", "gaps", "other"))
    assert [whole.verdict, gaps.verdict, other.verdict] == ["equivalent", "undecided", "undecided"]
    assert gaps.low == pytest.approx((500 * whole.low - 10) / 510) and "Neither model answered 10" in str(gaps)


def test_five_digits_shot_a_hundred_times_cannot_tell(digits):
    result = sorespot.diff(digits.subject, digits.subject, tuple(values[:5].repeat(100, 0) for values in digits.fresh))
    assert (result.verdict, result.summary["clusters"]) == ("undecided", 5) and result.high > 0.4
    assert "cannot tell" in result.summary["not_checked"]["other data"]


@pytest.mark.parametrize(("harm", "most"), [(0.01, 0.05), (0, 1)])
def test_the_gates_errors_with_many_small_classes(harm, most):
    generator, passed, y = np.random.default_rng(0), [], np.arange(4000) % 40
    for _ in range(80):
        kinds = generator.choice(3, len(y), p=[0.005, 0.005 + harm, 0.99 - harm])
        sides = (
            Matches(np.arange(len(y)), y, np.where(kinds == k, (y + 1) % 40, y), y, Clusters.independent(len(y)))
            for k in (0, 1)
        )
        passed.append(
            Gate(Versions(*sides, generator.random(len(y)), y >= 0), Classes(map(str, range(40))), 0.01).passed
        )
    assert most - 0.05 <= np.mean(passed) <= most


def test_a_class_that_is_wiped_out_among_many_regressions_or_never_read_does_not_pass():
    y = np.append(np.arange(3000) % 6, [7] * 5)
    old, new = wrong_on(y, slice(600)), np.where(y == 7, 0, wrong_on(y, slice(600, 1100)))
    for before, after in ((old, new), (np.where(y == 7, -1, y),) * 2):
        result = sorespot.diff(saying(before), saying(after), (numbered(len(y)), y))
        assert result.verdict == "undecided" and "may have lost 7" in str(result)


def test_models_that_never_answer_the_same_input_are_still_compared():
    y = np.arange(200) % 10
    result = sorespot.diff(saying(np.where(y < 2, y, -1)), saying(np.where(y < 2, -1, y)), (numbered(200), y))
    assert (result.change, result.summary["lost_classes"]) == (-0.2, ["0", "1"])  # what only NEW answers earns nothing


def test_clips_without_an_embedding_count_where_trials_are_drawn():
    embeddings = np.random.default_rng(0).normal(size=(600, 8))
    model = giving(np.where(np.arange(600)[:, None] < 500, np.nan, embeddings), task="verification", threshold=0.5)
    result = sorespot.diff(model, model, numbered(600), tolerance=20)
    assert result.verdict == "undecided" and len(result.summary["skipped"]) > 1000
