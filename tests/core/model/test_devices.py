import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import every_command
import numpy as np
import pytest
import torch
from networks import Around
from torch import nn

import sorespot
from sorespot.core.model import devices
from sorespot.core.passes import cluster

is_repeatable = torch.are_deterministic_algorithms_enabled
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def test_cuda_is_chosen_where_present_and_refused_where_not(monkeypatch):
    with pytest.raises(sorespot.InputError, match="--device cpu"):
        devices.chosen_device("cuda:99")
    asked = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda *shape, device: asked.append(device) or torch.zeros(shape))
    devices.chosen_device()
    assert asked == ["cuda"]


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.10", reason="the pretend GPU needs a newer torch")
def test_every_command_keeps_its_tensors_on_a_pretend_gpu(backdoored_digits, backdoored_voices, tmp_path, monkeypatch):
    def run(name, world):
        (tmp_path / name).mkdir()
        np.savez(tmp_path / name / "data.npz", x=world.clean[0][:120], y=world.clean[1][:120])
        subprocess.run([sys.executable, every_command.__file__, world.card, "data.npz"], cwd=name, check=True)

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with ThreadPoolExecutor() as both:
        list(both.map(run, ("digits", "voices"), (backdoored_digits, backdoored_voices)))


def test_running_out_of_memory_halves_the_batch(digits, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def small_memory(x):
        if len(x) > 20:
            raise torch.OutOfMemoryError
        return x

    result = sorespot.select(Around(digits.net, before=small_memory), digits.pool[0], method="gini", batch_size=64)
    assert result.summary["options"]["batch_size"] == 16
    assert result.ids == sorespot.select(digits.net, digits.pool[0], method="gini").ids


@needs_cuda
@pytest.mark.parametrize("world", ["backdoored_digits", "backdoored_voices"])
def test_every_command_on_cuda(request, world):
    backdoored = request.getfixturevalue(world)
    every_command.run_all(backdoored.card, backdoored.clean, "cuda")


@needs_cuda
def test_an_lstm_has_gradients_on_cuda_and_stays_where_it_was():
    net = nn.Sequential(
        Around(nn.LSTM(10, 7, batch_first=True), lambda out: out[0][:, -1], lambda x: x.view(len(x), -1, 10)),
        nn.Linear(7, 3),
    )
    seeds = np.random.default_rng(0).uniform(-1, 1, (4, 50))
    assert sorespot.generate(net, seeds, sample_rate=50, device="cuda").summary["search"] == "race"
    assert not next(net.parameters()).is_cuda


@needs_cuda
def test_cuda_repeats_itself_and_agrees_with_the_cpu(digits, tmp_path, monkeypatch):
    def run(device, name):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"cache-{name}"))
        picks = sorespot.select(digits.card, digits.pool[0], reference=digits.reference, budget=40, device=device)
        tests = sorespot.generate(digits.card, digits.reference, eps=0.1, limit=40, device=device, out=name)
        return picks.ids, tests, sorespot.evaluate(digits.card, digits.pool, device=device).accuracy

    (picks, tests, accuracy), again, on_the_cpu = run("cuda", "first"), run("cuda", "second"), run("cpu", "third")
    assert picks == again[0] and np.array_equal(tests.x, again[1].x)
    assert len(set(picks) & set(on_the_cpu[0])) >= 38 and accuracy == on_the_cpu[2]
    assert sorespot.replay(digits.card, tests, device="cpu").failed == tests.ids != ()


SETTINGS_SCRIPT = """
import os, sys, torch
from sorespot.core.model.exactness import exact_on

def settings():
    cudnn = torch.backends.cudnn
    precisions = [one.fp32_precision for one in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn)]
    return *precisions, cudnn.benchmark, torch.are_deterministic_algorithms_enabled(), dict(os.environ)

torch.backends.cudnn.benchmark = True
for callers in ("torch.set_float32_matmul_precision('high')", "torch.backends.cudnn.conv.fp32_precision = 'ieee'"):
    exec(callers)
    before = settings()
    with exact_on("cuda"):
        assert settings()[:5] == ("ieee", "ieee", "ieee", False, True), settings()[:5]
    assert settings() == before, (before[:5], settings()[:5])
"""


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="this torch has only the old switch")
def test_a_gpu_runs_without_tf32_however_the_caller_asked_for_it_and_the_settings_are_put_back():
    subprocess.run([sys.executable, "-c", SETTINGS_SCRIPT], check=True)


def test_a_result_from_a_gpu_is_saved_with_repeatable_kernels(digits, monkeypatch):
    result, seen = sorespot.check(digits.card, digits.reference, device="cpu"), []
    result.summary["options"]["device"] = "cuda"
    monkeypatch.setattr("sorespot.core.runs.result.write_folder", lambda *_: seen.append(is_repeatable()))
    result.save("run")
    assert seen == [True] and not is_repeatable()


def test_a_clusters_worker_on_a_gpu_uses_repeatable_kernels(monkeypatch):
    worker, seen = object.__new__(cluster._Worker), []
    vars(worker).update(_subject=SimpleNamespace(device="cuda"), _job=None, _source=None, _chunks=[np.arange(2)])
    worker._not_checked = {}
    monkeypatch.setattr(cluster, "run_chunk", lambda *_: seen.append(is_repeatable()) or {})
    worker({"chunk": np.array([0])})
    assert seen == [True] and not is_repeatable()
