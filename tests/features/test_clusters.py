"""Repeated shots of a scene count as one draw, in every command."""

from pathlib import Path

import numpy as np
import pytest
from helpers import predictions, rows_of
from scipy.stats import binomtest

import sorespot
from sorespot.core import matching


def bursts(data, shots):
    generator, x = np.random.default_rng(0), data[0].repeat(shots, 0)
    x = x * generator.uniform(0.93, 1.07, (len(x), 1, 1)) + generator.normal(0, 5, x.shape)
    scenes = np.arange(len(x)) // shots
    return {"x": x.clip(0, 255).astype(np.uint8), "y": data[1].repeat(shots), "scene": scenes}


def width(result):
    return result.high - result.low


@pytest.fixture(scope="module")
def scenes(digits):
    return tuple(values[:80] for values in digits.pool)


@pytest.mark.parametrize(("shots", "cluster"), [(3, None), (10, "Scene"), (50, None)])
def test_bursts_are_found_and_tell_no_more_than_their_scenes(digits, scenes, shots, cluster, monkeypatch):
    monkeypatch.setattr(matching, "SMALL_SOURCE", 1000)
    result = sorespot.evaluate(digits.subject, bursts(scenes, shots), cluster=cluster)
    low, high = binomtest(round(80 * result.accuracy), 80).proportion_ci(method="wilson")
    assert result.summary["clusters"] == pytest.approx(
        80, abs=4 + 0.8 * shots
    ) and f"in {result.summary['clusters']} clusters" in str(result)
    assert (
        width(result) == pytest.approx(high - low, rel=0.12)
        and not result.slices
        and not result.summary["weak_classes"]
    )


def test_dark_digits_are_not_taken_for_one_scene(digits):
    x = digits.fresh[0].copy()
    x[:100] //= 30
    assert sorespot.evaluate(digits.subject, (x, digits.fresh[1])).summary["clusters"] > 760


def test_rows_without_a_value_count_on_their_own_and_a_wrong_column_is_named(digits, scenes):
    data = {"x": scenes[0], "y": scenes[1], "patient": ["Ann", "ann "] * 20 + [""] * 40}
    result = sorespot.evaluate(digits.subject, data, cluster="patient")
    assert result.summary["clusters"] == 41 and "40 of 80" in result.summary["not_checked"]["--cluster"]
    with pytest.raises(sorespot.InputError, match='Did you mean "patient"'):
        sorespot.evaluate(digits.subject, data, cluster="patients")


def test_select_takes_one_of_each_cluster_first_and_estimate_allows_for_them(digits, scenes):
    data = bursts(scenes, 8)
    picks = sorespot.select(digits.subject, data, budget=30, audit=300, method="margin", cluster="scene", out="picks")
    assert len({int(sample) // 8 for sample in picks.ids}) == 30 and picks.summary["clusters"] == 80
    answers = {sample: str(data["y"][int(sample)]) for sample in picks.audit_ids}
    data["shot"] = np.arange(640)
    found, apart = (
        sorespot.estimate(digits.subject, data, from_=picks, labels=answers, cluster=c) for c in (None, "shot")
    )
    assert found.summary["clusters"] == pytest.approx(80, abs=4) and width(found) > 2 * width(apart)


def test_a_repair_holds_out_whole_scenes(digits):
    data = bursts(tuple(values[:150] for values in digits.reference), 4)
    sorespot.generate(digits.card, data, limit=1, out="suite")
    result = sorespot.repair(digits.card, data, from_="suite", effort=0.01, max_drop=100)
    assert result.summary["clusters"] == pytest.approx(150, abs=6)
    assert result.summary["held_out"] % 4 == result.summary["trained_on"]["data"] % 4 == 0
    assert result.summary["drop_high"] > 0.06


def test_wrong_labels_are_listed_and_make_no_slice(digits):
    x, generator = digits.train[0][:2500], np.random.default_rng(0)
    changed = generator.random(len(x)) < 0.05
    y = (predictions(digits.net, x) + changed * generator.integers(1, 10, len(x))) % 10
    result = sorespot.evaluate(digits.subject, (x, y), out="run")
    listed = changed[[int(row["id"]) for row in rows_of("run/suspects.csv")]]
    assert not result.slices and listed.all() and len(listed) > 0.7 * changed.sum()


def test_one_cause_is_one_slice_though_it_changes_each_class_in_its_own_way(digits):
    x, y = (np.concatenate(parts) for parts in zip(digits.train, digits.fresh))
    planted = np.arange(len(y)) % 20 == 0
    x[planted] = np.rot90(x[planted], axes=(1, 2))
    first, *_ = (list(map(int, ids)) for ids in sorespot.evaluate(digits.subject, (x, y)).slices.values())
    assert planted[first].mean() > 0.7 and planted[first].sum() > 0.5 * planted.sum()


def test_a_table_of_labels_names_the_clusters_of_its_unlabelled_rows_too(digits, scenes):
    Path("scenes.csv").write_text("id,label,scene\n0,1,0\n" + "".join(f"{row},,{row // 4}\n" for row in range(1, 90)))
    picks = sorespot.select(
        digits.subject, scenes[0], labels="scenes.csv", cluster="scene", method="margin", out="picks"
    )
    assert picks.summary["clusters"] == 20 and "--labels scenes.csv" in str(picks)
