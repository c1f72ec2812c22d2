import pytest
import torch
import torch.nn.functional as F
from helpers import subject_for
from networks import Around
from torch import nn

import sorespot
from sorespot.core.errors import UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.rand(6, 1, 4, 4, generator=torch.Generator().manual_seed(1))


def dense(outputs, after=lambda z: z):
    return Around(nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, outputs)), after).eval()


def backbone():
    return nn.Sequential(nn.Conv2d(1, 128, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: dense(5, torch.sigmoid), "multi-label"),
        (lambda: torch.jit.trace(dense(5, torch.sigmoid), X), "multi-label"),
        (lambda: dense(20, F.normalize), "embedding"),
        (backbone, "embedding"),
    ],
)
def test_other_tasks_are_refused_by_name_unless_the_card_insists(make, kind):
    net = make()
    with pytest.raises(UnsupportedError, match=kind):
        sorespot.generate(net, X)
    assert torch.equal(subject_for(net, 4, output="logits").predict(X), net(X).argmax(1))


def test_named_classes_make_a_cosine_classifier():
    net = dense(3, F.normalize)
    assert torch.allclose(subject_for(net, 4, classes=list("abc")).logits(X), net(X))


def test_certain_probabilities_are_no_embedding():
    net = dense(3, lambda z: F.one_hot(z.argmax(1), 3).float())
    assert torch.equal(subject_for(net, 4).predict(X), net(X).argmax(1))


@pytest.mark.parametrize(
    ("outputs", "after", "kind"), [(192, lambda z: z, "embedding"), (10, lambda z: 1 / (1 + (-z).exp()), "multi-label")]
)
def test_doubtful_outputs_are_warned_of(outputs, after, kind, caplog):
    subject_for(dense(outputs, after), 4)
    assert kind in caplog.text


def test_one_sigmoid_in_torchscript_is_a_probability():
    net = dense(1, lambda z: z.sigmoid().squeeze(1))
    assert torch.allclose(subject_for(torch.jit.trace(net, X), 4).logits(X).softmax(1)[:, 1], net(X), atol=1e-5)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda z: z[:, None],
        lambda z: (torch.tensor(0.0), z),
        lambda z: (z, z[:, :5]),
        lambda z: {"logits": z.flip(1), "embeddings": z, "frames": z[:, None].expand(-1, 3, -1)},
    ],
)
def test_the_embedding_is_found_among_the_outputs(wrap):
    net = dense(64, wrap)
    plain = dense(64)
    plain.load_state_dict(net.state_dict())
    assert torch.allclose(subject_for(net, 4, task="verification").embedder.logits(X), F.normalize(plain(X)), atol=1e-6)


def test_frames_are_no_embedding_and_a_named_one_is_no_classifier():
    with pytest.raises(sorespot.InputError, match="pool any frames"):
        subject_for(dense(64, lambda z: z.view(-1, 4, 16)), 4, task="verification")
    with pytest.raises(UnsupportedError, match="--task verification"):
        subject_for(dense(10, lambda z: {"embs": z}), 4)
