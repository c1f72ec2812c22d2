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
