import csv
import shlex
from pathlib import Path

import networks
import numpy as np
import pytest
import torch
from helpers import barred, predictions, rows_of, tensor
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn

import sorespot
from sorespot.core.concepts.concept import Concept, Split
from sorespot.features.explain.doubts import Errors, Group, errors_follow, has_an_artefacts_name

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA"))]


def presence(result, number):
    members = result.table("concept-members")
    return members[members.concept == number].presence.to_numpy()


@pytest.mark.parametrize("device", DEVICES)
def test_a_planted_mark_leads_and_is_suspect(marked_digits, device):
    result = sorespot.explain(marked_digits.card, marked_digits.data, device=device, out="run")
    first = result.concepts[0]
    assert (first.number, first.label, first.suspect) == (1, "four", True)
    assert roc_auc_score(marked_digits.carries, presence(result, 1)) > 0.99
    assert {row.label for row in result.concepts if row.suspect} == {"four"}
    assert "Is concept 1 a shortcut?" in str(result)


def test_the_files_have_a_row_for_every_input_and_concept(marked_digits):
    result = sorespot.explain(marked_digits.card, marked_digits.data, out="run")
    concepts = rows_of("run/concepts.csv")
    members = rows_of("run/concept-members.csv")
    assert list(concepts[0]) == ["concept", "class", "share", "name", "carriers", "suspect"]
    assert list(members[0]) == ["concept", "id", "presence", "carries"]
    assert len(members) == 400 * len(concepts) == 400 * len(result.concepts)
    for row in concepts:
        assert int(row["carriers"]) == sum(int(one["carries"]) for one in members if one["concept"] == row["concept"])
    for name in ("four", "seven", "nine"):
        assert 0.5 < sum(float(row["share"]) for row in concepts if row["class"] == name) <= 1.0001


def test_the_errors_with_and_without_a_concept_are_counted_right(marked_digits):

    x, y = marked_digits.data
    errors = sorespot.explain(marked_digits.card, (x, y)).concepts[0].errors
    says_four = predictions(marked_digits.net, x) == 0
    others = (y != 0) & marked_digits.carries
    assert errors.others_with == Group(others.sum(), says_four[others].sum())


def test_rows_beyond_the_sample_are_measured_alike(marked_digits, monkeypatch):
    monkeypatch.setattr("sorespot.features.explain.survey._MOST_INPUTS", 150)
    result = sorespot.explain(marked_digits.card, marked_digits.data)
    assert roc_auc_score(marked_digits.carries, presence(result, 1)) > 0.99
    assert "150" in " ".join(result.summary["not_checked"].values())


def test_a_healthy_model_is_not_accused_even_where_the_data_has_the_mark(marked_digits):
    for data in (marked_digits.plain, marked_digits.data):
        result = sorespot.explain(marked_digits.healthy, data)
        assert len(result.concepts) >= 3 and not result.summary["suspects"]
        assert "--encoder" in result.summary["not_checked"]["names and a second opinion"]


def test_a_mark_that_only_the_training_data_has_is_found_there(marked_digits):
    result = sorespot.explain(marked_digits.card, marked_digits.plain, train=marked_digits.data)
    largest = next(row for row in result.concepts if row.label == "four")
    assert largest.share > 0.4 and largest.carriers == 0


