"""The choice of a device, without a GPU. torch's "meta" device stands for one on which every model fails."""

import os
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from networks import Around
from torch import nn
from torch.nn.utils import prune

import sorespot
from sorespot.core import notices
from sorespot.core.model import Recipe, devices
from sorespot.core.model.exactness import for_gradients_on
from sorespot.core.model.onnx_encoder import runtime_session
from sorespot.core.passes import cluster

pytestmark = pytest.mark.filterwarnings("ignore")
CARD = {"image": {"channels": 1, "size": 28}}
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def useless_gpu(monkeypatch):
    monkeypatch.setattr(devices, "_default_device", lambda: "meta")
    monkeypatch.setattr(devices, "_in_working_order", lambda name: name)


@pytest.fixture
def few(digits):
    return tuple(part[:60] for part in digits.reference)


def test_a_card_without_kernels_is_left_by_default_and_refused_if_asked_for(digits, few, monkeypatch):
    def ones(*shape, device=None, **options):
        if device == "cuda":
            raise RuntimeError(f"{NO_KERNEL}\nCUDA kernel errors might be asynchronously reported")
        return real_ones(*shape, device=device, **options)

    real_ones = torch.ones
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    summary = sorespot.evaluate(digits.card, few).summary
    assert summary["options"]["device"] == "cpu"
    assert summary["not_checked"]["the GPU"].endswith(NO_KERNEL)
    with pytest.raises(sorespot.InputError, match=rf"{NO_KERNEL}\)\. Use `device` cpu"):
        sorespot.evaluate(digits.card, few, device="cuda")


def test_a_model_that_fails_on_the_default_gpu_gets_the_cpus_results_and_the_reason(digits, few, useless_gpu):
    result = sorespot.evaluate(digits.net, few)
    assert result.accuracy == sorespot.evaluate(digits.net, few, device="cpu").accuracy
    assert result.summary["options"]["device"] == "cpu"
    assert "ran on the CPU" in result.summary["not_checked"]["the GPU for LeNet"]
    assert "the GPU for LeNet" in str(result)
    assert not any(weight.is_meta for weight in digits.net.parameters())


def test_a_device_that_was_asked_for_is_never_left(digits, few, useless_gpu):
    with pytest.raises(sorespot.InputError, match=r'LeNet: cannot run on "meta" \(.+\)\. Use `device` cpu'):
        sorespot.evaluate(digits.net, few, device="meta")


@pytest.mark.parametrize("asked", [None, "meta"])
def test_a_model_that_fails_everywhere_gets_the_cpus_error(asked, useless_gpu):
    def broken(x):
        raise ValueError(f"broken on {x.device}")

    with notices.listening(quiet=True) as noticed, pytest.raises(sorespot.InputError, match="broken on cpu"):
        Recipe(Around(nn.Identity(), before=broken), CARD, asked).build()
    assert not noticed.not_checked


def test_a_factory_is_called_once_so_its_weights_are_those_of_a_run_on_the_cpu(useless_gpu):
    Path("net.py").write_text("from torch import nn\nnet = lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 3))")

    def fingerprint(asked):
        torch.manual_seed(0)
        return Recipe("net.py:net", CARD, asked).build().fingerprint

    assert fingerprint(None) == fingerprint("cpu")


def test_an_encoder_keeps_to_the_cpu_if_the_user_asked_for_it(digits, few, useless_gpu):
    def told(**device):
        encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 16))
        return sorespot.drift(digits.card, few[0], reference=few, encoder=encoder, **device).summary["not_checked"]

    assert "the GPU for Sequential" in told()
    assert not [check for check in told(device="cpu") if "GPU" in check]


def test_a_model_that_is_handed_on_starts_no_other_device(digits, few, monkeypatch):
    monkeypatch.setattr(devices, "_default_device", lambda: pytest.fail("a GPU was looked for"))
    assert sorespot.evaluate(digits.subject, few).summary["options"]["device"] == "cpu"


def test_quantised_layers_never_reach_a_gpu():
    net = nn.Sequential(nn.Flatten(), nn.Linear(784, 3))
    dynamic = torch.ao.quantization.quantize_dynamic(net)
    traced = torch.jit.trace(dynamic, torch.rand(1, 1, 28, 28))
    for module in (dynamic, traced, torch.jit.freeze(traced.eval()), Around(traced)):
        with pytest.raises(RuntimeError, match="quantised layers only on a CPU"):
            devices.copied(module, "meta")
    assert devices.copied(net, "meta")[1].weight.is_meta


@pytest.mark.parametrize(
    "computed",
    [nn.utils.weight_norm, nn.utils.spectral_norm, lambda layer: prune.l1_unstructured(layer, "weight", 0.5)],
    ids=["weight_norm", "spectral_norm", "pruning"],
)
def test_a_module_with_a_computed_weight_is_copied(computed):
    net = computed(nn.Linear(4, 3)).eval()
    x = torch.rand(2, 4)
    net.kept = [expected := net(x)]
    twin = devices.copied(net)
    assert torch.equal(twin(x), expected)
    for weight in twin.parameters():
        weight.data += 1
    assert not torch.equal(twin(x), expected)
    assert torch.equal(net(x), expected)


def test_a_module_with_weight_norm_is_repaired(few):
    net = nn.Sequential(nn.Flatten(), nn.utils.weight_norm(nn.Linear(784, 10)))
    tests = sorespot.generate(
        net, (few[0], net(torch.tensor(few[0]) / 255).argmax(1).numpy()), eps=0.1, limit=4, out="tests"
    )
    assert sorespot.repair(net, few, from_=tests, effort=0.001, max_drop=100).summary["steps"]


