import shutil
import tomllib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from networks import Around, trained
from safetensors.torch import save_file
from torch import nn

import sorespot


def kinds(result):
    return [problem["kind"] for problem in result.summary["problems"]]


def test_the_usual_mistakes_are_named_with_their_cures(digits):
    x, y = digits.reference
    assert sorespot.check(digits.card, (x, y), pool=digits.pool).passed
    assert "invert = true" in sorespot.check(digits.card, (255 - x, y)).problems[0]
    assert "mean = [0], std = [1]" in sorespot.check(Greys(), greys(0.025), mean=0.9, std=0.2).problems[0]
    shuffled = sorespot.check(digits.card, (x, y.astype(str)), classes="1,0,2,3,4,5,6,7,8,9")
    assert 'classes = ["0", "1", "2"' in shuffled.problems[0]
    assert kinds(sorespot.check(digits.card, (x, np.roll(y, 1)))) == ["chance"]
    assert kinds(sorespot.check(digits.card, digits.folder / "images", pool=x[100:])) == ["overlap"]


def test_unusable_outputs_and_gradients_are_named(digits):
    def check(**parts):
        return sorespot.check(Around(digits.net, **parts), channels=1, size=28)

    assert kinds(check(before=lambda x: F.dropout(x, 0.5))) == ["random"]
    assert "zero" in check(before=lambda x: x.round()).summary["lacks"]["gradients"]
    assert "NaN" in check(before=lambda x: x + (x * 0).sqrt()).summary["lacks"]["gradients"]
    assert "no gradient" in check(before=lambda x: x.detach()).summary["lacks"]["gradients"]
    with pytest.raises(sorespot.InputError, match="outputs are NaN"):
        check(after=lambda z: z * np.nan)


def test_init_finds_the_shape_the_classes_and_the_inversion(digits, tmp_path):
    names = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
    np.savez("data.npz", x=(255 - digits.reference[0]).repeat(2, 1).repeat(2, 2), y=digits.reference[1])
    np.savez("named.npz", x=digits.reference[0], y=names[digits.reference[1]])
    for name in ("networks.py", "weights.safetensors"):
        shutil.copy(digits.folder / name, tmp_path)
    for data, expected in (("data.npz", "invert = true"), ("named.npz", 'classes = ["zero", "one", "two"')):
        card = sorespot.init(
            "networks.py:LeNet", data, weights="weights.safetensors", out="cards/m.toml", overwrite=True
        ).card
        assert expected in card and 'model = "../networks.py:LeNet"' in card
        assert sorespot.check("cards/m.toml", data).accuracy > 0.9
    (tmp_path / "cards/m.toml").write_text("# mine\n" + (tmp_path / "cards/m.toml").read_text())
    with pytest.raises(sorespot.InputError, match="edited by hand"):
        sorespot.init("networks.py:LeNet", "data.npz", out="cards/m.toml", overwrite=True)


class Greys(nn.Module):
    """Each class is a grey level. It needs no training, and only one normalisation gives it the right answers."""

    def __init__(self):
        super().__init__()
        self.register_buffer("levels", torch.linspace(0.1, 0.5, 5))

    def forward(self, x):
        return -800 * (x.mean((1, 2, 3))[:, None] - self.levels).square()


def greys(spread):
    generator = np.random.default_rng(0)
    y = np.arange(100) % 5
    x = 0.1 + 0.1 * y[:, None, None, None] + generator.normal(0, spread, (100, 1, 1, 1))
    return (x + generator.normal(0, 0.01, (100, 1, 4, 4))).clip(0, 1).astype(np.float32), y


@pytest.mark.parametrize(("scale", "mean", "std"), [(1, 0.5, 1), (255, 128, 1), (1, 0.5, 0.25)])
def test_a_mean_and_a_std_that_do_not_go_together(scale, mean, std):
    net = Around(Greys(), before=lambda x: (x * std + mean) / scale)
    (problem,) = sorespot.check(net, greys(0.025), mean=0.9, std=0.1).problems
    assert f"scale = {scale}, mean = [{mean}], std = [{std}]" in problem


class Louder(Greys):
    """It wants a mean of 0.5 and a std of 0.25. On 0..255 it gives the same answers, with logits 64 times as large."""

    def forward(self, x):
        is_raw = (x.amin((1, 2, 3)) >= 0) & (x.amax((1, 2, 3)) > 5)
        return torch.where(is_raw[:, None], 64 * super().forward(x / 255), super().forward(x / 4 + 0.5))


@pytest.mark.parametrize("spread", [0.005, 0.02, 0.025], ids=["no errors", "hardly any", "a few"])
def test_a_common_normalisation_that_inflates_the_logits_does_not_displace_the_right_one(spread):
    (problem,) = sorespot.check(Louder(), greys(spread), mean=0.9, std=0.1).problems
    assert "scale = 1, mean = [0.5], std = [0.25]" in problem


NORMED = """from torch import nn
def net():
    return nn.Sequential(nn.Conv2d(1, 8, 7, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(512, 10))
"""


