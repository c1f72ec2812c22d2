"""Windows, Macs and stale drivers, by imitation."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import mslex
import numpy as np
import pytest
import torch
from networks import Around

import sorespot
from sorespot.core.runs import folder, label_studio
from sorespot.core.runs.report import command_line


def test_a_driver_that_is_too_old_is_never_started(digits, monkeypatch):
    def stale(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name in ("_lazy_init", "get_rng_state"):
        monkeypatch.setattr(torch.cuda, name, stale)
    noisy, before = Around(digits.net, lambda z: z + 0.01 * torch.randn_like(z)), torch.get_rng_state()
    assert sorespot.evaluate(noisy, tuple(part[:50] for part in digits.reference)).accuracy > 0.8
    assert torch.equal(before, torch.get_rng_state())


def test_mps_is_refused_by_name(digits):
    with pytest.raises(sorespot.InputError, match=r'"mps" is not supported.*`device` cpu'):
        sorespot.check(digits.card, device="mps")


def test_a_passing_diff_passes_in_an_old_code_page(digits):
    np.savez("猫.npz", x=digits.reference[0], y=digits.reference[1])
    command = ["diff", digits.card, digits.card, "猫.npz", "--out", "猫", "--junit", "diff.xml"]
    done = subprocess.run(
        [sys.executable, "-m", "sorespot", *command],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert done.returncode == 0 and b"(95%: -0." in done.stdout and b"\\u732b" in done.stdout
    suite = ElementTree.parse("diff.xml").getroot()
    assert 0 < float(suite.get("time")) == pytest.approx(sum(float(case.get("time")) for case in suite), abs=0.01)


def test_a_command_is_quoted_for_windows(monkeypatch):
    words = ["sorespot", r"C:\My Photos\a.csv", r"runs\one", "accuracy>=90%", "a&calc"]
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        line = command_line(words)
    assert line.startswith(r'sorespot "C:\My Photos\a.csv" runs\one ') and mslex.split(line) == words


@pytest.mark.parametrize("fails", [False, True])
def test_the_current_folder_is_filled_without_being_renamed(monkeypatch, fails):
    def rename(self, to):
        if self == Path.cwd() or (fails and self.name == "new.csv"):
            raise PermissionError(13, "being used by another process")
        return os.replace(self, to)  # noqa: PTH105

    Path("run").mkdir()
    monkeypatch.chdir("run")
    monkeypatch.setattr(Path, "rename", rename)
    folder.write_folder(Path(), [("old.csv", b"1")])
    if fails:
        with pytest.raises(sorespot.InputError, match="Nothing was changed"):
            folder.write_folder(Path(), [("new.csv", b"2")], overwrite=True)
    else:
        folder.write_folder(Path(), [("new.csv", b"2")], overwrite=True)
    assert {path.name for path in Path().iterdir()} == {"checksums.json", "old.csv" if fails else "new.csv"}


def test_windows_words_for_too_little_memory_halve_the_batch(digits):
    def small_memory(x):
        if len(x) > 20:
            raise RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes.")
        return x

    result = sorespot.select(Around(digits.net, before=small_memory), digits.pool[0][:90], method="gini", batch_size=64)
    assert result.summary["options"]["batch_size"] == 16


def test_label_studios_tasks_are_split_below_its_limit(digits, monkeypatch):
    monkeypatch.setattr(label_studio, "_MOST_BYTES", 20_000)
    picks = sorespot.select(digits.card, digits.pool[0], budget=60, method="gini", out="run")
    files = list(Path("run/label-studio").glob("*-tasks.json"))
    assert len(files) > 1 and all(file.stat().st_size <= 20_002 for file in files)
    assert sorted(t["data"]["sample_id"] for file in files for t in json.loads(file.read_bytes())) == sorted(picks.ids)
