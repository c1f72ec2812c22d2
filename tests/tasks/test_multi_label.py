"""A multi-label model through every command. Its labels are tags of digits."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import rows_of, subject_for
from PIL import Image
from sklearn import metrics
from torch import nn

import sorespot
from sorespot.core.data import open_data
from sorespot.core.data.answers import read_answers
from sorespot.tasks.multilabel.labels import LabelSets

TAGS = {"even": [0, 2, 4, 6, 8], "big": [5, 6, 7, 8, 9], "Has loop": [0, 6, 8, 9]}
MEMBERS = np.array([[digit in digits for digits in TAGS.values()] for digit in range(10)], int)
THRESHOLDS = [0.5, 0.3, 0.6]
CARD = {"task": "multi-label", "classes": list(TAGS), "threshold": THRESHOLDS}
SETS = LabelSets(TAGS)


class Tagger(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net
        self.register_buffer("members", torch.tensor(MEMBERS).float())

    def forward(self, x):
        scores = self.net(x)[:, :, None]
        return ((scores + self.members.log()).logsumexp(1) - (scores + (1 - self.members).log()).logsumexp(1)).sigmoid()


def words(row):
    return ";".join(np.array(list(TAGS))[np.asarray(row) > 0]) or "_none"


@pytest.fixture(scope="module")
def tags(digits):
    net, (x, y) = Tagger(digits.net), digits.pool

    def probabilities(x):
        return net(torch.as_tensor(np.asarray(x))[:, None] / 255).detach().numpy()

    said = probabilities(x) > THRESHOLDS
    reference = digits.reference[0][:200], MEMBERS[digits.reference[1][:200]]
    wrong = (said != MEMBERS[y]).any(1)
    return SimpleNamespace(net=net, x=x, y=MEMBERS[y], said=said, wrong=wrong, reference=reference, p=probabilities)


def test_the_measures_equal_scikit_learns(tags):
    result = sorespot.evaluate(tags.net, (tags.x, tags.y), card=CARD, require="recall[has loop]>=0.1", out="run")
    summary, p = result.summary, tags.p(tags.x)
    assert result.passed and result.accuracy == metrics.accuracy_score(tags.y, tags.said)
    assert summary["f1"] == pytest.approx(metrics.f1_score(tags.y, tags.said, average="macro"))
    assert summary["micro_f1"] == pytest.approx(metrics.f1_score(tags.y, tags.said, average="micro"))
    assert summary["label_accuracy"] == pytest.approx(1 - metrics.hamming_loss(tags.y, tags.said))
    assert summary["average_precision"] == pytest.approx(metrics.average_precision_score(tags.y, p), abs=1e-4)
    assert list(result.recall.values()) == pytest.approx(metrics.recall_score(tags.y, tags.said, average=None))
    expected = [(words(y), words(said)) for y, said in zip(tags.y, tags.said)]
    assert [(row["label"], row["predicted"]) for row in rows_of("run/predictions.csv")] == expected
    best = sorespot.evaluate(tags.net, (tags.x, tags.y), card=CARD | {"threshold": summary["best_thresholds"]})
    assert best.summary["f1"] > summary["f1"]


def test_any_number_of_labels_survives_being_written_down():
    sets, rows = LabelSets(map(str, range(130))), np.random.default_rng(0).integers(2, size=(20, 130))
    assert np.array_equal(sets.named(list(map(sets.name, sets.typed(rows, 20, "y"))), str), rows)
    assert sets.as_numbers(rows) == [int("".join(map(str, row[::-1])), 2) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.png,even;Has loop\nb.png,_none\nc.png,",
        'Path;Labels\na.png;"has_loop; EVEN;"\nb.png;_None\nc.png;',
        "path,Even,big,has loop\na.png,1,0,1\nb.png,0,0,0\nc.png,,,",
        "Tags\n\npath;has-loop;even;big;label\na.png;x;TRUE;;\nb.png;no;;;\nc.png;NaN;n/a;?;",
    ],
)
def test_tables_as_data_and_as_answers(digits, text):
    for name in "abc":
        Image.fromarray(digits.pool[0][0]).save(f"{name}.png")
    Path("table.csv").write_text(text)
    source = open_data("table.csv", digits.subject.medium)
    assert source.labels(SETS).tolist() == [[1, 0, 1], [0, 0, 0], [-1, -1, -1]]
    assert read_answers("table.csv", source, SETS).labels == {0: (1, 0, 1), 1: (0, 0, 0)}
    assert not source.metadata()


@pytest.mark.parametrize(
    "y", [[[1, 0, 1], [0, 0, 0]], [[0, 2], []], [["even", "has loop"], []], ["even;Has loop", "_none"]]
)
def test_labels_in_memory(y):
    assert SETS.typed(y, 2, "y").tolist() == [[1, 0, 1], [0, 0, 0]]


def test_label_studios_choices_are_one_answer(digits):
    result = [{"value": {"choices": ["big", "even"]}}]
    Path("export.json").write_text(json.dumps([{"data": {"sample_id": "1"}, "annotations": [{"result": result}]}]))
    assert read_answers("export.json", open_data(digits.pool[0], digits.subject.medium), SETS).labels == {1: (1, 1, 0)}


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (lambda: LabelSets("012").read("1,0", ""), 'one label or two. Join several with ";"'),
        (lambda: SETS.read("even;bog", ""), 'Did you mean "big"'),
        (lambda: SETS.read("even;_none", ""), "stands alone"),
        (lambda: SETS.typed(np.eye(4), 4, ""), "each of the 3 labels"),
        (lambda: SETS.in_columns({"even": ["1"]}, "", str), "not for big"),
    ],
)
def test_bad_labels_are_refused(read, cause):
    with pytest.raises(sorespot.InputError, match=cause):
        read()


def test_select_and_estimate(tags):
    picks = sorespot.select(tags.net, tags.x, card=CARD, reference=tags.reference, budget=40, audit=80, out="picks")
    least = sorespot.select(tags.net, tags.x, card=CARD, budget=40, method="margin")
    margins = (torch.tensor(tags.p(tags.x)).logit() - torch.tensor(THRESHOLDS).logit()).abs().amin(1)
    assert set(map(int, least.ids)) == set(margins.argsort()[:40].tolist())
    assert tags.wrong[list(map(int, picks.ids))].sum() > tags.wrong[list(map(int, least.ids))].sum()
    assert picks.predicted == tuple(words(tags.said[int(sample)]) for sample in picks.ids)
    assert all(one != other for one, other in zip(picks.predicted, picks.suspected))
    answers = {sample: words(tags.y[int(sample)]) for sample in picks.audit_ids}
    estimate = sorespot.estimate(tags.net, tags.x, card=CARD, reference=tags.reference, from_=picks, labels=answers)
    assert estimate.low < 1 - tags.wrong.mean() < estimate.high


@pytest.mark.parametrize("options", [{"eps": 0.15}, {"natural": True}])
def test_generate_and_replay(tags, options):
    tests = sorespot.generate(tags.net, (tags.x, tags.y), card=CARD, limit=12, out="suite", **options)
    said = tags.p(tests.x) > THRESHOLDS
    assert len(said) and (said != tests.y).any(1).all() and tests.predicted == tuple(map(words, said))
    assert np.array_equal(tests.y, tags.y[list(map(int, tests.seed_ids))])
    for suite in ("suite", "suite/tests.npz"):
        assert sorespot.replay(tags.net, suite, card=CARD).failed == tests.ids


def test_diff_with_the_labels_in_another_order(tags, digits):
    turned = Tagger(digits.net)
    turned.members = turned.members[:, [1, 2, 0]]
    old = subject_for(tags.net, **CARD | {"threshold": 0.5})
    new = subject_for(turned, **CARD | {"threshold": 0.9, "classes": ["big", "Has loop", "even"]})
    result = sorespot.diff(old, new, (tags.x, tags.y), out="run")
    before, after = (((tags.p(tags.x) > bar) == tags.y).all(1) for bar in (0.5, 0.9))
    assert list(map(int, result.regressed)) == np.flatnonzero(before & ~after).tolist() != []
    assert list(map(int, result.fixed)) == np.flatnonzero(after & ~before).tolist()
    was_right, is_right = ((tags.p(tags.x)[:, 1] > bar) == tags.y[:, 1] for bar in (0.5, 0.9))
    assert result.summary["by_class"]["big"]["regressed"] == (was_right & ~is_right).sum()
