"""Every task and command on CUDA, twice, against the CPU's results. PRETEND_GPU=1 runs them on the pretend one."""

import os
import subprocess
import sys
from contextlib import nullcontext
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from blocks import Blocks, ByColour, export, written
from task_cases import CALLS, EXAMPLES, case_of

import sorespot
from sorespot.core.model import budget
from sorespot.core.task import task_named
from sorespot.tasks import TASKS

if PRETENDS := bool(os.environ.get("PRETEND_GPU")):
    import pretend_gpu

on_a_gpu = pytest.mark.skipif(not (PRETENDS or torch.cuda.is_available()), reason="no CUDA device")
VERDICTS = ("passed", "status", "verdict", "drifted", "accuracy", "map50", "misclassified_seeds")


@pytest.fixture(scope="module", params=[name for name in TASKS if name in EXAMPLES])
def case(request, tmp_path_factory):
    return case_of(request.param, tmp_path_factory.mktemp("task"))


@pytest.fixture
def agreed(tmp_path, monkeypatch):
    """Gives the GPU's result, once it has repeated itself and agreed with the CPU."""
    numbers = count()

    def run(command, device, arguments, options):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"cache-{next(numbers)}"))
        with pretend_gpu.Placement() if device == "pretend" else nullcontext():
            result = getattr(sorespot, command)(*arguments, **options, device=device, quiet=True)
            folder = result.save(f"run-{next(numbers)}")
        assert result.summary["options"]["device"].startswith(device)
        return result, {file.name: file.read_bytes() for file in folder.iterdir() if file.suffix in (".csv", ".png")}

    def compared(command, *arguments, **options):
        gpu = "pretend" if PRETENDS else "cuda"
        (result, files), (on_the_cpu, _) = (run(command, device, arguments, options) for device in (gpu, "cpu"))
        assert PRETENDS or files == run(command, gpu, arguments, options)[1]
        for key in result.summary.keys() & VERDICTS:
            assert result.summary[key] == pytest.approx(on_the_cpu.summary[key], abs=1e-4), key
        if command == "select":
            assert np.isin(result.ids, on_the_cpu.ids).mean() >= 0.95
        if command == "generate":
            replayed = sorespot.replay(arguments[0], result, card=options.get("card"), device="cpu")
            files = dict.fromkeys(test.partition(" #")[0] for test in replayed.failed)  # a detector fails by object
            assert tuple(files) == result.ids != ()
        return result

    return compared


@on_a_gpu
@pytest.mark.parametrize("command", [command for command in CALLS if command != "init"])
def test_a_command(case, command, agreed):
    if command in task_named(case.name).cannot:
        pytest.skip("the task lacks it")
    options, holds = CALLS[command]
    assert holds(agreed(command, case.card, case.data, **options(case)), case)


@on_a_gpu
def test_a_broken_model_fails_the_gate(case, agreed):
    assert agreed("diff", case.card, case.folder / "broken.safetensors", case.data).verdict == "worse"


@on_a_gpu
@pytest.mark.parametrize("cosines", [(0, 0.01), (0.99, 1)], ids=["repeated shots", "new scenes"])
def test_a_large_models_ranking(case, cosines, agreed, monkeypatch):
    monkeypatch.setattr(budget, "LARGE_PASS_VALUES", 0)
    monkeypatch.setattr("sorespot.features.select.embedding_signals._SCENE_COSINES", cosines)
    monkeypatch.setattr("sorespot.core.neural.neighbours.EXACT_PAIRS", 0)
    x, y = case.data
    assert len(agreed("select", case.card, x[1::2], reference=(x[::2], y[::2]), budget=20).ids) == 20


@on_a_gpu
@pytest.mark.parametrize("bound", [{"eps": 0.2}, {"natural": True}], ids=["radius", "natural"])
def test_a_large_models_search_and_hardening(digits, bound, agreed, monkeypatch):
    monkeypatch.setattr(budget, "LARGE_PASS_VALUES", 0)
    monkeypatch.setattr("sorespot.features.repair.depths._MANY_WEIGHTS", 0)
    tests = agreed("generate", digits.card, digits.reference, limit=12, **bound)
    assert agreed("repair", digits.card, digits.reference, from_=tests, effort=0.002, max_drop=100).summary["steps"]


@on_a_gpu
@pytest.mark.parametrize("command", ["check", "evaluate", "select", "generate", "diff", "scan"])
def test_a_detector(command, agreed, tmp_path):
    drawn = Blocks.drawn(tmp_path / "blocks")
    labels, card = written(drawn.folder / "labels.json", drawn.coco()), {"task": "detection", "image": {"size": 64}}
    if command == "diff":
        if not PRETENDS and "CUDAExecutionProvider" not in pytest.importorskip("onnxruntime").get_available_providers():
            pytest.skip("this ONNX Runtime has no CUDA")
        assert not agreed(command, export("old.onnx"), export("new.onnx", names=["green", "red"]), labels).passed
    else:
        options = {"scan": {"effort": 0.05}, "generate": {"natural": True, "limit": 20}}.get(command, {})
        card |= {"classes": ["red", "green"]} | ({"threshold": 0.5} if command == "generate" else {})
        assert agreed(command, ByColour(), labels, card=card, **options).passed


@on_a_gpu
@pytest.mark.skipif(PRETENDS, reason="only CUDA pins memory")
def test_batches_are_pinned(digits):
    source = sorespot.core.data.open_data(digits.reference, digits.subject.medium)
    batches = list(source.batches(np.arange(40), 16, pinned=True))
    assert all(batch.x.is_pinned() for batch in batches)
    assert torch.equal(torch.cat([batch.x for batch in batches]), source.read(np.arange(40)).x)


@pytest.mark.slow
@pytest.mark.skipif(PRETENDS or torch.__version__ < "2.10", reason="the pretend GPU needs a newer torch")
def test_all_of_it_on_the_pretend_gpu():
    command = [sys.executable, "-m", "pytest", "-q", __file__, Path(__file__).with_name("test_leaving_cuda.py")]
    subprocess.run(command, env=os.environ | {"PRETEND_GPU": "1"}, cwd=Path(__file__).parents[2], check=True)
