import shutil

import numpy as np
import pytest
import torch.nn.functional as F
from networks import Around

import sorespot


def kinds(result):
    return [problem["kind"] for problem in result.summary["problems"]]


def test_the_usual_mistakes_are_named_with_their_cures(digits):
    x, y = digits.reference
    assert sorespot.check(digits.card, (x, y), pool=digits.pool).passed
    assert "invert = true" in sorespot.check(digits.card, (255 - x, y)).problems[0]
    assert "mean = [0], std = [1]" in sorespot.check(digits.card, (x, y), mean=0.9, std=0.2).problems[0]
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
