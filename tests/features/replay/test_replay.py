import json
from xml.etree import ElementTree

import torch
from helpers import predictions
from networks import Around

import sorespot


def test_a_new_suite_fails_but_only_regressions_gate(digits, cli):
    size = len(sorespot.generate(digits.card, digits.pool, eps=0.1, limit=15, resize=32, out="suite").ids)
    first = json.loads(cli("replay", digits.card, "suite", "--resize", 32, "--out", "base", "--json").stdout)
    assert first["tests"] == first["failed"] == size > 0
    assert "--baseline" not in cli("replay", digits.card, "suite", "--max-failures", "2%", status=1).stdout
    cli("replay", digits.card, "suite", "--max-failures", "0", "--baseline", "base", "--junit", "out/junit.xml")
    assert ElementTree.parse("out/junit.xml").getroot().get("skipped") == str(size)
    assert (
        "none of these" in cli("replay", digits.card, digits.folder / "pool.npz", "--baseline", "base", status=2).stderr
    )


def test_regressions_are_listed_by_class(digits):
    x, y = digits.reference
    base = sorespot.replay(digits.net, (x, y), out="base")
    blind_to_threes = Around(digits.net, lambda z: z - 99 * torch.eye(10)[3])
    later = sorespot.replay(blind_to_threes, (x, y), baseline=base, max_failures=0, junit="junit.xml")
    lost = int(((predictions(digits.net, x) == y) & (y == 3)).sum())
    assert not later.passed and later.summary["regressed_by_class"] == {"3": lost}
    assert len(later.failed) == len(base.failed) + lost - len(later.fixed)
    assert len(ElementTree.parse("junit.xml").findall(".//failure")) == lost


def test_tests_that_are_gone_count_against_the_gate_and_moved_ones_do_not(digits):
    x, y = (values[:100] for values in digits.reference)
    base = sorespot.replay(digits.net, (x, y), out="base")
    rest = sorespot.replay(digits.net, (x[:2], y[:2]), baseline=base, max_failures=0, junit="junit.xml")
    assert not rest.passed and "98 of the baseline's are gone" in str(rest)
    failures = ElementTree.parse("junit.xml").findall(".//failure")
    assert len(failures) == 98 and failures[0].text == failures[0].get("message")
    blind_to_threes = Around(digits.net, lambda z: z - 99 * torch.eye(10)[3])
    moved = sorespot.replay(blind_to_threes, (x[::-1], y[::-1]), baseline=base)
    lost = (predictions(digits.net, x) == y) & (y == 3)
    assert sorted(99 - int(sample) for sample in moved.regressed) == list(lost.nonzero()[0])
    assert not moved.summary["not_checked"]


def test_a_stranger_is_a_failing_test_and_no_seed(digits):
    data = digits.reference[0][:4], ["_other", "_other", "_unsure", ""]
    result = sorespot.replay(digits.net, data, max_failures=0)
    assert result.failed == ("0", "1") and not result.passed and "2 of 4 have no class" in str(result)
    assert sorespot.generate(digits.net, data, steps=1).summary["misclassified_seeds"] == 2
