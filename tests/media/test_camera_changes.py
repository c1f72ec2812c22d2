import io

import numpy as np
import pytest
import torch
from helpers import keys
from PIL import Image
from scipy.ndimage import uniform_filter1d

from sorespot import InputError
from sorespot.core.card import validated
from sorespot.core.medium import medium_of
from sorespot.core.medium.changes import DICE
from sorespot.core.medium.mutations import augment
from sorespot.core.search.spaces import Natural

CAMERA = {"glare", "cast", "shadow", "occlusion", "jpeg", "motion"}


def medium_for(channels=3, size=(80, 100), **tables):
    return medium_of(validated({"image": {"channels": channels, "size": size}} | tables, "card"))


def changed(x, name, amount, die=0.3):
    dice = torch.full((len(x), DICE), die)
    return medium_for(x.shape[1]).transform(x, {name: torch.full((len(x), 1), float(amount))}, dice)


def switched_on(medium):
    return {name for name in CAMERA if medium.changes[name].natural}


def test_they_are_on_for_photos_and_the_card_has_the_last_word():
    assert switched_on(medium_for()) == CAMERA
    assert not switched_on(medium_for(size=32)) and not switched_on(medium_for(channels=1))
    assert switched_on(medium_for(size=32, natural={"jpeg": [50, 100]})) == {"jpeg"}
    assert switched_on(medium_for(natural={"cast": False}, mutations={"glare": False})) == CAMERA - {"cast", "glare"}
    with pytest.raises(InputError, match="1 <= low <= high <= 100"):
        medium_for(natural={"jpeg": [0, 100]})


def test_they_are_never_mutations():
    x, off = medium_for().probes(30), medium_for(mutations=dict.fromkeys(CAMERA, False))
    assert torch.equal(augment(medium_for(), x, keys(30), "test"), augment(off, x, keys(30), "test"))
    with pytest.raises(InputError, match=r"under \[natural\]"):
        medium_for(mutations={"glare": [0.1, 0.5]})


@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_is_changed_alike_in_any_company(channels):
    medium, dice = medium_for(channels), torch.rand(3, DICE)
    x = medium.probes(3)
    for name in CAMERA:
        change = medium_for().changes[name]
        amounts = torch.tensor([change.neutral, *change.natural], dtype=torch.float)[:, None]
        together = medium.transform(x, {name: amounts}, dice)
        apart = torch.cat([medium.transform(x[[row]], {name: amounts[[row]]}, dice[[row]]) for row in range(3)])
        assert torch.equal(together[0], x[0]) and torch.allclose(together, apart, atol=1e-5), name


@pytest.mark.parametrize("die", [0.0, 0.3, 0.6, 0.99])
def test_the_amounts_mean_what_their_words_say(die):
    grey = torch.full((1, 3, 80, 100), 0.1)
    covered = changed(grey, "occlusion", 0.2, die) != grey
    assert covered.float().mean() == pytest.approx(0.2, abs=0.01) and not covered[..., 30:50, 35:65].any()
    shaded = changed(grey, "shadow", 0.7, die) / grey
    assert [shaded.min(), shaded.mean(), shaded.max()] == pytest.approx([0.3, 0.65, 1], abs=0.01)
    glaring = changed(grey * 0, "glare", 0.9, die)
    assert glaring.max() == pytest.approx(0.9, abs=0.01) and glaring.median() < 0.1


def test_motion_is_a_running_mean():
    x = (0.5 + 0.4 * torch.sin(torch.arange(100) / 3)).expand(1, 3, 80, 100)
    assert np.allclose(changed(x, "motion", 9 / 80, 0.0), uniform_filter1d(x, 9, mode="nearest"), atol=0.01)
    assert torch.allclose(changed(x, "motion", 9 / 80, 0.5), x, atol=1e-4)


def test_jpeg_is_the_real_codec():
    pixels = np.random.default_rng(0).integers(0, 256, (80, 100, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=20)
    ours = changed(torch.tensor(pixels).permute(2, 0, 1)[None] / 255, "jpeg", 20)
    assert np.array_equal(medium_for().export(ours)[0], Image.open(file))


def test_a_corner_to_train_on_has_one_of_them_at_most():
    torch.manual_seed(0)
    space = Natural(medium_for(), torch.rand(1, 3, 80, 100), keys(1))
    used = [CAMERA.intersection(space.parts(corner)) for corner in space.corners(200)]
    assert max(map(len, used)) == 1 and set().union(*used) == CAMERA
