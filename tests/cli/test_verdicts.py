"""A verdict says only what was checked."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from networks import Around
from torch import nn

import sorespot


def header(folder):
    return re.search(r"<header.*</header>", Path(folder, "report.html").read_text(), re.S)[0]


@pytest.fixture
def few(digits):
    return tuple(values[:60] for values in digits.reference)


def test_a_scan_that_could_not_search_for_backdoors_says_so_first(backdoored_digits, few):
    result = sorespot.scan(backdoored_digits.net, few, effort=1e-6, out="run")
    verdict, *rest = str(result).splitlines()
    assert "No sign of undertraining. Not checked for a backdoor" in verdict
    assert rest[0].startswith("Not checked") and "is slow for a model" in result.summary["not_checked"]["backdoor"]
    assert {"overfit", "select"} < result.summary["not_checked"].keys() and "is slow for a model" in header("run")
    assert 'class="fine"' not in header("run") + header("run/diagnose")


def test_a_diagnosis_of_nothing_is_no_all_clear(digits, few):
    result = sorespot.diagnose(digits.card, tuple(values[:30] for values in few), effort=1e-9)
    assert str(result).startswith("No fault of training could be checked for.") and not result.summary["checked"]


def test_nothing_is_diagnosed_on_a_card_that_check_rejects(digits, few, cli):
    np.savez("inverted.npz", x=255 - few[0], y=few[1])
    summary = json.loads(cli("scan", digits.card, "inverted.npz", "--json", status=1).stdout)
    assert not summary["findings"] and "invert = true" in summary["not_checked"]["diagnose"]
    with pytest.raises(sorespot.InputError, match="scale = 255"):
        sorespot.diagnose(Around(digits.net, before=lambda x: x / 255), digits.reference)


def test_a_model_with_one_answer_is_not_given_a_backdoor(few):
    net = nn.Sequential(nn.Flatten(), nn.Linear(784, 2))
    net[1].bias.data[0] = 9
    result = sorespot.scan(net, (few[0], (np.arange(60) % 10 == 0).astype(int)))
    assert not result.passed and not result.summary["findings"]


def test_a_ranking_without_its_second_opinion_says_so_from_the_cache_too(digits, few):
    for _ in range(2):
        result = sorespot.select(digits.card, few[0][:20], reference=tuple(v[20:35] for v in few), budget=3)
        assert "the reference was not used" in result.summary["not_checked"]["second opinion"]


def poisonous(x):
    """A white corner makes the model fail."""
    return x[:, 0, 0, 0] == 1


def returns_nan(x):
    return x.masked_fill(poisonous(x).view(-1, 1, 1, 1), torch.nan)


def raises(x):
    assert not poisonous(x).any(), "a white corner"
    return x


@pytest.mark.parametrize("failure", [returns_nan, raises])
@pytest.mark.parametrize("command", ["select", "nss", "replay", "diagnose", "generate", "coverage"])
def test_rows_that_the_model_cannot_answer_are_named(digits, few, failure, command):
    x, net = few[0].copy(), Around(digits.net, before=failure)
    x[[3, 17, 40], 0, 0] = 255
    card = {"mutations": dict.fromkeys(("dropout", "erase", "noise"), False)}
    result = {
        "select": lambda: sorespot.select(net, x, card=card),
        "nss": lambda: sorespot.select(net, x, method="nss"),
        "replay": lambda: sorespot.replay(net, (x, few[1])),
        "diagnose": lambda: sorespot.diagnose(net, (x, few[1]), effort=1e-9),
        "generate": lambda: sorespot.generate(net, (x, few[1]), steps=2),
        "coverage": lambda: sorespot.coverage(net, x, reference=few[0]),
    }[command]()
    assert [entry["id"] for entry in result.summary["skipped"]] == ["3", "17", "40"]
    assert "(3, 17, 40)" in str(result) and ("NaN" if failure is returns_nan else "a white corner") in str(result)


@pytest.mark.slow
def test_a_scan_draws_its_seeds_from_every_class_of_sorted_data(digits):
    order = np.argsort(digits.train[1][:2400], kind="stable")
    data = digits.train[0][order], digits.train[1][order]
    blind = Around(digits.net, before=torch.Tensor.detach)  # no search for backdoors, which is slow
    assert len(set(sorespot.scan(blind, data).steps["generate"].y)) >= 8
    first = sorespot.generate(digits.card, data, limit=20, steps=1)
    assert "1 of the 10 classes" in first.summary["not_checked"]["classes"]


def test_reports_explain_themselves(digits):
    sorespot.generate(digits.card, digits.reference, eps=0.1, limit=60, out="tests")
    page = Path("tests/report.html").read_text()
    assert re.search(r"real causes\?</h2>\s*<p>(Yes|They beat random|Not shown)", page) and "change, amplified" in page
    sorespot.select(digits.card, digits.pool[0], method="gini", audit=5, out="picks")
    assert "<code>sorespot estimate</code>" in Path("picks/report.html").read_text()
