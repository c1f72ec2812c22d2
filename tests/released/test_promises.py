"""Programs written against a release keep working, and files that it stored keep opening."""

import json
import shutil
from pathlib import Path

import pytest
from released import program, project, second_program, third_program

HOME = "/home/user/project"
PROGRAMS = {
    "format-1": [program],  # written by cee1990
    "format-2": [program, second_program],
    "format-2-detection": [program, second_program, third_program],  # written by ad236b8
}
CHANGED = {
    "same repair": {"left_out": 16},
    "same scan": {"not_run": ["drift", "estimate", "select"], "passed": False},
    "same diagnose": {"passed": False},
}
CHANGED_SINCE = {"format-2": {"same diff": {"verdict": "undecided", "high": 0.0}}}
"""On purpose, as the changelog says: four regressions and no fix are within chance, a patch that was recovered well
needs none of its poisoned rows relabelled, a scan has one more step, and a finding fails it and `diagnose`."""


def test_every_stored_folder_is_tried():
    assert {path.name for path in Path(__file__).parent.glob("format-*")} == PROGRAMS.keys()


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item) for item in value]
    return pytest.approx(value, rel=1e-3, abs=1e-6) if isinstance(value, float) else value


@pytest.mark.parametrize("stored", PROGRAMS)
def test_a_released_program_gives_the_same_results_on_released_files(stored, tmp_path):
    shutil.copytree(Path(__file__).with_name(stored), tmp_path, dirs_exist_ok=True)
    for path in [*tmp_path.rglob("*.toml"), *tmp_path.rglob("summary.json")]:
        path.write_text(path.read_text().replace(HOME, tmp_path.as_posix()))  # as if they had been written here
    project.write_data()
    now = json.loads(json.dumps({name: value for one in PROGRAMS[stored] for name, value in one.run().items()}))
    changed = CHANGED | CHANGED_SINCE.get(stored, {})
    for name, then in json.loads((tmp_path / "results.json").read_text()).items():
        if name.startswith("same"):
            assert now[name] == approximately(then | changed[name] if name in changed else then), name
        elif name.startswith("columns"):
            assert now[name][: len(then)] == then, name
        else:
            assert set(then) <= set(now[name]), name


@pytest.mark.slow
def test_the_demo_has_its_steps():
    passed, steps = program.demo()
    assert passed and steps >= {"check", "select", "estimate", "generate", "diagnose", "repair"}