class Blind(nn.Module):
    """An encoder that sees the digit, and nothing of the edge with the mark."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        x = x.clone()
        x[..., :6, :] = 0
        return self.net(x)


def test_a_second_opinion_that_does_without_the_mark_makes_it_suspect(digits, marked_digits):
    x, y = marked_digits.plain
    always = np.where(y[:, None, None] == 0, barred(x), x), y
    assert not sorespot.explain(marked_digits.card, always).summary["suspects"]
    first = sorespot.explain(marked_digits.card, always, encoder=Blind(digits.net)).concepts[0]
    assert first.label == "four" and first.doubts[0].startswith("A second opinion does without it")
    assert not sorespot.explain(marked_digits.healthy, (x, y), encoder=Blind(digits.net)).summary["suspects"]


def test_a_column_that_the_model_leans_on_is_told_for_a_file_of_predictions(marked_digits):

    x, y = marked_digits.data
    names = ["four", "seven", "nine"]
    scores = marked_digits.net(tensor(x)).softmax(1).tolist()
    with Path("data.csv").open("w", newline="") as data, Path("said.csv").open("w", newline="") as said:
        csv.writer(data).writerow(["path", "label", "camera", "shift"])
        csv.writer(said).writerow(["id", *names])
        for row, image in enumerate(x):
            Image.fromarray(image).save(f"{row}.png")
            camera = "old" if marked_digits.carries[row] else "new"
            csv.writer(data).writerow([f"{row}.png", names[y[row]], camera, "AB"[row % 2]])
            csv.writer(said).writerow([f"{row}.png", *scores[row]])
    result = sorespot.explain("predictions:said.csv", "data.csv", out="run")
    first = result.concepts[0]
    assert (first.label, first.origin, first.suspect) == ("four", "metadata", True) and "old" in first.name
    assert not any("shift" in row.name for row in result.concepts)
    assert "patterns" in result.summary["not_checked"]


def test_a_hum_is_named_and_can_be_heard(voices):
    y = voices.y.copy()
    x = voices.x + 0.05 * (y == 0)[:, None] * np.sin(2 * np.pi * 1300 * np.arange(2000) / 4000) * (voices.x != 0)
    x = x.astype(np.float32)
    net = networks.trained(networks.Voices, x[:400], y[:400], epochs=10, rate=3e-2)
    card = {"classes": voices.names, "audio": {"sample_rate": 4000, "seconds": 0.5}}
    result = sorespot.explain(net, (x[400:], y[400:]), card=card, out="run")
    assert {row.label for row in result.concepts if row.suspect} == {"ann"}
    assert "data:audio" in Path("run/report.html").read_text("utf-8")
    assert not sorespot.explain(voices.card, (voices.x[400:], y[400:])).summary["suspects"]


def test_one_class_is_refused(marked_digits):
    x, y = marked_digits.data
    with pytest.raises(sorespot.InputError, match="two classes or more"):
        sorespot.explain(marked_digits.card, (x[y == 1], y[y == 1]))


@pytest.mark.parametrize(
    ("name", "clarity", "unusual", "is_doubted"),
    [
        ("", 0.95, Group(20, 15), True),
        ("", 0.65, Group(20, 15), False),
        ("", 0.95, Group(20, 5), False),
        ("", 0.95, Group(3, 3), False),
        ("a warm cast", 0.65, Group(40, 10), True),
        ("a warm cast", 0.65, Group(40, 3), False),
        ("a warm cast", 0.95, Group(0, 0), True),
    ],
)
def test_what_it_takes_to_doubt_a_pattern(digits, name, clarity, unusual, is_doubted):
    concept = Concept(0, 0.5, "neurons", np.zeros(0), Split(0, clarity), object(), name)
    errors = Errors(Group(100, 5), unusual, Group(0, 0), Group(100, 5))
    medium = digits.subject.medium
    assert bool(errors_follow(concept, errors, medium) or has_an_artefacts_name(concept, medium)) == is_doubted


@pytest.mark.slow
def test_a_scan_leads_with_the_shortcut_and_its_next_step_removes_it(marked_digits, cli):
    output = cli("scan", marked_digits.card, marked_digits.path, "--effort", 0.2, "--out", "run", status=(0, 1)).output
    assert "Is concept 1 a shortcut?" in output.splitlines()[0]
    step = next(line for line in output.splitlines() if "--remove 1" in line)
    cli(*shlex.split(step[step.index("sorespot repair") :])[1:], "--out", "mended", status=(0, 1))
    assert Path("mended/model.toml").exists()


def test_a_model_at_chance_is_told_and_not_accused(marked_digits):
    x, y = marked_digits.data
    result = sorespot.explain(marked_digits.card, (x, np.random.default_rng(0).permutation(y)))
    assert "no better than chance" in str(result).splitlines()[0] and not result.summary["suspects"]


def test_a_column_names_the_pattern_that_it_goes_with(marked_digits):
    x, y = marked_digits.data
    result = sorespot.explain(
        marked_digits.card, {"x": x, "y": y, "camera": np.where(marked_digits.carries, "old", "new")}
    )
    first = result.concepts[0]
    assert (first.origin, first.name) == ("neurons", "camera = old") and first.share > 0.9
