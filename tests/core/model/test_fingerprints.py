import pytest
import torch
from helpers import subject_for
from networks import Around
from torch import nn
from torch.ao.quantization import quantize_dynamic

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.zeros(2, 1, 4, 4)


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 3)).eval()


class Attribute(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.randn(16, 3)

    def forward(self, x):
        return x.flatten(1) @ self.table


class Unsaved(Attribute):
    def __init__(self):
        nn.Module.__init__(self)
        self.register_buffer("table", torch.randn(16, 3), persistent=False)


class Extra(nn.Module):
    def __init__(self):
        super().__init__()
        self.columns = torch.randperm(16)[:3].tolist()

    def get_extra_state(self):
        return {"columns": self.columns}

    def forward(self, x):
        return x.flatten(1)[:, self.columns]


def exported():
    torch.export.save(torch.export.export(Attribute(), (X,)), "m.pt2")
    return "m.pt2"


MODELS = {
    "quantised": lambda: quantize_dynamic(dense()),
    "quantised recurrent": lambda: quantize_dynamic(
        Around(nn.LSTM(4, 3, batch_first=True), lambda z: z[0][:, -1], lambda x: x[:, 0])
    ),
    "quantised script": lambda: torch.jit.trace(quantize_dynamic(dense()), X),
    "frozen": lambda: torch.jit.freeze(torch.jit.trace(dense(), X)),
    "attribute": Attribute,
    "unsaved buffer": Unsaved,
    "extra state": Extra,
    "exported constant": exported,
}


@pytest.mark.parametrize("kind", MODELS)
def test_models_of_one_shape_have_their_own_fingerprints(kind):
    def built(seed):
        torch.manual_seed(seed)
        return subject_for(MODELS[kind](), 4)

    first, again, other = built(1), built(1), built(2)
    assert first.fingerprint == again.fingerprint != other.fingerprint
    assert first.format_1_is_ambiguous and first.format_1_fingerprint == other.format_1_fingerprint


@pytest.mark.parametrize("convert", [lambda net: net, lambda net: torch.jit.trace(net, X)])
def test_plain_weights_keep_the_fingerprint_of_format_1(convert):
    subject = subject_for(convert(dense()), 4)
    assert not subject.format_1_is_ambiguous and subject.fingerprint == subject.format_1_fingerprint


def test_rounding_and_what_a_pass_leaves_behind_do_not_count():
    class Stashing(Unsaved):
        def forward(self, x):
            self.last = x
            return super().forward(x)

    net = Stashing()
    before = subject_for(net, 4).fingerprint
    net(torch.rand(5, 1, 4, 4))
    net.table = net.table.nextafter(torch.tensor(9.0))
    assert subject_for(net, 4).fingerprint == before
