"""Learning from a pool, and proving it. Each input has one row that the model reads, and one that shows the truth."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import fill_in, rows_of
from readers import Scripted
from torch import nn

import sorespot
from sorespot.core.data import open_data
from sorespot.core.stats.clusters import Clusters
from sorespot.features.repair import depths
from sorespot.features.repair.objective import Objective
from sorespot.features.repair.pool_split import PoolSplit, held_count
from sorespot.tasks.classification.head import ClassHead

NAMES = ["ant", "bee", "cow", "doe", "eel", "fox", "gnu", "hen"]
CLASSES = len(NAMES)
OPTIONS = {"classes": NAMES, "card": {"output": "logits"}, "cluster": "none"}


def by_background():
    """It goes by row 0, and could go by row 2."""
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 64, bias=False), nn.ReLU(), nn.Linear(64, CLASSES))
    net[1].weight.data = torch.eye(64)
    net[3].weight.data = 12 * torch.eye(64)[:CLASSES]
    net[3].bias.data.zero_()
    return net


def photos(size, astray, seed, classes=CLASSES):
    generator = np.random.default_rng(seed)
    y = generator.integers(classes, size=size)
    background = (y + (generator.random(size) < astray) * generator.integers(1, CLASSES, size)) % CLASSES
    x = generator.uniform(0, 0.4, (size, 8, CLASSES))
    x[np.arange(size), 0, background] += 0.6
    x[np.arange(size), 2, y] += 0.6
    return (255 * x).astype(np.uint8), y


def accuracy(net, x, y):
    return float((net(torch.tensor(x)[:, None] / 255).argmax(1).numpy() == y).mean())


def teacher(words=NAMES, row=2):
    return Scripted(words, lambda x: x[:, 0, row])


@pytest.fixture(autouse=True)
def large(monkeypatch):
    monkeypatch.setattr("sorespot.core.model.budget.LARGE_PASS_VALUES", 0)
    monkeypatch.setattr("sorespot.media.image.Images.views", {})
    monkeypatch.setattr(depths, "_MANY_WEIGHTS", 1)


DATA = photos(200, 0.02, 0)
POOL = photos(400, 0.4, 1)
FIELD = photos(1000, 0.4, 2)


def repaired(pool=POOL[0], **options):
    options = {"encoder": teacher(), "effort": 0.2, "out": "new"} | options
    return sorespot.repair(by_background(), DATA, pool=pool, **options, **OPTIONS)


def decided(result, truth, earlier="new", **options):
    labels = {sample: NAMES[truth[int(sample)]] for sample in result.to_label}
    return sorespot.diff(by_background(), result.model, POOL[0], from_=earlier, labels=labels, **options, **OPTIONS)


def test_it_learns_without_a_label_and_a_few_labels_prove_it():
    result = repaired()
    assert accuracy(by_background(), *FIELD) < 0.65 < 0.9 < accuracy(result.model, *FIELD)
    assert result.summary["status"] == "partial" and not result.passed
    assert result.summary["guess"] == pytest.approx(0.4, abs=0.12)
    assert 20 <= len(result.to_label) <= 40
    assert [row["id"] for row in rows_of("new/selection.csv")] == list(result.to_label)
    assert Path("new/label/selection-001.html").exists() and "--from new" in str(result)
    taught = {row["id"] for row in rows_of("new/training.csv")}
    assert not taught & {f"pool/{sample}" for sample in result.to_label}
    proof = decided(result, POOL[1])
    assert proof.passed and "The repair passes" in str(proof)
    assert proof.summary["inputs"] + sum(sample.startswith("pool/") for sample in taught) == len(POOL[0])


def test_the_same_answers_make_a_second_repair_pass_by_itself():
    first = repaired(out=None)
    second = repaired(labels={sample: NAMES[POOL[1][int(sample)]] for sample in first.to_label})
    assert second.passed and second.summary["trained_on"]["answers"] == 0 and not second.to_label


def test_a_repair_that_the_labels_speak_against_does_not_pass():
    result = repaired()
    old = by_background()(torch.tensor(POOL[0])[:, None] / 255).argmax(1).numpy()
    assert decided(result, old).verdict == "worse"


def test_a_copy_that_is_merely_no_worse_does_not_pass():
    result = repaired()
    neither = dict.fromkeys(result.to_label, "_other")
    same = sorespot.diff(by_background(), result.model, POOL[0], from_="new", labels=neither, tolerance=60, **OPTIONS)
    assert same.verdict == "equivalent" and not same.passed and "must show a gain" in str(same)


def test_the_proof_of_one_repair_does_not_pass_another():
    result = repaired()
    result.model[3].bias.data += 0.01
    other = decided(result, POOL[1])
    assert other.verdict == "better" and not other.passed and "NEW is not this repair's model" in str(other)


def test_the_proof_keeps_the_repairs_clusters():
    pool = {"x": POOL[0], "scene": np.arange(len(POOL[0])) // 2}
    options = {key: value for key, value in OPTIONS.items() if key != "cluster"}
    data = {"x": DATA[0], "y": DATA[1], "scene": np.arange(len(DATA[1]))}
    result = sorespot.repair(
        by_background(), data, pool=pool, encoder=teacher(), effort=0.05, cluster="scene", out="new", **options
    )
    labels = {sample: NAMES[POOL[1][int(sample)]] for sample in result.to_label}
    proof = sorespot.diff(by_background(), result.model, pool, from_="new", labels=labels, **options)
    assert proof.summary["options"]["cluster"] == "scene"


def test_a_held_out_input_that_has_gone_is_told():
    result = repaired()
    sample = next(
        one for one in json.loads(Path("new/proof.json").read_text())["held_out"] if one not in result.to_label
    )
    rest = np.delete(np.arange(len(POOL[0])), int(sample))
    labels = {one: NAMES[POOL[1][int(one)]] for one in result.to_label}
    pool = {"x": POOL[0][rest], "id": rest}
    proof = sorespot.diff(by_background(), result.model, pool, from_="new", labels=labels, **OPTIONS)
    assert proof.passed and proof.summary["not_checked"]["held-out inputs"].startswith("1 of")


def test_a_second_diff_goes_on_with_the_same_held_out_inputs():
    result = repaired()
    few = {sample: NAMES[POOL[1][int(sample)]] for sample in result.to_label[:3]}
    first = sorespot.diff(by_background(), result.model, POOL[0], from_="new", labels=few, out="first", **OPTIONS)
    assert first.verdict == "undecided" and first.to_label[:5] == result.to_label[3:8]
    second = decided(result, POOL[1], "first")
    assert second.passed and second.summary["inputs"] == first.summary["inputs"] < len(POOL[0]) / 2


def test_a_pools_own_labels_are_not_read():
    blind, told = repaired(out=None), repaired((POOL[0], (POOL[1] + 1) % CLASSES))
    assert torch.equal(blind.model[3].weight, told.model[3].weight)


@pytest.mark.parametrize("useless", [teacher(row=5), teacher(row=0), teacher(NAMES[1:] + NAMES[:1], row=5)])
def test_it_declines_a_teacher_that_knows_no_more_than_the_model(useless):
    result = repaired(encoder=useless)
    assert result.model is None and "nothing to learn from the pool" in str(result)
    assert not Path("new/model.toml").exists()


def test_a_pool_of_one_class_does_not_teach_that_class_for_everything():
    result = repaired(photos(400, 0.4, 1, classes=1)[0])
    assert accuracy(result.model, *FIELD) >= accuracy(by_background(), *FIELD) - 0.02


def test_the_training_table_is_data_and_says_where_each_label_came_from():
    picks = sorespot.select(by_background(), POOL[0], budget=60, method="margin", out="round", **OPTIONS)
    fill_in(Path("round/selection.csv"), lambda sample: NAMES[POOL[1][int(sample)]], Path("answers.csv"))
    result = repaired(from_=picks, labels="answers.csv")
    shutil.move("new", "moved")
    rows = rows_of("moved/training.csv")
    counts = result.summary["trained_on"]
    assert list(rows[0])[:5] == ["id", "path", "label", "source", "confidence"]
    assert Counter(row["source"] for row in rows) == {
        "answer": counts["answers"],
        "model-labelled": counts["pool"],
        "data": counts["data"],
    }
    assert counts["answers"] + len(rows_of("moved/labelled.csv")) == 60
    scored = sorespot.evaluate(result.model, "moved/training.csv", **OPTIONS)
    assert scored.accuracy > 0.95 and "model-labelled" in scored.summary["not_checked"]["true labels"]
    options = {"pool": FIELD[0][:200], "encoder": teacher(), "effort": 0.02, "max_drop": 100}
    again = sorespot.repair(by_background(), "moved/training.csv", **options, **OPTIONS)
    assert again.summary["held_out"] <= (counts["answers"] + counts["data"]) / 2


def test_costs_reach_the_diff_that_decides():
    result = repaired(cost={"ant": 5})
    assert decided(result, POOL[1]).summary["options"]["cost"] == ["ant=5"]


def overlapping(size, seed):
    """Two classes, whose log odds are 8 times a pixel's distance from the middle grey."""
    generator = np.random.default_rng(seed)
    x = generator.random((size, 8, 8), np.float32)
    return x, (generator.random(size) < 1 / (1 + np.exp(4 - 8 * x[:, 0, 0]))).astype(int)


