"""What every task must pass: each command works, or is refused by a name that the task lists.

The inputs of a detector and of a segmenter are files, so those have tests of their own that do the same.
"""

import ast
import json
import re
from pathlib import Path

import pytest
from helpers import rows_of
from task_cases import CALLS, case_of, init, suite

import sorespot
from sorespot.core.errors import UnsupportedError
from sorespot.core.task import HeadTask, any_task_named, registered_tasks, task_named
from sorespot.features import COMMANDS
from sorespot.tasks import TASKS

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def with_a_toy_task(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setitem(TASKS, "grading", "toy_task:Grading")


@pytest.fixture(
    scope="module", params=[*(name for name in TASKS if isinstance(any_task_named(name), HeadTask)), "grading"]
)
def case(request, tmp_path_factory):
    return case_of(request.param, tmp_path_factory.mktemp("task"))


def test_the_suite_has_every_command_that_takes_a_model():
    assert {*CALLS, "replay", "diff", "demo", "history"} == set(COMMANDS)


@pytest.mark.parametrize("command", CALLS)
def test_a_command_works_or_is_refused_by_name(case, command):
    options, holds = CALLS[command]
    if command in task_named(case.name).cannot:
        with pytest.raises(UnsupportedError, match=f"^{command} "):
            getattr(sorespot, command)(case.card, case.data, **options(case))
        return
    result = init(case) if command == "init" else getattr(sorespot, command)(case.card, case.data, **options(case))
    assert holds(result, case)
    if command in ("select", "generate", "repair"):  # the others' pages are slow to draw, and have tests of their own
        assert json.loads((result.save("run") / "summary.json").read_text())["command"] == command


def test_saved_tests_fail_again(case):
    tests = suite(case)
    assert sorespot.replay(case.card, "suite").failed == tests.ids != ()
    assert all(row["label"] != row["predicted"] for row in rows_of("suite/tests.csv"))


def test_a_broken_model_fails_the_gate(case):
    assert sorespot.diff(case.card, case.folder / "broken.safetensors", case.data).verdict == "worse"


def test_an_option_that_it_lists_is_refused_by_name(case):
    calls = {
        "--trials": lambda: sorespot.evaluate(case.card, case.data, trials=[(1, 0, 1)]),
        "--far": lambda: sorespot.evaluate(case.card, case.data, far=0.1),
        "--target-prior": lambda: sorespot.evaluate(case.card, case.data, target_prior=0.1),
        "--train": lambda: sorespot.repair(case.card, case.data, from_=suite(case), train=case.data),
        "--cost": lambda: sorespot.evaluate(case.card, case.data, cost="0=2"),
        "dsa": lambda: sorespot.select(case.card, case.data, reference=case.data, method="dsa"),
    }
    for option in calls.keys() & task_named(case.name).cannot.keys():
        name = f"`{option[2:].replace('-', '_')}`" if option.startswith("--") else option
        with pytest.raises(UnsupportedError, match=f"^{name} "):
            calls[option]()


def test_the_docs_table_is_what_the_tasks_say():
    tasks = [task for task in registered_tasks() if task.name != "grading"]
    rows = [
        [what, *("no" if what in task.cannot else "yes" for task in tasks)]
        for what in sorted({what for task in tasks for what in task.cannot})
    ]
    page = re.search(r"<!-- tasks -->(.*?)<!-- end -->", (ROOT / "docs/reference/tasks.md").read_text("utf-8"), re.S)[1]
    header, _, *table = (re.findall(r"\| `?([^|`]+)`? ", line) for line in page.strip().splitlines())
    assert (header[1:], table) == ([task.name for task in tasks], rows)


def kind_tests(source):
    """The lines that compare something with a task's name, look one up, or make a table of them."""

    def names_a_task(node):
        return any(isinstance(part, ast.Constant) and part.value in list(TASKS) for part in ast.walk(node))

    def is_test(node):
        if isinstance(node, ast.Dict):
            return any(key and names_a_task(key) for key in node.keys)
        return isinstance(node, ast.Compare | ast.MatchValue) and names_a_task(node)

    return [node.lineno for node in ast.walk(ast.parse(source)) if is_test(node)]


def test_nothing_outside_the_tasks_tests_the_kind_of_task():
    """Importing a task's classes is ruled out by import-linter."""
    assert kind_tests('a = x != "verification"\nb = {"multi-label": 1}\nc = {"task": "verification"}') == [1, 2]
    package = ROOT / "src/sorespot"
    files = (file for file in package.rglob("*.py") if not file.is_relative_to(package / "tasks"))
    assert not {str(file): lines for file in files if (lines := kind_tests(file.read_text("utf-8")))}
