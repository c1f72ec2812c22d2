import pytest
import torch
import transformers
from helpers import subject_for
from torch import nn

from sorespot.core.data.examples import Examples
from sorespot.features.repair import remedies
from sorespot.features.repair.depths import LAST_STAGE, cut_before
from sorespot.features.repair.loop import backing_off
from sorespot.features.repair.retraining import Course, copy_of, retrain
from sorespot.features.repair.views import Views


def resnet():
    sizes = {"hidden_sizes": [4, 4, 8, 8], "depths": [2] * 4, "embedding_size": 4, "layer_type": "basic"}
    return transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes, num_labels=3))


def vit():
    sizes = {"hidden_size": 8, "num_hidden_layers": 8, "num_attention_heads": 2, "intermediate_size": 8}
    return transformers.ViTForImageClassification(
        transformers.ViTConfig(**sizes, image_size=32, patch_size=8, num_labels=3)
    )


@pytest.mark.parametrize("build", [resnet, vit])
def test_a_cut_gives_the_gradients_of_the_whole_network(build):
    subject = subject_for(build().eval(), 32, 3, output="logits")
    cut = cut_before(subject, LAST_STAGE)
    x = torch.rand(5, 3, 32, 32)
    weights = LAST_STAGE.weights(subject)
    with torch.enable_grad():
        whole, resumed = subject.logits(x, grad=True), cut.embed(subject, cut.values(subject, x))[0]
        slopes = [torch.autograd.grad(logits.square().sum(), weights) for logits in (whole, resumed)]
    assert all(torch.allclose(one, other, atol=1e-5) for one, other in zip(*slopes))


class Bypassed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(64, 64) for _ in range(8)))

    def forward(self, x):
        return (self.layers(x.flatten(1)) + x.flatten(1))[:, :3]


def test_there_is_no_cut_where_the_input_bypasses_it():
    assert cut_before(subject_for(Bypassed(), 8, output="logits"), LAST_STAGE) is None


@pytest.mark.parametrize(("reads_sides", "mirrors"), [(True, False), (False, True)])
def test_a_mirror_is_used_only_where_it_keeps_the_class(reads_sides, mirrors):
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 64, bias=False), nn.Linear(64, 64), nn.Linear(64, 2, bias=False))
    half = (torch.arange(64) % 8 < 4) if reads_sides else (torch.arange(64) < 32)
    net[1].weight.data = net[2].weight.data = torch.eye(64)
    net[2].bias.data.zero_()
    net[3].weight.data = torch.stack([half, ~half]).float()
    subject = subject_for(net, 8, output="logits")
    y = torch.arange(20) % 2
    x = (0.5 * net[3].weight.data[y] + 0.3 * torch.rand(20, 64)).view(20, 1, 8, 8)
    kept = Views(subject, cut_before(subject, LAST_STAGE), Examples(x, y), torch.Generator()).kept(x).float()
    assert torch.allclose(kept[:, 1], x.flip(3).flatten(1), atol=0.01) == mirrors


def test_training_does_not_bring_back_what_was_pruned():
    subject = subject_for(Bypassed(), 8, output="logits")
    subject.encoder.module.layers[7].weight.data[0] = 0
    clean = Examples(torch.rand(30, 1, 8, 8), torch.arange(30) % 3)
    trained = retrain(subject, Course.of(subject, clean, [remedies.training_on()]), steps=5)[0].encoder.module
    assert not trained.layers[7].weight[0].any()
    assert trained.layers[7].bias[0] != subject.encoder.module.layers[7].bias[0]


def test_backing_off_leaves_each_share_of_the_change():
    start = subject_for(Bypassed(), 8, output="logits")
    student = copy_of(start)
    bias = student.encoder.module.layers[0].bias.data
    before = float(bias[0])
    bias += 10
    assert [float(bias[0]) - before for _ in backing_off(student, start, (1, 0.8, 0.2))] == pytest.approx([10, 8, 2])
