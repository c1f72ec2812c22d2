import shutil
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import rows_of, tensor
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score
from task_cases import case_of

import sorespot
from sorespot.core.neural.novelty import Novelty, Seen
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.mixtures import shuffled_p_values, strange_share
from sorespot.features.drift import passes
from sorespot.features.drift.comparison import Comparison, _within_sizes
from sorespot.features.select.unknowns import _are_far


@pytest.fixture(autouse=True)
def without_a_guess(monkeypatch, request):
    """`estimate` takes most of the time of a run that finds drift. The one test that runs the command keeps it."""
    if "cli" not in request.fixturenames:
        monkeypatch.setattr(import_module("sorespot.features.drift"), "_guess", lambda *arguments: None)


def recorded(digits, pool):
    np.savez("s.npz", id=np.arange(len(pool)), scores=digits.net(tensor(pool)).detach().numpy())
    return "predictions:s.npz"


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


@pytest.mark.parametrize("is_run", [True, False])
def test_a_pool_of_one_known_class_is_a_new_mix_and_nothing_in_it_is_strange(digits, is_run):
    x, y = digits.train

    def result_for(label):
        pool = x[:1500][y[:1500] == label]
        return sorespot.drift(digits.subject if is_run else recorded(digits, pool), pool, reference=x[1500:1900])

    results = [result_for(label) for label in range(4)]
    innocent = [result for result in results if result.low == 0]
    assert all(result.drifted for result in results) and len(innocent) >= 3
    for result in innocent:
        assert result.novel_share < 0.25 and not any(result.groups) and "reference lacks" not in str(result)
        assert ("mix of classes has changed" if is_run else "no part of it is shown to be strange") in str(result)
    if is_run:
        assert results[1].summary["class_mix"]["1"]["pool"] > 0.9


def test_a_strange_part_shows_beside_a_new_mix(digits, field):
    x, y = digits.fresh
    pool = np.concatenate([field[:60], x[y < 2]])
    result = sorespot.drift(digits.subject, pool, reference=digits.reference)
    assert 0 < result.low <= 60 / len(pool) <= result.high and result.novel_share < 0.5


