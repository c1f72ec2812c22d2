import errno
import json
import multiprocessing
import os
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from scripted import numbered

import sorespot
from sorespot import InputError
from sorespot.cli import main
from sorespot.core import store
from sorespot.core.runs.folder import new_folder, read_run, write_folder


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("accident", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_accident_while_writing_loses_nothing(tmp_path, accident):
    def files():
        yield "a.txt", b"new"
        raise accident

    write_folder(tmp_path / "run", [("a.txt", b"old")])
    before = contents(tmp_path)
    with pytest.raises((KeyboardInterrupt, InputError)):
        write_folder(tmp_path / "run", files(), overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("owner", "step"), [(Path, "write_bytes"), (Path, "rename"), (shutil, "rmtree")])
def test_ctrl_c_while_overwriting_leaves_one_whole_run_and_says_which(tmp_path, monkeypatch, owner, step):
    np.savez("data.npz", x=numbered(4), y=[0, 1, 0, 1])
    Path("s.csv").write_text("id,1\n0,0.1\n1,0.9\n2,0.2\n3,0.8")
    write_folder(run := tmp_path / "runs/run", [("old.txt", b"old")])
    act = getattr(owner, step)

    def pressed(*arguments, **options):
        signal.raise_signal(signal.SIGINT)
        return act(*arguments, **options)

    monkeypatch.setattr(owner, step, pressed)
    outcome = CliRunner().invoke(main, ["evaluate", "predictions:s.csv", "data.npz", "--out", str(run), "--overwrite"])
    assert outcome.exit_code == 130 and list(run.parent.iterdir()) == [run]
    assert set(contents(run)) == {"checksums.json", *json.loads((run / "checksums.json").read_text())}
    assert ("untouched" in outcome.stderr) == (run / "old.txt").exists() == (step == "write_bytes")
    assert ("holds this run's results" in outcome.stderr) == (run / "summary.json").exists()


def test_control_characters_in_class_names_go_through_label_studio_and_back(digits):
    names = [f"bell{chr(code)}s" for code in (1, 2, 7, 8, 11, 12, 14, 27, 31, 0xFFFF)]
    sorespot.select(digits.card, digits.pool[0][:20], method="gini", budget=5, classes=names, out="run")
    offered = [one.get("value") for one in ElementTree.parse("run/label-studio/config.xml").iter("Choice")]
    tasks = json.loads(Path("run/label-studio/selection-tasks.json").read_text())
    assert {task["predictions"][0]["result"][0]["value"]["choices"][0] for task in tasks} <= set(offered)
    x, y = (values[:60] for values in digits.reference)
    answers = {str(row): offered[label] for row, label in enumerate(y)}
    by_answers = sorespot.evaluate(digits.card, x, labels=answers, classes=names)
    assert by_answers.accuracy == sorespot.evaluate(digits.card, (x, y)).accuracy


def test_only_an_untouched_run_is_replaced(tmp_path):
    run = tmp_path / "run"
    write_folder(run, [("a.txt", b"old")])
    with pytest.raises(InputError, match="already holds"):
        write_folder(run, [])
    write_folder(run, [("sub/b.txt", b"new")], overwrite=True)
    assert set(contents(tmp_path)) == {"run/sub/b.txt", "run/checksums.json"}
    for name, cause in (("mine.csv", "added"), ("sub/b.txt", "changed")):
        (run / name).write_text("answers")
        with pytest.raises(InputError, match=cause):
            write_folder(run, [], overwrite=True)
        (run / name).unlink()
    with pytest.raises(InputError, match="not a run folder"):
        write_folder(tmp_path, [], overwrite=True)


def test_collected_answers_are_never_dropped(digits):
    def select(labels):
        return sorespot.select(digits.card, digits.pool, method="gini", labels=labels, out="run", overwrite=True)

    select({"0": "1"})
    assert select(["run/labelled.csv", {"1": "2"}]).summary["answered"] == 2
    with pytest.raises(InputError, match="holds answers"):
        select({"1": "2"})


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "summary.json").write_text('{"format": 99, "command": "select"}')
    with pytest.raises(InputError, match="newer sorespot"):
        read_run(tmp_path, "select")


def test_the_cache_is_bounded_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("SORESPOT_CACHE_GB", str(30_000 / 2**30))
    for key in "abcdef":
        store.remember(key, {"x": np.zeros(1000)})
    assert sum(map(store.holds, "abcdef")) == 3
    for path in tmp_path.rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:99])
    assert all(store.recall(key) is None for key in "abcdef")


def test_runs_that_start_together_get_their_own_folders():
    assert len({new_folder("select") for _ in range(5)}) == 5


def test_the_draft_of_a_killed_run_is_cleared_away_and_a_live_one_is_not(tmp_path):
    def killed():
        yield "a.txt", b"half"
        os._exit(1)

    def interleaved():
        yield "a.txt", b"first"
        write_folder(tmp_path / "inner", [("a.txt", b"second")])

    process = multiprocessing.get_context("fork").Process(target=write_folder, args=(tmp_path / "dead", killed()))
    process.start()
    process.join()
    assert len(list(tmp_path.iterdir())) == 1
    write_folder(tmp_path / "outer", interleaved())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["inner", "outer"]
    assert (tmp_path / "outer/a.txt").read_bytes() == b"first"
