"""What every task must pass: each command works, or is refused by a name that the task lists.

A task that carries out the commands itself has tests of its own that do the same.
"""

import ast
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import rows_of
from safetensors.torch import save_file

import sorespot
from sorespot.core.errors import UnsupportedError
from sorespot.core.task import Task, any_task_named, registered_tasks, task_named
from sorespot.features import COMMANDS
from sorespot.tasks import TASKS

ROOT = Path(__file__).parents[2]
NET = """from torch import nn

def net(width):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, width))
"""
GROUP = np.arange(240) // 4 % 30
EXAMPLES = {
    "classification": (GROUP % 3, np.eye(3)[GROUP % 3] * 6),
    "multi-label": (TAGS := GROUP[:, None] >> np.arange(3) & 1, TAGS * 6 - 3),
    "verification": (GROUP, np.eye(30)[GROUP]),
    "grading": (GROUP % 3, GROUP[:, None] % 3),
}
"""For each task: the labels of 240 inputs, and the outputs that a perfect model would give."""


@pytest.fixture(autouse=True)
def with_a_toy_task(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setitem(TASKS, "grading", "toy_task:Grading")


@pytest.fixture(scope="module", params=[*(name for name in TASKS if isinstance(any_task_named(name), Task)), "grading"])
def case(request, tmp_path_factory):
    (y, outputs), folder, rng = EXAMPLES[request.param], tmp_path_factory.mktemp("task"), np.random.default_rng(0)
    x = (128 + 30 * rng.normal(size=(30, 8, 8))[GROUP] + 22 * rng.normal(size=(240, 8, 8))).clip(0, 255).astype("uint8")
    inner = torch.linalg.qr(torch.tensor(rng.normal(size=(64, 64)), dtype=torch.float32)).Q.contiguous()
    hidden = ((torch.tensor(x).flatten(1) / 255 - 0.5) @ inner.T).tanh().numpy()
    fit = torch.tensor(np.linalg.lstsq(np.c_[hidden, np.ones(240)], outputs, rcond=None)[0]).float()
    weights = {"1.weight": inner, "1.bias": -inner.sum(1) / 2, "3.weight": fit[:-1].T.contiguous(), "3.bias": fit[-1]}
    save_file(weights, folder / "old.safetensors")
    save_file(weights | {"3.weight": weights["3.weight"].flip(1)}, folder / "broken.safetensors")
    (folder / "net.py").write_text(NET)
    keys = f'task = "{request.param}"\narguments = {{width = {outputs.shape[1]}}}\nimage = {{channels = 1, size = 8}}'
    keys += "\nthreshold = 0.5" * (request.param == "verification")
    (folder / "model.toml").write_text(f'model = "net.py:net"\nweights = "old.safetensors"\n{keys}')
    return SimpleNamespace(name=request.param, folder=folder, card=folder / "model.toml", data=(x, y), width=len(fit.T))


def audited(case):
    picks = sorespot.select(case.card, case.data, budget=5, audit=20, method="margin", out="picks")
    everything = sorespot.select(case.card, case.data, budget="100%", method="margin")
    answers = dict(zip(everything.ids, everything.predicted))
    return {"from_": picks, "labels": {sample: answers[sample] for sample in picks.audit_ids}}


def suite(case):
    return sorespot.generate(case.card, case.data, eps=0.2, limit=6, steps=5, out="suite")


def init(case):
    keys = {"weights": case.folder / "old.safetensors", "arguments": {"width": case.width}, "task": case.name}
    return sorespot.init(f"{case.folder}/net.py:net", case.data, **keys)


# How each command is called, and what must hold of its result.
CALLS = {
    "init": (init, lambda result, case: result.summary["task"] == case.name),
    "check": (lambda case: {}, lambda result, case: result.passed),
    "evaluate": (lambda case: {"require": "accuracy>=0.7"}, lambda result, case: result.low < result.accuracy <= 1),
    "select": (lambda case: {"budget": 7, "reference": case.data}, lambda result, case: len(set(result.ids)) == 7),
    "drift": (lambda case: {"reference": case.data}, lambda result, case: not result.drifted and result.ids),
    "estimate": (audited, lambda result, case: result.low < result.high and result.accuracy > 0.7),
    "compare": (lambda case: {"methods": "margin,nss", "budgets": 9}, lambda result, case: len(result.rows) == 2),
    "generate": (lambda case: {"eps": 0.2, "limit": 6, "steps": 5}, lambda result, case: len(result.ids) > 0),
    "neurons": (lambda case: {"kind": "excitable", "limit": 4}, lambda result, case: len(result.rows) == 64),
    "coverage": (lambda case: {"reference": case.data}, lambda result, case: result.coverage["nbc"] == 0),
    "diagnose": (lambda case: {"effort": 1e-6}, lambda result, case: result.summary["checked"]),
    "repair": (
        lambda case: {"from_": suite(case), "effort": 0.005, "max_drop": 100},
        lambda result, case: "robust_accuracy" in result.after,
    ),
    "scan": (lambda case: {"effort": 1e-6}, lambda result, case: "evaluate" in result.steps),
}


def test_the_suite_has_every_command_that_takes_a_model():
    assert {*CALLS, "replay", "diff", "demo"} == set(COMMANDS)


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
        with pytest.raises(UnsupportedError, match=f"^{option} "):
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