@pytest.mark.parametrize("cluster", [None, "scene"])
def test_copies_in_one_side_raise_no_alarm(digits, cluster):
    def alarm(start):
        pool = {"x": digits.train[0][start : start + 20].repeat(5, 0), "scene": np.arange(100) // 5}
        reference = {"x": digits.train[0][start + 20 : start + 120], "scene": np.arange(100)}
        return not sorespot.drift(digits.subject, pool, reference=reference, cluster=cluster).passed

    assert sum(map(alarm, range(0, 1200, 120))) <= 2


def test_a_shot_that_was_missed_among_bursts_counts_only_as_a_shot():
    """Each scene has five shots, and for one scene in five, one of those is not known to belong to it.

    If each of those counted as a scene, nine of these ten runs would raise an alarm.
    """
    rows = np.arange(500)
    found = np.where(rows % 25 == 0, 100 + rows, rows // 5)

    def alarm(seed):
        generator = torch.Generator().manual_seed(seed)
        points = torch.randn(100, 30, generator=generator).repeat_interleave(5, 0)
        points += 0.3 * torch.randn(points.shape, generator=generator)
        seen = Seen(points[:, :0], points, points)
        return Comparison(seen, points[:, :0], points[:, :3], rows < 250, Clusters(found), True, seed, found).drifted

    assert sum(map(alarm, range(10))) <= 4


def test_named_clusters_are_cut_to_the_sizes_of_the_other_side():
    clusters = Clusters(np.array([7, 7, 7, 7, 3, 3, 3, 5]))
    assert _within_sizes(clusters, Clusters(np.array([0, 1, 1, 2, 2]))).tolist() == [1, 1, 0, 0, 1, 1, 0, 1]
    assert _within_sizes(clusters, clusters).all()


@pytest.mark.parametrize(
    ("stuck", "others", "is_black"), [(540, 60, True), (540, 60, False), (40, 0, True), (40, 260, False)]
)
def test_a_dead_or_frozen_camera_is_drift(digits, stuck, others, is_black, monkeypatch):
    monkeypatch.setattr(passes, "_MOST_COMPARED", 300)
    frame = digits.fresh[0][-1:] * (0 if is_black else 1)
    pool = np.concatenate([frame.repeat(stuck, 0), digits.fresh[0][:others]])
    for model in (digits.subject, recorded(digits, pool)):
        result = sorespot.drift(model, pool, reference=digits.reference[0][:200])
        assert result.drifted and not result.passed and "1 input, over and over" in str(result)
        assert result.low <= stuck / len(pool) <= result.high and result.low > 0.6 * stuck / len(pool)
        assert sorted(map(int, result.ids[:stuck])) == list(range(stuck)) and set(result.groups[:stuck]) == {1}


def test_an_idle_scene_that_the_reference_has_as_often_is_no_outage(digits):
    pool, reference = (np.concatenate([0 * x[:100], x[:100]]) for x, _ in (digits.fresh, digits.reference))
    assert sorespot.drift(digits.subject, pool, reference=reference).summary["stuck_share"] == 0


@pytest.mark.parametrize(("empty", "is_outage"), [(2, False), (300, True)])
def test_empty_files_are_drift_unless_they_are_few(digits, empty, is_outage):
    shutil.copytree(digits.folder / "images", "pool")
    for number in range(empty):
        Path(f"pool/0/empty-{number}.png").touch()
    result = sorespot.drift(digits.subject, "pool", reference=digits.fresh[0][:200], out="run", junit="j.xml")
    assert ("cannot be used" in str(result).splitlines()[0]) == is_outage and result.high > empty / (120 + empty)
    if is_outage:
        assert result.drifted and result.low > 0.6 and ElementTree.parse("j.xml").find(".//failure") is not None


@pytest.mark.parametrize("heard", [0, 30])
def test_a_dead_microphone_is_drift(voices, heard):
    pool = np.concatenate([np.zeros_like(voices.x[:90]), voices.x[:heard]])
    result = sorespot.drift(voices.card, pool, reference=voices.x[100:200], out="run")
    assert result.drifted and result.low > 0.6 and len(rows_of("run/novelty.csv")) == len(pool)


def test_the_same_holds_for_a_model_with_several_labels(tmp_path):
    case = case_of("multi-label", tmp_path)
    x, tags = case.data
    assert sorespot.drift(case.card, np.concatenate([0 * x[:200], x[:30]]), reference=x[30:]).low > 0.8
    one_tag = sorespot.drift(case.card, x[::2][tags[::2, 0] == 1], reference=x[1::2])
    assert one_tag.drifted and one_tag.low == 0 and "mix of classes" in str(one_tag)


def test_a_dozen_references_cannot_tell_and_do_not_pass(digits):
    pool = digits.fresh[0][:200]
    results = [
        sorespot.drift(digits.subject, pool, reference=x) for x in digits.reference[0][:36].reshape(3, 12, 28, 28)
    ]
    assert not any(result.passed for result in results)
    assert any("cannot tell" in str(result) and not result.drifted for result in results)


@pytest.mark.slow
def test_rows_beyond_the_sample_are_scored_alike(digits, field, monkeypatch):
    monkeypatch.setattr(passes, "_MOST_COMPARED", 250)
    result = sorespot.drift(digits.subject, field, reference=digits.reference)
    assert result.drifted and result.low <= 0.15 <= result.high and "the whole pool" in result.summary["not_checked"]
    assert roc_auc_score([int(sample) < 60 for sample in result.ids], result.scores) > 0.95


def test_predictions_with_an_encoder_and_too_little_data(digits, field):
    for encoder in (digits.card, None):
        assert sorespot.drift(recorded(digits, field), field, reference=digits.reference, encoder=encoder).drifted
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


@pytest.mark.slow
def test_select_suspects_no_class_and_learns_from_such_answers(digits, field):
    noise = np.random.default_rng(0).integers(0, 256, field[:20].shape, dtype=field.dtype)
    field = np.concatenate([noise, field[20:]])  # by distance alone, the overlays only just stand out
    first = sorespot.select(digits.subject, field, reference=digits.reference, budget=15, audit=60, out="first")
    flagged = [int(sample) < 60 for sample, name in zip(first.ids, first.suspected) if name == "_other"]
    assert len(flagged) == first.summary["suspected_unknown"] >= 2 and all(flagged)
    truth = np.where(np.arange(400) < 60, "_other", digits.fresh[1][400:].astype(str))
    answers = {sample: truth[int(sample)] for sample in (*first.ids, *first.audit_ids)}
    second = sorespot.select(digits.subject, field, reference=digits.reference, budget=25, labels=answers)
    assert second.summary["suspected_unknown"] >= 5
    assert np.mean([int(sample) < 60 for sample in second.ids]) > 0.7
    found = sorespot.estimate(digits.subject, field, labels=answers, from_="first").summary
    assert found["other_share_low"] < 0.15 < found["other_share_high"] < 0.35


def test_the_edge_of_a_pool_of_known_classes_is_not_taken_for_no_class():
    """The pool is of the reference's source, or wholly further off and wider. Only the last has a part of its own."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(6, 8, generator=generator)

    def drawn(count, spread):
        return centres[torch.arange(count) % 6] + spread * torch.randn(count, 8, generator=generator)

    def marked(pool):
        return _are_far(F.normalize(pool), known, np.ones(len(pool), bool))

    known = F.normalize(drawn(600, 0.3))
    assert not marked(drawn(1000, 0.3)).any() and not marked(drawn(1000, 0.45)).any()
    found = marked(torch.cat([torch.randn(100, 8, generator=generator), drawn(900, 0.3)]))
    assert found[:100].sum() > 80 and found[100:].sum() < 40
