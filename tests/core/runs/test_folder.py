import errno
import multiprocessing
import os

import numpy as np
import pytest

import sorespot
from sorespot import InputError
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
