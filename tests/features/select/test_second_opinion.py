"""A second opinion by the classes' names. Each input is a row of values: one part for the model, one for the reader."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import rows_of
from readers import Scripted
from torch import nn

import sorespot

NAMES = ["ant", "bee", "cow", "doe", "eel", "fox", "gnu", "hen", "ibex", "jay", "koi", "lynx"]
CLASSES = len(NAMES)
OPTIONS = {"classes": NAMES, "card": {"output": "logits"}, "cluster": "none"}


class ByBackground(nn.Module):
    def __init__(self, row=0, boldness=12):
        super().__init__()
        self.row = row
        self.last = nn.Linear(CLASSES, CLASSES, bias=False)
        self.last.weight.data = boldness * torch.eye(CLASSES)

    def forward(self, x):
        return self.last(x[:, 0, self.row])


def photos(size, astray, seed, other_astray=0.0):
    """Rows 0 and 1 show a class to two models, and for a share of the inputs a wrong one. Row 2 shows the truth."""
    generator = np.random.default_rng(seed)
    y = generator.integers(CLASSES, size=size)
    shown = [
        (y + (generator.random(size) < share) * generator.integers(1, CLASSES, size)) % CLASSES
        for share in (astray, other_astray)
    ]
    x = generator.uniform(0, 0.4, (size, 8, CLASSES))
    for row, labels in enumerate([*shown, y]):
        x[np.arange(size), row, labels] += 0.6
    return (255 * x).astype(np.uint8), y, shown[0] != y


def reader(words=NAMES):
    return Scripted(words, lambda x: x[:, 0, 2])


@pytest.fixture(autouse=True)
def dear(monkeypatch):
    monkeypatch.setattr("sorespot.core.model.budget.LARGE_PASS_VALUES", 0)
    monkeypatch.setattr("sorespot.media.image.Images.views", {})


@pytest.fixture(scope="module")
def reference():
    return photos(120, 0.02, 0)[:2]


def errors_among(picks, is_wrong):
    return is_wrong[list(map(int, picks.ids))].mean()


@pytest.mark.parametrize("has_reference", [True, False])
def test_it_finds_the_errors_that_the_model_is_sure_of(reference, has_reference):
    x, y, is_wrong = photos(400, 0.3, 1)
    known = reference if has_reference else None
    alone = sorespot.select(ByBackground(), x, budget=40, reference=known, **OPTIONS)
    helped = sorespot.select(ByBackground(), x, budget=40, reference=known, encoder=reader(), out="run", **OPTIONS)
    assert errors_among(alone, is_wrong) < 0.6
    assert errors_among(helped, is_wrong) == 1
    assert list(helped.suspected) == [NAMES[y[int(sample)]] for sample in helped.ids]
    assert ("the weight of the classes' names" in helped.summary["not_checked"]) != has_reference
    page = re.search(r'id="page">(.*?)</script>', Path("run/label/selection-001.html").read_text())[1]
    assert [item["likely"][0] for item in json.loads(page)["items"]] == list(helped.suspected)


def test_it_sees_only_part_of_a_pool_unless_every_risk_matters(reference):
    x = photos(600, 0.4, 1)[0]
    for audit, least, most in ((0, 150, 350), (30, 600, 600)):
        encoder = reader()
        picks = sorespot.select(
            ByBackground(), x, budget=20, audit=audit, reference=reference, encoder=encoder, **OPTIONS
        )
        assert least <= picks.summary["shown_to_encoders"] <= most
        assert encoder.shown == picks.summary["shown_to_encoders"] + 120


def test_the_guess_follows_a_fall_that_confidence_does_not_show(reference):
    x, _, is_wrong = photos(400, 0.45, 2)
    alone = sorespot.estimate(ByBackground(), x, reference=reference, **OPTIONS)
    helped = sorespot.estimate(ByBackground(), x, reference=reference, encoder=reader(), **OPTIONS)
    assert alone.guess > 0.9
    assert helped.guess == pytest.approx(1 - is_wrong.mean(), abs=0.03)
    assert helped.accuracy is None
    assert f"a fall of about {round(100 * (helped.reference_accuracy - helped.guess))} points" in str(helped)
    assert "only a guess" in str(helped)


@pytest.mark.parametrize("has_reference", [True, False])
@pytest.mark.parametrize("spoilt", ["shuffled", "unknown words", "noise"])
def test_a_useless_opinion_does_not_blame_a_good_model(reference, spoilt, has_reference):
    x, _, is_wrong = photos(300, 0.02, 3)
    encoder = {
        "shuffled": reader(NAMES[1:] + NAMES[:1]),
        "unknown words": reader([f"not{name}" for name in NAMES]),
        "noise": Scripted(NAMES, lambda x: 3 * x[:, 0, 5]),
    }[spoilt]
    known = reference if has_reference else None
    result = sorespot.estimate(ByBackground(), x, reference=known, encoder=encoder, **OPTIONS)
    alone = sorespot.estimate(ByBackground(), x, reference=known, **OPTIONS)
    assert alone.guess - 0.02 <= result.guess <= 1 - is_wrong.mean() + 0.03
    assert ("--encoder" if spoilt == "noise" else "the classes' names") in result.summary["not_checked"]


def test_readable_names_are_what_it_reads(reference):
    x, _, is_wrong = photos(300, 0.3, 4)
    codes = [f"n{at:03}" for at in range(CLASSES)]
    card = {"output": "logits", "names": dict(zip(codes, NAMES))}
    picks = sorespot.select(
        ByBackground(), x, budget=30, reference=reference, encoder=reader(), classes=codes, card=card
    )
    assert errors_among(picks, is_wrong) == 1
    assert picks.summary["weights"]["class names"] > 0


def test_a_cheap_model_has_the_names_on_the_stack_of_its_mutant_probe(reference, monkeypatch):
    monkeypatch.setattr("sorespot.core.model.budget.LARGE_PASS_VALUES", 10**9)
    monkeypatch.setattr("sorespot.features.select.with_mutants.fit", lambda request: None)
    x, _, is_wrong = photos(200, 0.3, 5)
    picks = sorespot.select(ByBackground(), x, budget=20, reference=reference, encoder=reader(), **OPTIONS)
    assert {"mutant probe", "neuron sensitivity", "class names"} <= picks.summary["weights"].keys()
    assert errors_among(picks, is_wrong) == 1


@pytest.mark.parametrize(("old", "new", "ahead"), [(0.3, 0.1, "new"), (0.1, 0.3, "old"), (0.2, 0.2, None)])
def test_diff_guesses_which_is_ahead_and_the_gate_ignores_it(old, new, ahead):
    """The worse model is the bolder."""
    x, y, _ = photos(400, old, 6, new)
    models = ByBackground(0, 60 * old), ByBackground(1, 60 * new)
    result = sorespot.diff(*models, x, encoder=reader(), **OPTIONS)
    assert result.summary["guess"] == pytest.approx(sorespot.diff(*models, (x, y), **OPTIONS).change, abs=0.02)
    assert result.summary["probably_ahead"] == ahead
    assert result.verdict == "undecided" and not result.passed
    assert sorespot.diff(*models, x, **OPTIONS).summary["guess"] is None


def test_drift_says_how_far_accuracy_may_have_fallen(reference):
    x, _, is_wrong = photos(200, 0.5, 7)
    x[:, 4:] //= 3
    result = sorespot.drift(ByBackground(), x, reference=reference, encoder=reader(), **OPTIONS)
    assert result.drifted
    assert result.summary["guess"] == pytest.approx(1 - is_wrong.mean(), abs=0.04)


def test_a_sure_error_of_the_model_is_no_suspected_label_where_the_names_agree_with_it():
    x, y, is_wrong = photos(400, 0.01, 8)
    planted = np.flatnonzero(~is_wrong)[:12]
    y[planted] = (y[planted] + 1) % CLASSES
    sorespot.evaluate(ByBackground(), (x, y), encoder=reader(), out="run", **OPTIONS)
    assert {int(row["id"]) for row in rows_of("run/suspects.csv")} == set(planted)
