"""Repeated shots of a scene count as one draw, in every command."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import predictions, rows_of
from scipy.ndimage import gaussian_filter
from scipy.stats import binomtest

import sorespot
from benchmarks.support.look_alikes import frames, parts
from sorespot.core import matching
from sorespot.core.neural.repeats import Looks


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


def textures(count, seed):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(count, 28, 28)), (0, 3, 3))
    return (128 + 400 * noise).clip(0, 255).astype(np.uint8)


def wilson_width(result, size):
    low, high = binomtest(round(size * result.accuracy), size).proportion_ci(method="wilson")
    return high - low


def answered(y, wrong_share):
    """A file of predictions for two classes, which errs at random."""
    is_wrong = np.random.default_rng(1).random(len(y)) < wrong_share
    np.savez("said.npz", id=np.arange(len(y)), scores=0.1 + 0.8 * np.eye(2)[y ^ is_wrong])
    return "predictions:said.npz"


@pytest.mark.parametrize("depth", [100, 0])
def test_separate_parts_in_a_fixture_are_no_repeats(depth):
    """A scratch without depth does not show, and only the labels tell that the parts differ."""
    x, y, _ = parts(textures(5, 0), 1000, np.random.default_rng(0), depth)
    model = answered(y, 0.1)
    result = sorespot.evaluate(model, (x, y))
    assert result.summary["clusters"] > 950 and width(result) < 1.1 * wilson_width(result, 1000)
    assert "--cluster" in result.summary["not_checked"]["shared backdrops"]
    assert sorespot.diff(model, model, (x, y)).verdict == "equivalent"


def test_parts_are_told_apart_by_their_marks_and_their_own_repeats_are_still_found(digits):
    x, _, kinds = parts(textures(5, 0), 400, np.random.default_rng(0))
    assert sorespot.evaluate(digits.subject, (x, kinds), allow_chance=True).summary["clusters"] > 360
    thrice = sorespot.evaluate(digits.subject, (x.repeat(3, 0), kinds.repeat(3)), allow_chance=True)
    assert 350 < thrice.summary["clusters"] <= 400


def test_frames_of_fixed_cameras_are_no_repeats_without_labels_or_a_model(digits):
    x = frames(textures(4, 0), digits.fresh[0][:3], 400, np.random.default_rng(0))[0]
    sketches = digits.subject.medium.sketch(torch.from_numpy(x)[:, None] / 255)
    looks = Looks(sketches, 0)
    assert len(set(looks.repeats(looks(sketches)))) > 320


def test_no_cluster_holds_two_labels_and_an_unlabelled_shot_goes_with_most():
    profiles = torch.randn(40, 60).repeat_interleave(4, 0)
    labels = np.arange(160) // 4
    labels[:4] = 0, 0, 1, -1
    looks = Looks(profiles, 0)
    numbers = looks.repeats(looks(profiles), labels)
    assert numbers[0] == numbers[1] == numbers[3] != numbers[2] and len(set(numbers)) == 41


def test_a_few_scenes_shot_often_stay_few_unless_the_user_says_otherwise(digits, scenes):
    data = bursts(tuple(values[:5] for values in scenes), 80)
    found = sorespot.diff(digits.subject, digits.subject, data)
    assert (found.verdict, found.summary["clusters"]) == ("undecided", 5)
    assert "--cluster none" in found.summary["not_checked"]["other data"]
    for word in ("none", "id", "None"):
        apart = sorespot.diff(digits.subject, digits.subject, data, cluster=word)
        assert (apart.verdict, apart.summary["clusters"]) == ("equivalent", 400) and "independent" in str(apart)
    assert sorespot.select(digits.subject, data, budget=9, method="margin", cluster="none").summary["clusters"] == 400


def test_a_column_called_none_is_not_misread(digits, scenes):
    data = {"x": scenes[0], "y": scenes[1], "None": np.arange(80) // 4}
    with pytest.raises(sorespot.InputError, match="also has a column"):
        sorespot.evaluate(digits.subject, data, cluster="none")
    assert sorespot.evaluate(digits.subject, data, cluster="id").summary["clusters"] == 80


def test_rows_without_a_value_count_on_their_own_and_a_wrong_column_is_named(digits, scenes):
    data = {"x": scenes[0], "y": scenes[1], "patient": ["Ann", "ann "] * 20 + [""] * 40}
    result = sorespot.evaluate(digits.subject, data, cluster="patient")
    assert result.summary["clusters"] == 41 and "40 of 80" in result.summary["not_checked"]["--cluster"]
    with pytest.raises(sorespot.InputError, match='Did you mean "patient"'):
        sorespot.evaluate(digits.subject, data, cluster="patients")


@pytest.mark.slow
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
    apart = sorespot.repair(digits.card, data, from_="suite", effort=0.01, max_drop=100, cluster="none")
    assert apart.summary["clusters"] == 600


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
