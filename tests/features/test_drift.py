from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from helpers import rows_of, tensor
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score

import sorespot
from sorespot.core.neural.novelty import Novelty, Seen
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.mixtures import shuffled_p_values, strange_share
from sorespot.features.drift import passes


@pytest.fixture(scope="module")
def field(digits):
    """The first 60 of 400 are of no class: two digits on top of each other, upside down."""
    x = digits.fresh[0][400:].copy()
    x[:60] = np.maximum(digits.train[0][:60], digits.train[0][60:120].transpose(0, 2, 1))[:, ::-1]
    return x


def test_a_strange_part_is_found_counted_and_shown(digits, field, cli):
    np.savez("field.npz", x=field)
    reference = digits.folder / "reference.npz"
    said = cli(
        "drift", digits.card, "field.npz", "--reference", reference, "--out", "run", "--junit", "j.xml", status=1
    )
    rows = rows_of("run/novelty.csv")
    assert list(rows[0]) == ["id", "score", "group"] and sorted(int(row["id"]) for row in rows) == list(range(400))
    assert roc_auc_score([int(row["id"]) < 60 for row in rows], -np.arange(400)) > 0.95
    grouped = [int(row["id"]) < 60 for row in rows if row["group"]]
    assert len(grouped) > 40 and np.mean(grouped) > 0.75
    assert "Drift is not harm" in said.output and "Group 1" in Path("run/report.html").read_text("utf-8")
    assert ElementTree.parse("j.xml").find(".//failure") is not None


def test_the_same_kind_of_data_passes_also_in_bursts(digits):
    assert sorespot.drift(digits.subject, digits.fresh[0], reference=digits.reference).passed
    rng = np.random.default_rng(0)
    pool, reference = (
        (x[:80].repeat(5, 0) * rng.uniform(0.85, 1, (400, 1, 1))).astype(np.uint8)
        for x, _ in (digits.fresh, digits.reference)
    )
    found = sorespot.drift(digits.subject, pool, reference=reference)
    assert found.passed and found.low == 0 and 130 < found.summary["clusters"] <= 170
    scenes = [{"x": x, "scene": np.arange(400) // 5} for x in (pool, reference)]
    named = sorespot.drift(digits.subject, scenes[0], reference=scenes[1], cluster="Scene")
    assert named.passed and named.summary["clusters"] == 160


@pytest.mark.slow
def test_another_mix_of_classes(digits):
    x, y = digits.fresh
    result = sorespot.drift(digits.subject, x[y < 5], reference=digits.reference)
    assert result.drifted and result.summary["p_values"]["class mix"] == 0.001
    assert result.summary["class_mix"]["1"]["pool"] == pytest.approx((y[y < 5] == 1).mean(), abs=0.03)


@pytest.mark.slow
def test_rows_beyond_the_sample_are_scored_alike(digits, field, monkeypatch):
    monkeypatch.setattr(passes, "_MOST_COMPARED", 250)
    result = sorespot.drift(digits.subject, field, reference=digits.reference)
    assert result.drifted and result.low <= 0.15 <= result.high and "the whole pool" in result.summary["not_checked"]
    assert roc_auc_score([int(sample) < 60 for sample in result.ids], result.scores) > 0.95


def test_predictions_with_an_encoder_and_too_little_data(digits, field):
    np.savez("s.npz", id=np.arange(400), scores=digits.net(tensor(field)).detach().numpy())
    for encoder in (digits.card, None):
        assert sorespot.drift("predictions:s.npz", field, reference=digits.reference, encoder=encoder).drifted
    assert sorespot.drift(digits.subject, field, reference=digits.reference, encoder=digits.card).drifted
    with pytest.raises(sorespot.InputError, match="cannot tell"):
        sorespot.drift(digits.subject, field[:5], reference=digits.reference)


def test_each_cluster_is_predicted_from_the_others_alone():
    points, in_pool, numbers = torch.randn(30, 5), np.arange(30) < 18, np.arange(30) // 3
    novelty = Novelty(Seen(points[:, :0], points, points), in_pool, Clusters(numbers), True)
    side = in_pool - in_pool.mean()
    for number in range(10):
        others = numbers != number
        fitted = KernelRidge(alpha=3, kernel="rbf", gamma=1 / 0.6).fit(novelty.points[others], side[others])
        assert novelty._signs[~others, -1].numpy() == pytest.approx(fitted.predict(novelty.points[~others]), abs=1e-5)


def test_p_values_are_uniform_and_the_share_is_covered():
    rng, alone = np.random.default_rng(0), Clusters.independent(500)
    p_values = [shuffled_p_values(dict(enumerate(rng.normal(size=(4, 200)))))[0] for _ in range(1000)]
    assert np.mean(np.array(p_values) <= 0.05) == pytest.approx(0.05, abs=0.02)
    shares = [
        strange_share(rng.normal(size=500) + 3 * (rng.random(500) < 0.2), alone, rng.normal(size=500), alone)
        for _ in range(100)
    ]
    assert np.mean([share.low <= 0.2 <= share.high for share in shares]) >= 0.95
    assert np.mean([share.value for share in shares]) == pytest.approx(0.2, abs=0.03)


def test_select_suspects_no_class_and_learns_from_such_answers(digits, field):
    first = sorespot.select(digits.subject, field, reference=digits.reference, budget=15, audit=60, out="first")
    flagged = [int(sample) < 60 for sample, name in zip(first.ids, first.suspected) if name == "_other"]
    assert len(flagged) == first.summary["suspected_unknown"] >= 2 and all(flagged)
    truth = np.where(np.arange(400) < 60, "_other", digits.fresh[1][400:].astype(str))
    answers = {sample: truth[int(sample)] for sample in (*first.ids, *first.audit_ids)}
    second = sorespot.select(digits.subject, field, reference=digits.reference, budget=25, labels=answers)
    assert second.summary["suspected_unknown"] > len(flagged)
    assert np.mean([int(sample) < 60 for sample in second.ids]) > 0.7
    found = sorespot.estimate(digits.subject, field, labels=answers, from_="first").summary
    assert found["other_share_low"] < 0.15 < found["other_share_high"] < 0.35
