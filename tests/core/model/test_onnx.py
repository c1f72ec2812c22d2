"""Each export is compared with the module that it came from."""

import onnx
import pytest
import torch
import torch.nn.functional as F
from networks import Around
from torch import nn

import sorespot
from sorespot.core.model import Recipe

pytestmark = pytest.mark.filterwarnings("ignore")


def exported(net, *shape, opset=17, **options):
    torch.onnx.export(net.eval(), (torch.zeros(2, *shape),), "m.onnx", dynamo=False, opset_version=opset, **options)
    return "m.onnx"


class Outputs(nn.Module):
    def __init__(self, give):
        super().__init__()
        self.body, self.head, self.other, self.give = nn.Linear(16, 3), nn.Linear(3, 5), nn.Linear(3, 4), give

    def forward(self, x):
        features = self.body(x.flatten(1)).tanh()
        return self.give(features, self.head(features), self.other(features))


@pytest.mark.parametrize(
    ("give", "keys", "names"),
    [
        (lambda features, logits, other: (features, logits), {}, None),
        (lambda features, logits, other: (logits.argmax(1), features, logits.softmax(1), logits), {}, None),
        (lambda features, logits, other: (other, logits), {"classes": list("abcde")}, None),
        (lambda features, logits, other: (other, logits), {}, ["boxes", "logits"]),
    ],
)
def test_the_scores_are_found_among_the_outputs(give, keys, names):
    net, x = Outputs(give), torch.rand(2, 1, 4, 4)
    path = exported(net, 1, 4, 4, output_names=names)
    logits, embedding = Recipe(path, keys).build().embed(x)
    assert torch.allclose(logits, net(x)[-1], atol=1e-5)
    assert torch.allclose(embedding, net.body(x.flatten(1)).tanh(), atol=1e-5)
    assert not any("could be" in warning for warning in sorespot.check(path, **keys).summary["warnings"])


def test_a_guess_between_two_heads_is_announced():
    path = exported(Outputs(lambda _, logits, other: (other, logits)), 1, 4, 4, output_names=["a", "b"])
    assert "a, b could be the class scores, and a is taken" in sorespot.check(path).summary["warnings"][0]


@pytest.mark.parametrize("activation", [nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.Mish(), nn.Sigmoid()], ids=repr)
def test_activations_exported_in_pieces_are_neurons(activation):
    net, x = nn.Sequential(nn.Conv2d(1, 6, 3), activation, nn.Flatten(), nn.Linear(24, 3)), torch.rand(2, 1, 4, 4)
    subject = Recipe(exported(net, 1, 4, 4)).build()
    (layer,) = subject.encoder.activations
    assert torch.allclose(subject.trace(x, [layer]).values[0], net[:2](x), atol=1e-5)


def test_tokens_are_not_taken_for_channels():
    patches, mix, head = nn.Conv2d(1, 6, 2, 2), nn.Linear(6, 7), nn.Linear(7, 3)
    tokens = Around(patches, lambda z: F.relu(z.flatten(2).transpose(1, 2)))
    net = nn.Sequential(tokens, mix, nn.ReLU(), Around(head, before=lambda z: z.mean(1)))
    subject, x = Recipe(exported(net, 1, 4, 4)).build(), torch.rand(2, 1, 4, 4)
    assert [layer.shape for layer in subject.encoder.layers] == [(6, 4), (7, 4)]
    assert torch.allclose(subject.trace(x, subject.encoder.layers).values[1], net[:3](x).transpose(1, 2), atol=1e-5)


CLIP = {"audio": {"sample_rate": 20, "seconds": 1}}


@pytest.mark.parametrize(
    ("shape", "keys"),
    [((4, 5), {}), ((20,), {"image": {"channels": 1, "size": [4, 5]}}), ((1, 20), CLIP), ((20, 1), CLIP)],
)
def test_inputs_with_and_without_a_channel_axis(shape, keys):
    net = nn.Sequential(nn.Flatten(), nn.Linear(20, 3))
    subject = Recipe(exported(net, *shape), keys).build()
    x = torch.rand(2, *subject.medium.shape)
    assert torch.allclose(subject.logits(x), net(x), atol=1e-5)


def test_independent_sigmoids_are_refused():
    with pytest.raises(sorespot.InputError, match="multi-label"):
        sorespot.check(exported(nn.Sequential(nn.Flatten(), nn.Linear(16, 3), nn.Sigmoid()), 1, 4, 4))


def test_the_fingerprint_covers_constants_and_the_graph():
    net = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    endings = [lambda z: z * 2, lambda z: z * -2, lambda z: z / 2, lambda z: z * 2]
    prints = [Recipe(exported(Around(net, ending), 1, 4, 4)).build().fingerprint for ending in endings]
    assert len(set(prints)) == 3 and prints[0] == prints[3]


def test_the_files_own_class_names_are_read():
    model = onnx.load(exported(nn.Sequential(nn.Flatten(), nn.Linear(48, 2)), 3, 4, 4))
    onnx.helper.set_model_props(model, {"names": "{0: 'cat', 1: 'dog'}", "author": "Ultralytics", "task": "classify"})
    onnx.save(model, "m.onnx")
    sorespot.init("m.onnx", out="model.toml")
    for subject in (Recipe("m.onnx").build(), Recipe("model.toml").build()):
        assert subject.classes.names == ("cat", "dog") and subject.card.image.resize == 4
    assert Recipe("m.onnx", {"classes": "a,b"}).build().classes.names == ("a", "b")
