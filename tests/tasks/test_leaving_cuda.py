"""Ordinary models that fail on CUDA run on the CPU, and say why. PRETEND_GPU=1 runs them on the pretend one."""

import copy
import os
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from blocks import Blocks, ByColour, written
from networks import Around
from torch import nn
from torch.ao import quantization

import sorespot
from sorespot.core.model import devices

if PRETENDS := bool(os.environ.get("PRETEND_GPU")):
    import pretend_gpu

GPU = "pretend" if PRETENDS else "cuda"
pytestmark = [
    pytest.mark.skipif(not (PRETENDS or torch.cuda.is_available()), reason="no CUDA device"),
    pytest.mark.filterwarnings("ignore"),
]
only_cuda = pytest.mark.skipif(PRETENDS, reason="the pretend GPU has no limit of memory, and runs no TorchScript")
EXAMPLE = torch.rand(4, 1, 28, 28, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def on_the_gpu(monkeypatch):
    """Runs a command on the default device, which is the GPU."""

    def run(command, *arguments, **options):
        with pretend_gpu.Placement() if PRETENDS else nullcontext():
            return getattr(sorespot, command)(*arguments, **options, quiet=True)

    monkeypatch.setattr(devices, "_default_device", lambda: GPU)
    return run


@pytest.fixture
def few(digits):
    return tuple(part[:100] for part in digits.reference)


def reasons(result):
    return {check: reason for check, reason in result.summary["not_checked"].items() if "the GPU" in check}


class WithAPlainTensor(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net
        self.gain = torch.ones(1, 28, 28)

    def forward(self, x):
        return self.net(x * self.gain)


def through_numpy(net):
    return Around(net, before=lambda x: torch.from_numpy(x.detach().numpy().clip(0, 1)))


def static_int8(net):
    wrapped = quantization.QuantWrapper(nn.Sequential(nn.Flatten(), nn.Linear(784, 10))).eval()
    wrapped.module[1].weight.data = torch.autograd.functional.jacobian(net, EXAMPLE[:1]).reshape(10, -1)
    wrapped.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    prepared = quantization.prepare(wrapped)
    prepared(EXAMPLE)
    return quantization.convert(prepared)


def traced(net):
    torch.jit.trace(net, EXAMPLE).save("traced.pt")
    return "traced.pt"


AWKWARD = {
    "a plain tensor": WithAPlainTensor,
    "numpy": through_numpy,
    "dynamic int8": quantization.quantize_dynamic,
    "static int8": static_int8,
    "a trace in int8": lambda net: traced(static_int8(net)),
    "a trace that names the cpu": lambda net: traced(Around(net, lambda z: z + torch.zeros(z.shape, device="cpu"))),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_a_model_that_cannot_run_there(kind, digits, few, on_the_gpu):
    model = AWKWARD[kind](digits.net)
    result = on_the_gpu("evaluate", model, few, allow_chance=True)
    assert result.summary["options"]["device"] == "cpu" and len(reasons(result)) == 1
    assert result.accuracy == sorespot.evaluate(model, few, allow_chance=True, device="cpu").accuracy
    with pytest.raises(sorespot.InputError, match=rf'cannot run on "{GPU}.*Use `device` cpu'):
        on_the_gpu("evaluate", model, few, device=GPU)
    assert all(weight.is_cpu for weight in digits.net.parameters())


def test_a_model_with_weight_norm_stays_there(digits, few, on_the_gpu):
    net = copy.deepcopy(digits.net)
    nn.utils.weight_norm(net.conv2)
    tests = on_the_gpu("generate", net, few, eps=0.2, limit=6, out="tests")
    repaired = on_the_gpu("repair", net, few, from_=tests, effort=0.001, max_drop=100)
    assert repaired.summary["options"]["device"].startswith(GPU) and repaired.summary["steps"]


def test_a_module_without_weights_keeps_nothing_from_the_gpu(few, on_the_gpu):
    class Remembering(nn.Module):
        mask = None

        def forward(self, x):
            if self.mask is None:
                self.mask = torch.ones_like(x[:1])
            return (x * self.mask).flatten(1)[:, 400:410]

    net = Remembering()
    assert not reasons(on_the_gpu("select", net, few[0], method="gini"))
    assert net.mask is None


@pytest.mark.parametrize("awkward", ["old", "new"])
def test_the_two_models_of_a_diff_may_be_on_two_devices(awkward, digits, few, on_the_gpu):
    worse = copy.deepcopy(digits.net)
    worse.fc2.bias.data[3] += 30
    old, new = WithAPlainTensor(digits.net), WithAPlainTensor(worse)
    (new if awkward == "old" else old).gain = 1
    result = on_the_gpu("diff", old, new, few)
    expected = sorespot.diff(old, new, few, device="cpu")
    assert len(reasons(result)) == 1 and result.verdict == "worse"
    assert result.regressed == expected.regressed and next(iter(result.layers)) == "net.fc2"
    with pretend_gpu.Placement() if PRETENDS else nullcontext():
        assert (result.save("run") / "report.html").exists()


@pytest.mark.parametrize("awkward", ["model", "encoder"])
@pytest.mark.parametrize("command", ["select", "estimate", "drift", "compare"])
def test_a_model_and_its_encoder_may_be_on_two_devices(command, awkward, digits, few, on_the_gpu):
    parts = {"model": digits.net, "encoder": nn.Sequential(nn.Flatten(), nn.Linear(784, 16))}
    parts[awkward] = WithAPlainTensor(parts[awkward])
    pool = digits.pool[0][:60]
    options = {"reference": few, "encoder": parts["encoder"]}
    if command == "compare":
        pool = pool, digits.pool[1][:60]
    result = on_the_gpu(command, parts["model"], pool, **options)
    assert list(reasons(result)) == ["the GPU for WithAPlainTensor"]
    assert result.summary["options"]["device"].startswith("cpu" if awkward == "model" else GPU)


def test_predictions_follow_their_encoder(digits, few, on_the_gpu):
    rows = [f"{row},{label},0.9" for row, label in enumerate(few[1])]
    Path("answers.csv").write_text("\n".join(["id,predicted,confidence", *rows]))
    encoder = WithAPlainTensor(nn.Sequential(nn.Flatten(), nn.Linear(784, 16)))
    result = on_the_gpu("select", "predictions:answers.csv", few[0], encoder=encoder, budget=5)
    assert list(reasons(result)) == ["the GPU for WithAPlainTensor"] and len(result.ids) == 5


def test_init_writes_the_card_of_such_a_model(digits, few, on_the_gpu):
    code = "from torch import nn\n\nclass Net(nn.Linear):\n    def __init__(self):\n        super().__init__(784, 10)\n"
    code += "    def forward(self, x):\n        x.detach().numpy()\n        return super().forward(x.flatten(1))\n"
    Path("net.py").write_text(code)
    assert reasons(on_the_gpu("init", "net.py:Net", size=28, channels=1, out="model.toml"))
    assert "device" not in Path("model.toml").read_text()


@only_cuda
def test_a_plain_trace_stays_there(digits, few, on_the_gpu):
    assert on_the_gpu("evaluate", traced(digits.net), few).summary["options"]["device"].startswith(GPU)


@only_cuda
def test_weights_that_do_not_fit(few, on_the_gpu):
    net = nn.Sequential(nn.Flatten(), nn.Linear(784, 2**17), nn.Linear(2**17, 10))  # 400 MB
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**28
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties(0).total_memory)
    try:
        result = on_the_gpu("select", net, few[0], method="gini")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "out of memory" in reasons(result)["the GPU for Sequential"]


@only_cuda
def test_an_onnx_file_runs_wherever_its_runtime_can(digits, few, on_the_gpu):
    runtime = pytest.importorskip("onnxruntime")
    torch.onnx.export(digits.net, (EXAMPLE,), "net.onnx", dynamo=False)
    result = on_the_gpu("evaluate", "net.onnx", few)
    assert result.accuracy == sorespot.evaluate(digits.net, few, device="cpu").accuracy
    assert bool(reasons(result)) == (result.summary["options"]["device"] == "cpu")
    assert reasons(result) or "CUDAExecutionProvider" in runtime.get_available_providers()


@only_cuda
def test_the_gradient_of_attention_repeats():
    layer = nn.TransformerEncoderLayer(32, 2, batch_first=True)
    net = nn.Sequential(Around(layer, lambda z: z.mean(1), lambda x: x.view(len(x), -1, 32)), nn.Linear(32, 3))
    subject = sorespot.core.model.Recipe(net, {"image": {"channels": 1, "size": 256}}, "cuda").build()
    x = torch.rand(2, 1, 256, 256)
    first, *others = (subject.gradient(x, lambda logits, _: logits[:, 0])[1] for _ in range(5))
    assert all(torch.equal(first, other) for other in others)


class ThroughNumpy(ByColour):
    def forward(self, x):
        return super().forward(torch.from_numpy(x.numpy()))


def test_a_detector(on_the_gpu, tmp_path):
    drawn = Blocks.drawn(tmp_path / "blocks", 20)
    labels = written(drawn.folder / "labels.json", drawn.coco())
    card = {"task": "detection", "image": {"size": 64}, "classes": ["red", "green"]}
    plain = on_the_gpu("evaluate", ByColour(), labels, card=card)
    assert plain.summary["options"]["device"].startswith(GPU) and not reasons(plain)
    result = on_the_gpu("evaluate", ThroughNumpy(), labels, card=card)
    assert list(reasons(result)) == ["the GPU for ThroughNumpy"]
    assert result.summary["map50"] == pytest.approx(plain.summary["map50"], abs=1e-4)
    assert not on_the_gpu("diff", ByColour(), ThroughNumpy(), labels, card=card).regressed
    with pytest.raises(sorespot.InputError, match=f'ThroughNumpy: cannot run on "{GPU}'):
        on_the_gpu("evaluate", ThroughNumpy(), labels, card=card, device=GPU)
