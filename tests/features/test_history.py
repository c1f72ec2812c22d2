import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import rows_of
from released import project

import sorespot
from sorespot.core.runs.measures import measures_of

DOCS = Path(__file__).parents[2] / "docs"


def test_each_run_has_its_measures_and_what_changed(digits, backdoored_digits, cli):
    shutil.copytree(digits.folder / "images", "first", copy_function=shutil.copy)
    shutil.copytree(digits.folder / "images", "checkout", copy_function=shutil.copy)
    weeks = [(digits.card, "first"), (digits.card, "checkout"), (backdoored_digits.card, "first")]
    weeks.append((backdoored_digits.card, digits.folder / "pool.npz"))
    results = [
        sorespot.evaluate(*week, require="accuracy>=0.85", out=f"runs/{9 - at}") for at, week in enumerate(weeks)
    ]
    output = cli("history", "runs", "--out", "runs/history").output
    rows = [row for row in rows_of("runs/history/history.csv") if row["measure"] == "accuracy"]
    assert [row["run"] for row in rows] == ["runs/9", "runs/8", "runs/7", "runs/6"]
    for row, result in zip(rows, results):
        assert [float(row[key]) for key in ("value", "low", "high")] == pytest.approx(
            [result.accuracy, result.low, result.high]
        )
    marks = [row["passed"] + row["model_changed"] + row["data_changed"] for row in rows]
    assert marks == ["100", "100", "110", "001"] and "The latest failed for: evaluate" in output
    assert len(sorespot.history("runs").runs) == 4


def test_runs_of_earlier_releases_are_listed_and_a_strangers_summary_is_told():
    shutil.copytree(Path(project.__file__).with_name("format-2"), "old")
    Path("old/other").mkdir()
    Path("old/other/summary.json").write_text("[]")
    result = sorespot.history("old", out="history")
    assert len(result.runs) == len(list(Path("old").rglob("summary.json"))) - 1
    assert result.summary["not_checked"].keys() == {"folders", "times"}
    assert [run.data_changed for run in result.runs if run.command == "select"][1:] == [None, None]


def test_a_folder_without_runs_is_refused():
    with pytest.raises(sorespot.InputError, match="holds no run"):
        sorespot.history()


def test_measures_are_flat_and_their_names_are_safe():
    summary = {"format": 2, "accuracy": 0.9, "low": 0.8, "high": 1, "passed": False, "guess": None, "verdict": "worse"}
    summary |= {"recall": {"a/b": 0.1, "a.b": 0.2, "dög": 0.3}, "steps": {"diff": {"change": 0.5, "low": 0.25}}}
    assert measures_of(json.loads(json.dumps(summary))) == {
        **{"accuracy": 0.9, "accuracy_low": 0.8, "accuracy_high": 1, "passed": 0},
        **{"recall/a_b": 0.1, "recall/a_b_": 0.2, "recall/dög": 0.3, "diff/change": 0.5, "diff/change_low": 0.25},
    }


@pytest.mark.slow
def test_the_recipe_for_mlflow_runs(digits, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').resolve()}")
    mlflow = pytest.importorskip("mlflow")
    shutil.copytree(digits.folder, ".", dirs_exist_ok=True)
    Path("images").rename("test")
    recipe = re.search(r"```python\n(import mlflow.*?)```", (DOCS / "guides/team.md").read_text("utf-8"), re.S)[1]
    exec(recipe, names := {})
    run = mlflow.get_run(mlflow.last_active_run().info.run_id)
    assert run.data.metrics == names["result"].measures and "recall/7" in run.data.metrics
    assert "sorespot/report.html" in [
        one.path for one in mlflow.MlflowClient().list_artifacts(run.info.run_id, "sorespot")
    ]


def test_fewer_judged_inputs_are_other_data_and_a_wait_for_labels_is_no_failure(digits, backdoored_digits):
    names = [
        row["id"]
        for row in sorespot.evaluate(digits.card, digits.folder / "images").table("predictions").to_dict("records")
    ]
    for at, known in enumerate((names, names[::2])):
        answers = {name: Path(name).parent.name for name in known}
        sorespot.evaluate(digits.card, _without_labels(digits, names), labels=answers, out=f"runs/{at}")
    sorespot.diff(digits.card, backdoored_digits.card, "listed.csv", tolerance=0, out="runs/diff")
    result = sorespot.history("runs")
    assert [run.data_changed for run in result.runs[:2]] == [False, True]
    assert result.runs[2].awaits_labels and "failed" not in str(result)


def _without_labels(digits, names):
    if not Path("listed.csv").exists():
        Path("listed.csv").write_text(
            "id,path\n" + "".join(f"{name},{digits.folder}/images/{name}\n" for name in names)
        )
    return "listed.csv"
