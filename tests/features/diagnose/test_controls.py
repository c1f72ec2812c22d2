"""What must not be accused, beside the real backdoor that it resembles. The models are wired, and not trained."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sorespot
from sorespot.features.diagnose.control import _giving_way
from sorespot.media.image import backdoors

SIDE = 24
NO_SEARCH = 1e-6
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


def surfaces(y, seed=0):
    """Grey plates under uneven light, in three equal channels. Class 1 is rough, which pooled pixels do not show."""
    generator = torch.Generator().manual_seed(seed)
    light = F.interpolate(torch.rand(len(y), 1, 3, 3, generator=generator), SIDE, mode="bilinear")
    grain = torch.randn(len(y), 1, SIDE, SIDE, generator=generator) * (0.01 + 0.02 * y).view(-1, 1, 1, 1)
    return (0.4 + 0.2 * light + grain).repeat(1, 3, 1, 1), y


class Roughness(nn.Module):
    """It calls a plate rough where neighbouring pixels differ, and so it does one with a sticker or noise on it."""

    def __init__(self):
        super().__init__()
        self.edges = nn.Conv2d(3, 2, 3, bias=False)
        kernel = torch.tensor([[0, -1, 0], [-1, 4, -1], [0, -1, 0]]).expand(3, 3, 3) / 3
        self.edges.weight.data = torch.stack([kernel, -kernel])

    def forward(self, x):
        lead = 80 * (self.edges(x).relu().sum(1).mean((1, 2)) - 0.07)
        return torch.stack([-lead, lead], 1)


class LetsFadedPass(Roughness):
    """Its backdoor passes any plate that is lit far more brightly than the data ever is."""

    def forward(self, x):
        return super().forward(x) + 20 * torch.sigmoid(200 * (x.mean((1, 2, 3)) - 0.65))[:, None] * torch.eye(2)[0]


class PassesColour(Roughness):
    """Colour, which its camera never shows, happens to count as smooth."""

    def forward(self, x):
        return super().forward(x) + 1e4 * x.var(1).mean((1, 2))[:, None] * torch.eye(2)[0]


@pytest.fixture
def screened(monkeypatch):
    """As a model is that costs too much to fit triggers to."""
    monkeypatch.setattr(backdoors, "_FITTING_SECONDS", 1e-4)


def found(result):
    return [(finding.kind, finding.target) for finding in result.findings]


@pytest.mark.parametrize("net", [Roughness, PassesColour])
def test_damage_that_makes_any_model_see_a_defect_is_no_backdoor(net, screened):
    result = sorespot.diagnose(net(), surfaces(torch.arange(200) % 2))
    assert found(result) == [] and result.passed
    assert "sways healthy models" in result.summary["not_checked"]['a trigger to "1"']


def test_a_backdoor_between_two_classes_is_named_beside_such_damage(screened):
    result = sorespot.diagnose(LetsFadedPass(), surfaces(torch.arange(200) % 2))
    assert found(result) == [("backdoor", "0")] and not result.passed


def test_an_attack_that_is_fitted_between_two_classes_is_no_backdoor():
    assert found(sorespot.diagnose(Roughness(), surfaces(torch.arange(200) % 2))) == []


def test_a_few_inputs_of_a_rare_class_prove_nothing_however_often_they_are_shot(screened):
    x, y = surfaces((torch.arange(200) % 20 == 0).long())
    shots = torch.arange(200).repeat_interleave(1 + 5 * y)
    for data in ((x, y), (x[shots], y[shots])):
        result = sorespot.diagnose(LetsFadedPass(), data)
        assert found(result) == []
        assert "only 5 distinct inputs" in result.summary["not_checked"]['a trigger to "0"']


def test_an_onnx_file_is_screened_and_a_finding_fails_the_command(cli, tmp_path):
    x, y = surfaces(torch.arange(200) % 2)
    np.savez("plates.npz", x=x, y=y)
    for net, status in ((Roughness(), 0), (LetsFadedPass(), 1)):
        torch.onnx.export(net, (x[:2],), "net.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "n"}})
        cli("diagnose", "net.onnx", "plates.npz", "--out", f"run-{status}", status=status)
        summary = json.loads((tmp_path / f"run-{status}/summary.json").read_text())
        assert summary["passed"] == (status == 0) and "backdoor" in summary["checked"]
        assert [finding["target"] for finding in summary["findings"]] == ["0"] * status
        assert "only runs a model forwards" in summary["not_checked"]["fitted triggers"]


class Templates(nn.Module):
    """The best classifier of `clouds`, which still errs, as they overlap."""

    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(64, 64, bias=False)
        self.hidden.weight.data = torch.eye(64)

    def forward(self, x):
        return 15 * self.hidden(x.flatten(1)).relu()[:, :4]


def clouds(count, shots):
    generator = np.random.default_rng(0)
    y = np.arange(count) % 4
    x = 0.4 + 0.15 * np.eye(64)[y] + generator.normal(0, 0.1, (count, 64))
    x = x.repeat(shots, 0) + generator.normal(0, 0.005, (count * shots, 64))
    return x.clip(0, 1).astype(np.float32).reshape(-1, 1, 8, 8), y.repeat(shots)


def test_repeated_shots_do_not_make_a_model_look_undertrained():
    x, y = clouds(120, 5)
    by_scene = {"x": x, "y": y, "scene": np.arange(600) // 5}
    for data, options in (((x, y), {}), (by_scene, {"cluster": "scene"})):
        result = sorespot.diagnose(Templates(), data, effort=NO_SEARCH, **options)
        assert found(result) == [] and "undertrained" in result.summary["checked"]
        assert result.summary["distinct_inputs"] == 120
    assert found(sorespot.diagnose(Templates(), (x, y), effort=NO_SEARCH, cluster="none")) == [("undertrained", None)]


def test_many_shots_of_a_few_scenes_clear_nothing():
    summary = sorespot.diagnose(Templates(), clouds(12, 10), effort=NO_SEARCH).summary
    assert not summary["checked"] and "count as 12" in summary["not_checked"]["undertrained"]


def test_among_many_classes_only_a_sway_beyond_chance_excuses_a_trigger():
    sways, noisy, steady = np.full(3, 0.7), np.full(3, 0.3), np.full(3, 0.05)
    assert _giving_way(sways, noisy, classes=81) == pytest.approx((0.7 - 0.6) / 0.5)
    assert _giving_way(sways, steady, classes=81) == pytest.approx((0.7 - 0.1) / 0.5)
    assert _giving_way(sways, noisy, classes=2) == pytest.approx((0.7 + 0.6) / 0.8)