@pytest.mark.parametrize("labelled", [True, False])
def test_batch_norm_gives_the_normalisation_away_on_a_few_images(digits, tmp_path, labelled):
    (tmp_path / "normed.py").write_text(NORMED)
    exec(NORMED, names := {})
    x, y = digits.train
    net = trained(names["net"], (torch.tensor(x)[:, None] / 255 - 0.1307) / 0.3081, y, epochs=2)
    save_file(net.state_dict(), "w.safetensors")
    few = tuple(part[:20] for part in digits.reference) if labelled else digits.reference[0][:20]
    image = tomllib.loads(sorespot.init("normed.py:net", few, weights="w.safetensors", out="m.toml").card)["image"]
    assert (image["mean"], image["std"]) == ([0.1307], [0.3081])
    right = sorespot.check("m.toml", few)
    assert right.passed and "normalisation" not in right.summary["not_checked"]
    assert "std = [0.3081]" in str(sorespot.check("m.toml", few, mean=0, std=1).summary)


def test_normalisations_that_few_labels_cannot_tell_apart_are_named(digits):
    few, spec = tuple(part[:20] for part in digits.reference), f"{digits.folder}/networks.py:LeNet"
    made = sorespot.init(spec, few, weights=digits.folder / "weights.safetensors")
    checked = sorespot.check(digits.card, few)
    assert "mean = [0.0]" in made.card and checked.passed
    assert all("MNIST's" in result.summary["not_checked"]["normalisation"] for result in (made, checked))
    assert "normalisation could not be confirmed" in repr(checked)


class Threshold(nn.Module):
    def __init__(self, level):
        super().__init__()
        self.level = level

    def forward(self, x):
        return (x[:, 0, 0, :1] > self.level) * 2.0 - 1


@pytest.mark.parametrize("common", [0, 1])
def test_chance_is_judged_with_each_class_counted_alike(common):
    rare, x = np.arange(600) % 10 == 0, np.random.default_rng(0).random((600, 1, 2, 2), np.float32)
    data = x, np.where(rare, 1 - common, common)
    constant = sorespot.check(Threshold(np.inf), data)
    assert kinds(constant) == ["chance"] and 'answers "0" to all' in constant.problems[0]
    assert kinds(sorespot.check(Threshold(0.95), data)) == ["chance"]


def test_a_weak_model_on_skewed_data_passes():
    y, x = (np.arange(600) % 10 == 0).astype(int), np.random.default_rng(0).random((600, 1, 2, 2), np.float32) / 2
    x[::70] = 1  # it finds one in seven of the rare class
    assert sorespot.check(Threshold(0.9), (x, y)).passed


def test_the_verdict_claims_no_accuracy_that_was_not_checked(digits):
    x, y = digits.reference
    for data in (None, x[:50], (x[:5], y[:5])):
        result = sorespot.check(digits.card, data)
        assert result.passed and "accuracy" in result.summary["not_checked"]
        assert repr(result).startswith("The model runs")


@pytest.mark.parametrize("fail", [lambda x: x * np.nan, lambda x: x.view(7, -1, 5)])
def test_an_input_without_an_answer_is_named(digits, fail):
    x, y = (part[:60].copy() for part in digits.reference)
    x[17] = 255
    net = Around(digits.net, before=lambda x: fail(x) if (x.flatten(1).amin(1) == 1).any() or x.min() < 0 else x)
    result = sorespot.check(net, (x, y))
    assert kinds(result) == ["nan"] and '1 of the 60 inputs tried. "17" is one' in result.problems[0]


def test_init_renames_many_classes_without_trying_other_cards_or_a_second_pass(tmp_path, monkeypatch):
    (tmp_path / "spots.py").write_text("import torch\nnet = torch.nn.Flatten()\n")
    y, order = np.arange(160) % 16, np.random.default_rng(0).permutation(16)
    x, names = np.eye(16, dtype=np.float32)[order[y]].reshape(-1, 4, 4), np.array(list("abcdefghijklmnop"))
    np.savez("data.npz", x=x, y=names[y])
    monkeypatch.setattr("sorespot.core.model.budget.Budget.passes", lambda self, seconds: int(60 * seconds))
    seen = []
    with nn.modules.module.register_module_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0])):
        made = sorespot.init("spots.py:net", "data.npz", mean=0, std=1, card={"output": "logits"})
    assert tomllib.loads(made.card)["classes"] == names[order.argsort()].tolist()
    assert made.summary["accuracy"] == 1 and sum(bool(((x == 0) | (x == 1)).all()) for x in seen) == 160
    numbered = sorespot.init("spots.py:net", (x, y), mean=0, std=1, card={"output": "logits"})
    assert tomllib.loads(numbered.card)["classes"] == list(map(str, range(16))) and "by name" in str(numbered)


def test_a_costly_model_is_cured_by_heats(digits, monkeypatch):
    monkeypatch.setattr("sorespot.core.model.budget.Budget.passes", lambda self, seconds: int(100 * seconds))
    x, y = digits.reference
    assert sorespot.check(digits.card, (x, y)).passed
    assert "invert = true" in sorespot.check(digits.card, (255 - x, y)).problems[0]
    assert kinds(sorespot.check(Greys(), greys(0.025), mean=0.9, std=0.2)) == ["normalisation"]
