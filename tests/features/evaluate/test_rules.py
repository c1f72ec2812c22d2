from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from helpers import rows_of
from PIL import Image
from scripted import numbered, saying

import sorespot

CLASSES = ["Lemon", "Lime [ripe]", "a=b"]
SAID, LABELS = np.array([0] * 7 + [1] * 2 + [0]), np.array([0] * 6 + [1] * 4)
DATA = {"x": np.tile(SAID[:, None, None] * 100, (1, 4, 4)).astype(np.uint8), "y": LABELS}
DATA["x"][:, 1:] = np.random.default_rng(0).integers(0, 256, (10, 3, 4))  # so that none is a copy
DATA["aisle"] = ["Fruit"] * 5 + ["fruit "] * 2 + ["Veg"] * 3


class Brightness(torch.nn.Module):
    def forward(self, x):
        return -((x[:, 0, 0, :1] * 2.55 - torch.arange(3)) ** 2)


def evaluate(data=DATA, **options):
    return sorespot.evaluate(Brightness(), data, classes=CLASSES, **options)


def test_rules_worked_out_on_paper():
    holding = {
        "accuracy>=0.8": 0.8,
        " Accuracy ≥ 80 % ": 0.8,
        "recall[lemon]>=100%": 1,
        "recall[Lime [ripe]]<=0.5": 0.5,
        "recall[*]>=0.5": 0.5,
        "precision[*]>=1/2": 0.75,
        "accuracy[Aisle=FRUIT]>=0.85": 6 / 7,
        "accuracy[aisle=*]>0.6": 2 / 3,
        "top-2>=1": 1,
    }
    broken = {"accuracy>0.8": 0.8, "recall[*]<=0.9": 1, "f1[Lemon]>=0.9": 12 / 14}
    broken["precision[Lime [ripe]]>=0.9"] = 1  # two answers cannot show it
    untestable = dict.fromkeys(["recall[a=b]>0", "accuracy[aisle=Dairy]>0", "auroc>0"])
    result = evaluate(require=[*holding, *broken, *untestable], junit="rules.xml")
    assert result.broken == (*broken, *untestable) and not result.passed
    assert [rule["value"] for rule in result.summary["rules"]] == [*(holding | broken | untestable).values()]
    assert "a=b" in result.summary["not_checked"]["recall[*]>=0.5"]
    cases = ElementTree.parse("rules.xml").getroot()
    assert tuple(case.get("name") for case in cases if len(case)) == result.broken


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("accuracy", "with the quotes"),
        ("accuracy=0.9", "with the quotes"),
        ("acuracy>=0.9", 'Did you mean "accuracy"'),
        ("accuracy>=90", "0.9 or 90%"),
        ("accuracy>=high", "not a number"),
        ("recall>=0.9", "name a class"),
        ("recall[Lemmon]>=0.9", 'Did you mean "Lemon"'),
        ("recall[]>=0.9", "name one of"),
        ("accuracy[Lemon]>=0.9", "use recall"),
        ("ece<=1", "can never fail"),
        ("recall[*]>=0", "can never fail"),
        ("top3>=0.99", "can never fail, as the model has only 3 classes"),
        ("accuracy>1", "can never hold"),
        ("accuracy[shelf=1]>=0.9", 'no further column "shelf"'),
    ],
)
def test_a_rule_that_cannot_be_read_is_refused(rule, cause):
    with pytest.raises(sorespot.InputError, match=cause):
        evaluate(require=rule)


def test_a_limit_takes_as_many_inputs_as_it_allows_one_error_in():
    y = np.arange(10_000) % 2
    result = sorespot.evaluate(saying(y, 2), (numbered(len(y)), y), require=["accuracy>=99.99%", "accuracy>=99.991%"])
    assert result.broken == ("accuracy>=99.991%",) and "takes 11,112 distinct inputs" in str(result)


def test_a_model_that_always_says_one_class_fails():
    always = {**DATA, "x": np.zeros_like(DATA["x"])}
    assert len(evaluate(always, require=["recall[*]>=0.1", "precision[*]>=0.1"]).broken) == 2


def test_skipped_inputs_count_against_the_rules_and_other_is_an_error():
    for name in "abc":
        Image.fromarray(DATA["x"][0]).save(f"{name}.png")
    Path("d.png").write_text("broken")
    Path("t.csv").write_text(
        "Shelf test\n\nPath;Label;Shop\na.png;lemon;=1+1\nb.png;Lemon;x\nc.png;_other;x\nd.png;Lemon;x\n"
    )
    result = evaluate("t.csv", require=["accuracy>=0.6", "recall[Lemon]>=0.6", "ece<=0.9"], by="shop", out="run")
    assert result.accuracy == 0.5 and result.recall == {"Lemon": 2 / 3}
    assert [rule["value"] for rule in result.summary["rules"]][:2] == [0.5, 2 / 3]
    assert [row["value"] for row in rows_of("run/groups.csv")] == ["x", "'=1+1"]


def test_labels_bring_their_columns():
    Path("labels.csv").write_text("id,label,shop\n0,Lemon,north\n7,Lemon,south\n")
    result = evaluate(DATA["x"], labels="labels.csv", require="accuracy[shop=north]>=1")
    assert result.passed and result.accuracy == 0.5
    assert "8 of 10" in result.summary["not_checked"]["unlabelled rows"]


def test_exit_status(cli, digits):
    for rule, status in (("accuracy>=50%", 0), ("accuracy>=100%", 1), ("speed>=1", 2)):
        cli("evaluate", digits.card, digits.folder / "images", "--require", rule, status=status)


@pytest.mark.parametrize("mistake", [("--require", "speed>=1"), ("--seed", "many"), ("--nothing",)])
@pytest.mark.parametrize("junit", ["rules.xml", "run/rules.xml"])
def test_a_run_that_is_refused_leaves_no_green_file(cli, digits, mistake, junit):
    command = "evaluate", digits.card, digits.folder / "images/1", "--labels", "labels.csv", "--require", "accuracy>0"
    Path("labels.csv").write_text(f"id,label\n{min((digits.folder / 'images/1').iterdir()).name},1\n")
    for _ in range(1 + (mistake == ("--nothing",))):
        cli(*command, "--junit", junit, "--out", "run", "--overwrite")
    assert Path(junit).exists()
    cli(*command, "--junit", junit, *mistake, status=2)
    assert not Path(junit).exists()
