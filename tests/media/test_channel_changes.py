import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import keys
from scipy.signal import welch

from sorespot.core.card import validated
from sorespot.core.medium import medium_of
from sorespot.core.search.spaces import Natural

MEDIUM = medium_of(validated({"audio": {"sample_rate": 8000, "seconds": 1.25}}, "card"))
X = F.pad(0.1 * torch.randn(2, 8000, generator=torch.Generator().manual_seed(0)), (0, 2000))


def changed(name, amount):
    x = MEDIUM.transform(X, {name: torch.tensor([[amount], [MEDIUM.changes[name].neutral]])}, torch.rand(2, 6))
    assert torch.equal(x[1], X[1]) and not x[:, 8000:].any()
    return x[0, :8000]


def test_the_telephone_weakens_only_what_lies_outside_its_band():
    (hertz, after), (_, before) = (welch(x.numpy(), 8000) for x in (changed("telephone", 20.0), X[0, :8000]))
    loss = 10 * np.log10(before / after)
    assert loss[(hertz > 400) & (hertz < 3300)] == pytest.approx(0, abs=0.1)
    assert loss[((hertz > 50) & (hertz < 130)) | (hertz > 3700)] == pytest.approx(20, abs=1)


def test_babble_has_its_ratio_and_the_spectrum_of_speech():
    added = changed("babble", 12.0) - X[0, :8000]
    assert float(20 * (X[0].norm() / added.norm()).log10()) == pytest.approx(12, abs=0.01)
    hertz, power = welch(added.numpy(), 8000)
    assert 0.7 < power[(hertz > 80) & (hertz < 1000)].sum() / power.sum() < 0.999


def test_the_codec_uses_the_bit_rate_that_it_names():
    errors = [float((changed("codec", rate) - X[0, :8000]).norm()) for rate in (12.0, 13.0, 16.0, 32.0)]
    assert errors[0] > errors[1] == errors[2] > errors[3] > 0
    assert MEDIUM.changes["codec"].words(13.0) == "coded by Opus at 16 kbit/s"


def test_a_natural_search_has_all_three():
    space = Natural(MEDIUM, X, keys(2))
    assert {"telephone", "codec", "babble"} <= set(space.parts(space.lower + 2 * space.upper))
