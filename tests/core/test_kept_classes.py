"""A card's `keep` and `[names]`. The reference is a module that has only those outputs."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from blocks import written
from helpers import rows_of
from torch import nn

import sorespot
from sorespot import InputError

KEPT = [3, 5, 8]
WORDS = {"3": "three", "5": "five", "8": "eight"}


class Only(nn.Module):
    def __init__(self, net, outputs):
        super().__init__()
        self.net = net
        self.outputs = outputs

    def forward(self, x):
        return self.net(x)[:, self.outputs]


def of_kept(data):
    x, y = data
    return x[np.isin(y, KEPT)], y[np.isin(y, KEPT)]


def logits_of(net, x):
    with torch.no_grad():
        return net(torch.from_numpy(x)[:, None] / 255).numpy()


def accuracy_among_kept(net, x, y):
    return np.mean(np.array(KEPT)[logits_of(net, x)[:, KEPT].argmax(1)] == y)


@pytest.mark.parametrize("keep", [["8", "3", "5"], KEPT, "three,FIVE,8"])
def test_only_kept_classes_are_answered_and_labels_keep_the_models_numbers(digits, keep):
    x, y = of_kept(digits.pool)
    result = sorespot.evaluate(digits.card, (x, y), keep=keep, card={"names": WORDS})
    assert result.accuracy == pytest.approx(accuracy_among_kept(digits.net, x, y))
    assert list(result.recall) == ["three", "five", "eight"]


def test_a_label_may_have_either_name_or_be_one_hot(digits):
    x, y = of_kept(digits.pool)
    forms = [np.array([WORDS[str(label)] for label in y]), y.astype(str), np.eye(10)[y], np.eye(10)[y][:, KEPT]]
    for labels in forms:
        result = sorespot.evaluate(digits.card, (x, labels), keep=KEPT, card={"names": WORDS})
        assert result.accuracy == pytest.approx(accuracy_among_kept(digits.net, x, y))


def test_data_with_few_of_the_classes_gets_that_figure(digits):
    x, y = of_kept(digits.pool)
    expected = accuracy_among_kept(digits.net, x, y)
    result = sorespot.evaluate(digits.card, (x, y))
    assert result.summary["classes_in_use"]["keep"] == ["3", "5", "8"]
    assert result.summary["classes_in_use"]["accuracy"] == pytest.approx(expected)
    assert f"would be {expected:.1%}, not {result.accuracy:.1%}" in str(result)
    assert any("`keep`" in warning for warning in sorespot.check(digits.card, (x, y)).summary["warnings"])


def test_classes_that_a_small_sample_lacks_by_chance_get_no_such_figure(digits):
    x, y = digits.pool
    one_each = np.unique(y, return_index=True)[1][:4]
    assert "classes_in_use" not in sorespot.evaluate(digits.card, (x[one_each], y[one_each])).summary
    assert "classes_in_use" not in sorespot.evaluate(digits.card, (x, y)).summary


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        ({"keep": KEPT}, "`keep` leaves out"),
        ({"keep": ["3", "tree"]}, '"tree" is not one'),
        ({"keep": [3]}, "one class"),
        ({"keep": []}, "keep"),
        ({"names": {"3": "odd", "5": "Odd"}}, "names two classes"),
        ({"names": {"3": "5"}}, "names two classes"),
        ({"names": {"3": "_other"}}, "reserved"),
        ({"names": {"keep": ["3"]}}, "above"),
        ({"keep": KEPT, "task": "verification"}, "has none"),
    ],
)
def test_what_cannot_be_meant_is_refused(digits, card, cause):
    with pytest.raises(InputError, match=cause):
        sorespot.evaluate(digits.card, digits.pool, card=card)


def test_select_picks_as_for_a_model_with_only_those_outputs(digits):
    x, _ = of_kept(digits.pool)
    kept = sorespot.select(digits.card, x, budget=20, method="margin", keep=KEPT, card={"names": WORDS}, out="kept")
    only = sorespot.select(Only(digits.net, KEPT), x, budget=20, method="margin")
    assert kept.ids == only.ids
    assert {row["predicted"] for row in rows_of("kept/selection.csv")} <= set(WORDS.values())
    assert "eight" in Path("kept/label/selection-001.html").read_text()


def test_a_suite_and_its_baseline_hold_under_other_names(digits):
    seeds = of_kept(digits.reference)
    sorespot.generate(digits.card, seeds, keep=KEPT, card={"names": WORDS}, eps=0.3, limit=12, out="suite")
    assert set(np.load("suite/tests.npz")["y"]) <= set(KEPT)
    assert sorespot.replay(digits.card, "suite", keep=KEPT).summary["failed"] > 0
    before = sorespot.replay(digits.card, seeds, keep=KEPT, out="before")
    after = sorespot.replay(digits.card, seeds, keep=KEPT, card={"names": WORDS}, baseline=before)
    assert after.passed
    assert after.summary["model"]["fingerprint"] == before.summary["model"]["fingerprint"]


def test_a_large_model_is_compared_with_one_that_has_only_its_kept_classes(digits):
    data = of_kept(digits.pool)
    Path("only.py").write_text(
        "import networks, torch\nclass Only(networks.LeNet):\n"
        "    def forward(self, x):\n        return super().forward(x)[:, [8, 3, 5]]\n"
    )
    Path("networks.py").write_text((digits.folder / "networks.py").read_text())
    weights = (digits.folder / "weights.safetensors").as_posix()
    shape = "[image]\nchannels = 1\nsize = 28\n"
    Path("new.toml").write_text(f'model = "only.py:Only"\nweights = "{weights}"\nclasses = ["8", "3", "5"]\n{shape}')
    result = sorespot.diff(digits.card, "new.toml", data, keep=KEPT)
    assert result.change == 0


def test_a_file_of_predictions_is_narrowed_and_renamed(digits):
    x, y = of_kept(digits.pool)
    scores = torch.from_numpy(logits_of(digits.net, x)).softmax(1).numpy()
    frame = pd.DataFrame(scores, columns=[f"p_n0{at}" for at in range(10)]).assign(id=range(len(y)))
    card = {"keep": [f"n0{at}" for at in KEPT], "names": {f"n0{at}": word for at, word in WORDS.items()}}
    words = np.array([WORDS[str(label)] for label in y])
    result = sorespot.evaluate(frame, (x, words), card=card)
    assert result.accuracy == pytest.approx(accuracy_among_kept(digits.net, x, y))
    answers = pd.DataFrame({"id": range(len(y)), "predicted": [f"n0{at}" for at in y], "confidence": 0.9})
    assert sorespot.evaluate(answers, (x, words), card={"names": card["names"]}).accuracy == 1
    with pytest.raises(InputError, match="score for each"):
        sorespot.evaluate(answers, (x, words), card=card)


def test_init_writes_them_and_mends_the_order_among_all_outputs(digits):
    x, y = of_kept(digits.reference)
    swapped = ["0", "1", "2", "5", "4", "3", "6", "7", "8", "9"]
    spec = f"{digits.folder}/networks.py:LeNet"
    options = {"weights": digits.folder / "weights.safetensors", "keep": ["3", "5", "8"], "card": {"names": WORDS}}
    card = tomllib.loads(sorespot.init(spec, (x, y.astype(str)), classes=swapped, **options).card)
    assert card["classes"] == list("0123456789")
    assert card["keep"] == ["3", "5", "8"]
    assert card["names"] == WORDS


def test_other_labels_of_a_multi_label_model_do_not_count(digits):
    x, y = digits.pool
    ticks = np.eye(10, dtype=int)[y]
    expected = np.mean(((logits_of(digits.net, x) > 0) == ticks)[:, KEPT].all(1))
    cells = np.array([WORDS.get(str(label), str(label)) for label in y])
    for labels in (ticks, ticks[:, KEPT], cells):
        options = {"task": "multi-label", "keep": KEPT, "card": {"names": WORDS}, "allow_chance": True}
        assert sorespot.evaluate(digits.card, (x, labels), **options).accuracy == pytest.approx(expected)


def room(categories, answered):
    """Forty photos with one object of each class. The model finds the first two classes, under its own names."""
    images = [{"id": at, "file_name": f"{at}.jpg", "width": 300, "height": 100} for at in range(40)]
    boxes = [
        {"image_id": at, "category_id": kind, "bbox": [90 * kind + at, 10, 40, 40]}
        for at in range(40)
        for kind in range(3)
    ]
    listed = [{"id": at, "name": name} for at, name in enumerate(categories)]
    found = [box | {"score": 0.9, "category_name": answered[box["category_id"]]} for box in boxes]
    found = [box | {"bbox": [0, 60, 9, 9]} if box["category_id"] == 2 else box for box in found]
    labels = written("labels.json", {"images": images, "annotations": boxes, "categories": listed})
    return f"predictions:{written('found.json', found)}", labels


def test_a_detectors_classes_take_the_datas_names():
    model, labels = room(["sofa", "tvmonitor", "cat"], ["couch", "tv", "cat"])
    names = {"couch": "sofa", "tv": "tvmonitor"}
    assert sorespot.evaluate(model, labels, card={"names": names}).map50 == pytest.approx(2 / 3)


def test_a_detectors_data_takes_the_readable_names_too():
    model, labels = room(["c1", "c2", "c3"], ["c1", "c2", "c3"])
    result = sorespot.evaluate(model, labels, card={"names": {"c1": "sofa"}})
    assert result.recall == {"sofa": 1, "c2": 1, "c3": 0}


def test_a_detector_is_judged_on_its_kept_classes_alone():
    model, labels = room(["sofa", "tv", "cat"], ["sofa", "tv", "cat"])
    result = sorespot.evaluate(model, labels, keep=["sofa", "tv"], out="run")
    assert result.map50 == pytest.approx(1)
    assert result.summary["not_checked"]["classes outside `keep`"] == "40 labelled objects left out"
    assert {box["category_id"] for box in json.loads(Path("run/predictions.json").read_text())} == {0, 1}


def test_a_new_detector_cannot_pass_by_keeping_fewer_classes():
    model, labels = room(["sofa", "tv", "cat"], ["sofa", "tv", "cat"])
    Path("new.toml").write_text(f'model = "{model}"\nkeep = ["sofa", "cat"]\n')
    assert sorespot.diff(model, "new.toml", labels).verdict == "worse"
