import json
from pathlib import Path

import pytest


def options(cli, *words, status=0):
    return json.loads(cli(*words, "--json", status=status).stdout)["options"]


def test_the_nearest_file_gives_defaults_and_its_paths_start_from_it(cli, digits, monkeypatch):
    Path("sorespot.toml").write_text(
        '[evaluate]\nrequire = ["accuracy>=0.5", "recall[*]>=0.1"]\nmarkdown = "notes/summary.md"\n'
        "allow_chance = true\nseed = 3\nsize = [28, 28]\ncost = {7 = 5}\n[diff]\ntolerance = 2\n"
    )
    Path("deep/down").mkdir(parents=True)
    monkeypatch.chdir("deep/down")
    data = digits.folder / "images"
    given = options(cli, "evaluate", digits.card, data)
    assert given["require"] == ["accuracy>=0.5", "recall[*]>=0.1"] and given["cost"] == ["7=5"]
    assert (given["seed"], given["allow_chance"]) == (3, True) and Path("../../notes/summary.md").exists()
    typed = options(cli, "evaluate", digits.card, data, "--require", "accuracy>=0.6", "--seed", 0)
    assert (typed["require"], typed["seed"]) == (["accuracy>=0.6"], 0)
    assert "Defaults from" in cli("evaluate", digits.card, data).stderr


def test_a_required_flag_may_come_from_the_file(cli, digits):
    Path("sorespot.toml").write_text(f"[drift]\nreference = {json.dumps(str(digits.folder / 'reference.npz'))}\n")
    cli("drift", digits.card, digits.folder / "reference.npz")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[evalute]\nseed = 1", "evaluate"),
        ("[evaluate]\nrequires = 'accuracy>=0.9'", '"require"'),
        ("seed = 1", "under the command"),
        ("[evaluate]\nconditions = 'no'", "true or false"),
        ("[evaluate]\nseed = 'many'", "--seed"),
        ("[evaluate\n", "TOML"),
    ],
)
def test_a_mistake_is_refused_and_leaves_no_earlier_result(cli, text, cause):
    Path("sorespot.toml").write_text(text)
    Path("old.xml").write_text("<testsuite/>")
    assert cause in cli("evaluate", "model.toml", "data", "--junit", "old.xml", status=2).stderr
    assert not Path("old.xml").exists()