def test_a_dear_mistake_moves_the_threshold_to_where_it_costs_least():
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 1))
    net[1].weight.data = 8 * torch.eye(64)[:1]
    net[1].bias.data.fill_(-4)
    x, y = overlapping(8000, 1)
    options = {"cost": {"1": 4}, "cluster": "none", "effort": 0.05, "trust_answers": True}
    labels = {str(row): str(y[row]) for row in range(len(y))}
    result = sorespot.repair(net, overlapping(1500, 0), pool=x, labels=labels, out="new", **options)
    assert result.summary["threshold"] == pytest.approx(0.2, abs=0.08) and result.passed, str(result)
    assert f"threshold = {result.summary['threshold']}" in Path("new/model.toml").read_text()


def test_costs_on_paper(digits):
    """Between many classes, the best logits under costs are the log probabilities plus the log costs."""
    head = ClassHead(digits.subject.classes)
    weights = torch.linspace(0.1, 1.9, 10)
    chances = torch.rand(1, 10).softmax(1)
    logits = (chances * weights).log().requires_grad_()
    Objective(head, weights).loss(logits, chances).backward()
    assert logits.grad.abs().max() < 1e-6


@pytest.mark.parametrize("seed", range(5))
def test_no_cluster_is_both_trained_on_and_held_out_or_audited(digits, seed):
    generator = np.random.default_rng(seed)
    pool = open_data(digits.pool[0][:300], digits.subject.medium)
    cluster = generator.integers(90, size=300)
    audited = generator.choice(300, 10).tolist()
    parted = PoolSplit.of(pool, Clusters(cluster), 80, audited, seed)
    assert 70 <= len(parted.held) <= 80
    assert not set(cluster[parted.trainable]) & {*cluster[parted.held], *cluster[audited]}


def test_the_held_out_part_is_smaller_where_errors_are_common():
    assert [held_count(400, rate, False) for rate in (0.9, 0.45, 0.05)] == [60, 100, 133]


def test_it_must_be_told_what_to_repair():
    with pytest.raises(sorespot.InputError, match="say what to repair"):
        sorespot.repair(by_background(), DATA, **OPTIONS)