class RuntimeException(Exception):
    """ONNX Runtime's, which is no RuntimeError."""


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"),
        RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("GET was unable to find an engine to execute this computation"),
        RuntimeError("CUDA error: out of memory"),
        RuntimeException("[ONNXRuntimeError] : 6 : Failed to allocate memory for requested buffer of size 822083584"),
    ],
)
def test_each_librarys_lack_of_memory_halves_the_batch(error, few, tmp_path, monkeypatch):
    def small_memory(x):
        if len(x) > 20:
            raise error
        return x

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    net = Around(nn.Sequential(nn.Flatten(), nn.Linear(784, 10)), before=small_memory)
    result = sorespot.select(net, few[0], method="gini", batch_size=32)
    assert result.summary["options"]["batch_size"] == 16


def test_other_errors_are_no_lack_of_memory():
    assert not devices.is_out_of_memory(RuntimeError("CUDA error: an illegal memory access was encountered"))
    assert not devices.is_out_of_memory(sorespot.InputError("out of memory.png: no such file."))


def test_a_lack_of_memory_is_not_taken_for_a_lack_of_gradients():
    def no_room(_):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")

    def hooked(z):
        if z.requires_grad:
            z.register_hook(no_room)
        return z

    with pytest.raises(sorespot.InputError, match=r"out of memory \(.*CUBLAS_STATUS_ALLOC_FAILED"):
        sorespot.check(Around(nn.Sequential(nn.Flatten(), nn.Linear(784, 3)), hooked), card=CARD)


def test_attention_is_differentiated_with_the_math_kernel_on_a_gpu():
    def fused():
        kernels = torch.backends.cuda
        return kernels.flash_sdp_enabled() or kernels.mem_efficient_sdp_enabled() or kernels.cudnn_sdp_enabled()

    with for_gradients_on(torch.device("cuda"), is_recurrent=False):
        assert not fused() and torch.backends.cuda.math_sdp_enabled()
    with for_gradients_on(torch.device("cpu"), is_recurrent=False):
        assert fused()


def test_cublas_has_its_setting_before_the_first_work_on_a_gpu(monkeypatch):
    def ones(*shape, device):
        seen.append(os.environ.get("CUBLAS_WORKSPACE_CONFIG"))
        warnings.warn("this operation is not deterministic because it uses CuBLAS", stacklevel=1)
        return torch.zeros(*shape)

    seen = []
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    monkeypatch.setattr(torch, "ones", ones)
    with warnings.catch_warnings(action="error"):
        devices.chosen_device("cuda")
    assert seen == [":4096:8"]


@pytest.mark.parametrize(
    ("installed", "loaded", "reason"),
    [([], [], "needs the package onnxruntime-gpu"), (["CUDAExecutionProvider"], [], "CUDA and cuDNN libraries")],
)
def test_onnx_runtime_never_leaves_the_gpu_in_silence(installed, loaded, reason, monkeypatch):
    runtime = pytest.importorskip("onnxruntime")
    monkeypatch.setattr(runtime, "get_available_providers", lambda: installed)
    monkeypatch.setattr(runtime, "InferenceSession", lambda *_, **__: SimpleNamespace(get_providers=lambda: loaded))
    placement = devices.Placement("model.onnx", None)
    placement.device = "cuda:0"
    with notices.listening(quiet=True) as noticed:
        placement.tried(lambda device: runtime_session(b"", torch.device(device)))
    assert placement.device == "cpu" and reason in noticed.not_checked["the GPU for model.onnx"]


def test_onnx_runtime_does_not_time_its_kernels(monkeypatch):
    def session(model, options, providers, **_):
        name, settings = providers[0]
        return SimpleNamespace(get_providers=lambda: [name], options=options, settings=settings)

    runtime = pytest.importorskip("onnxruntime")
    monkeypatch.setattr(runtime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(runtime, "InferenceSession", session)
    made = runtime_session(b"", torch.device("cuda:1"))
    assert made.options.use_deterministic_compute
    assert made.settings == {"device_id": 1, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}


def _from_a_worker(monkeypatch, recipe):
    shared = lambda subject, source, rows: {"row": rows}, SimpleNamespace(skipped={}, cut=set()), [np.arange(2)]
    monkeypatch.setattr(cluster, "import_extra", lambda *_: SimpleNamespace(get=lambda value: value))
    monkeypatch.setattr(cluster, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    return cluster._Worker("classification", recipe, shared)({"chunk": np.array([0])})["records"][0]


def test_the_driver_tells_that_a_worker_left_its_gpu(digits, useless_gpu, monkeypatch):
    sent = _from_a_worker(monkeypatch, Recipe(digits.net, CARD))
    with notices.listening(quiet=True) as noticed:
        assert cluster._received(sent)["row"].tolist() == [0, 1]
    assert "ran on the CPU" in noticed.not_checked["the GPU for LeNet"]
    with pytest.raises(sorespot.InputError, match="cannot run on"):
        cluster._received(_from_a_worker(monkeypatch, Recipe(digits.net, CARD, "meta")))


def test_workers_use_their_gpus_unless_the_model_left_the_drivers(digits, monkeypatch):
    monkeypatch.setattr(devices, "_default_device", lambda: "cpu")
    assert cluster._workers_device(None, digits.subject, has_gpus=True) is None
    monkeypatch.setattr(cluster, "chosen_device", lambda _: "cuda:0")
    assert cluster._workers_device(None, digits.subject, has_gpus=True) == "cpu"
