import pytest
import torch
from helpers import keys

from sorespot import InputError
from sorespot.core.card import validated
from sorespot.core.medium import medium_of
from sorespot.core.medium.changes import DICE
from sorespot.core.medium.mutations import augment, mutate, mutation_names

IMAGE = {"image": {"channels": 1, "size": [20, 30]}}
AUDIO = {"audio": {"sample_rate": 8000, "seconds": 0.25}}


def medium_for(card):
    return medium_of(validated(card, "card"))


def changed(card, x, name, *amount):
    return medium_for(card).transform(x, {name: torch.tensor([amount], dtype=torch.float)}, torch.full((1, DICE), 0.3))


def test_the_mutations_are_those_promised():
    assert set(mutation_names(medium_for(IMAGE))) == {
        "shift",
        "rotate",
        "scale",
        "shear",
        "contrast",
        "brightness",
        "blur",
    }
    assert set(mutation_names(medium_for(AUDIO))) == {"gain", "shift", "speed", "noise", "band", "reverb"}


@pytest.mark.parametrize("card", [IMAGE, AUDIO])
def test_a_mutant_depends_on_its_key_and_not_on_its_batch(card):
    medium = medium_for(card)
    x, key = medium.probes(60), keys(60)
    together = augment(medium, x, key, "test")
    apart = torch.cat([augment(medium, x[row : row + 1], key[row : row + 1], "test") for row in range(60)])
    assert torch.allclose(together, apart, atol=1e-4)
    assert (together != x).flatten(1).any(1).all()


@pytest.mark.parametrize("card", [IMAGE, AUDIO])
def test_a_neutral_amount_changes_nothing(card):
    x = medium_for(card).probes(1)
    for name, change in medium_for(card).changes.items():
        assert torch.allclose(changed(card, x, name, *[change.neutral] * change.axes), x, atol=1e-4), name


@pytest.mark.parametrize(
    ("name", "amount", "place", "words"),
    [
        ("shift", (0.1, -0.1), (3, 18), "moved 10% right and 10% up"),
        ("rotate", (90,), (9, 10), "rotated 90° anticlockwise"),
        ("shear", (45,), (5, 19), "slanted 45° right"),
    ],
)
def test_geometry_moves_a_dot_as_its_words_say(name, amount, place, words):
    x = torch.zeros(1, 1, 20, 30)
    x[0, 0, 5, 15] = 1
    assert changed(IMAGE, x, name, *amount)[0, 0][place] >= 0.49
    assert medium_for(IMAGE).changes[name].words(*amount) == words


def test_padding_is_never_touched_and_noise_has_its_ratio():
    medium = medium_for(AUDIO)
    x = 0.3 * medium.probes(100) * (torch.arange(2000) < 700)
    assert not augment(medium, x, keys(100), "test")[:, 700:].any()
    noise = changed(AUDIO, x[:1], "noise", 20) - x[:1]
    assert float(20 * (x[0].norm() / noise.norm()).log10()) == pytest.approx(20, abs=0.01)


def test_speed_moves_the_pitch():
    tone = 0.5 * torch.sin(2 * torch.pi * 100 * torch.arange(2000) / 2000)[None]
    assert torch.fft.rfft(changed(AUDIO, tone, "speed", 0.9)).abs().argmax() == 90


def test_the_card_adjusts_the_mutations():
    others = dict.fromkeys(["shift", "rotate", "scale", "shear", "contrast", "blur"], False)
    medium = medium_for(IMAGE | {"mutations": others | {"brightness": [0.5, 0.5]}})
    x = medium.probes(9)
    assert torch.allclose(mutate(medium, x, keys(9), "test"), x / 2)
    assert medium.changes["rotate"].natural is None
    with pytest.raises(InputError, match='Did you mean "rotate"'):
        medium_for(IMAGE | {"mutations": {"rotation": False}})
