import io

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

from sorespot import InputError
from sorespot.card import validated
from sorespot.errors import UnreadableError
from sorespot.media import image, medium_of


def images(**keys):
    return medium_of(validated({"image": {"size": 4} | keys}, "card"))


def audio(**keys):
    return medium_of(validated({"audio": {"sample_rate": 8000, "seconds": 0.5} | keys}, "card"))


def saved(picture, kind="PNG", **options):
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def recorded(samples, rate, **options):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, **{"format": "WAV"} | options)
    return buffer.getvalue()


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "P", "CMYK", "I;16"])
def test_every_mode_gives_the_same_grey(mode):
    grey = (
        Image.new("I;16", (9, 7), 102 * 257) if mode == "I;16" else Image.new("RGB", (9, 7), (102,) * 3).convert(mode)
    )
    x = images().decode(saved(grey, "TIFF" if mode == "CMYK" else "PNG")).x
    assert x.shape == (1, 3, 4, 4)
    assert torch.allclose(x, torch.tensor(0.4))


def test_exif_rotation_is_applied():
    upright, exif = np.arange(16, dtype=np.uint8).reshape(4, 4) * 16, Image.Exif()
    exif[0x0112] = 6
    x = images(channels=1).decode(saved(Image.fromarray(np.rot90(upright)), exif=exif)).x
    assert np.array_equal(images(channels=1).export(x)[0], upright)


def test_resize_and_crop_match_doing_them_in_turn():
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8))
    expected = picture.resize((20, 12), Image.Resampling.BILINEAR).crop((6, 2, 14, 10))
    medium = images(size=8, resize=12)
    assert np.abs(medium.export(medium.decode(saved(picture)).x)[0] - np.asarray(expected, int)).max() <= 1
    x = torch.rand(3, 8, 8)
    assert torch.equal(medium.decode(medium.encode(x), fitted=True).x[0], medium.to_grid(x))


def test_scale_order_and_layout():
    medium = images(size=1, scale=255, mean=[1, 2, 3], channel_order="BGR", layout="channels_last")
    assert medium.normalise(torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)).tolist() == [[[[-1, -2, 252]]]]


@pytest.mark.parametrize(("low", "high", "cause"), [(-2, 2, "already normalised"), (0, 255, "Divide by 255")])
def test_values_in_other_units_are_named(low, high, cause):
    with pytest.raises(InputError, match=cause):
        images().from_array(np.linspace(low, high, 48).reshape(1, 3, 4, 4))


def test_too_many_pixels_are_refused(monkeypatch):
    monkeypatch.setattr(image, "MAX_PIXELS", 99)
    with pytest.raises(UnreadableError, match="limit of 99 pixels"):
        images().decode(saved(Image.new("L", (10, 10))))


@pytest.mark.parametrize("options", [{"subtype": "PCM_24"}, {"format": "FLAC"}, {"subtype": "FLOAT"}])
def test_audio_is_resampled_mixed_down_and_padded(options):
    tone = np.sin(2 * np.pi * 440 * np.arange(11025) / 44100)
    fitted = audio().decode(recorded(np.stack([0.6 * tone, 0.2 * tone], 1), 44100, **options))
    assert fitted.lengths.tolist() == [2000]
    assert np.allclose(fitted.x[0, 100:1900], 0.4 * np.sin(2 * np.pi * 440 * np.arange(100, 1900) / 8000), atol=2e-3)
    assert not fitted.x[0, 2000:].any()


@pytest.mark.parametrize(("crop", "level"), [("start", 0.125), ("center", 0.25), ("loudest", 0.5)])
def test_long_clips_are_cut_where_the_card_says(crop, level):
    clip = np.repeat([0.125, 0.25, 0.5], 4000)
    assert audio(crop=crop).decode(recorded(clip, 8000)).x.unique().tolist() == [level]
