import base64
import io
import struct
import subprocess
import sys
import threading
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image, ImageOps

from sorespot import InputError
from sorespot.core.card import validated
from sorespot.core.errors import UnreadableError
from sorespot.core.medium import medium_of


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
    monkeypatch.setattr("sorespot.media.image.files.MAX_PIXELS", 99)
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


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def resized_and_cropped(picture, resize, size, resampling, half=lambda margin: round(margin / 2.0)):
    """torchvision's two steps, for a picture wider than it is high."""
    width = int(resize * picture.width / picture.height)
    left, top = half(width - size), half(resize - size)
    return np.asarray(picture.resize((width, resize), resampling).crop((left, top, left + size, top + size)), int)


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize("resize", [9, 11, 12, 13, 15, 20])
def test_a_centre_crop_is_placed_as_torchvision_places_it(resize, interpolation):
    picture, medium = Image.fromarray(noise(30, 50, 3)), images(size=8, resize=resize, interpolation=interpolation)
    expected = resized_and_cropped(picture, resize, 8, Image.Resampling[interpolation.upper()])
    for fitted in medium.decode(saved(picture)), medium.from_array(np.asarray(picture)[None]):
        assert np.abs(medium.export(fitted.x)[0] - expected).max() <= 1


def test_format_1_rounds_the_margin_down():
    picture, earlier = Image.fromarray(noise(30, 50, 3)), images(size=8, resize=11).as_in_format_1()
    expected = resized_and_cropped(picture, 11, 8, Image.Resampling.BILINEAR, lambda margin: margin // 2)
    assert np.abs(earlier.export(earlier.decode(saved(picture)).x)[0] - expected).max() <= 1
    assert all(medium.as_in_format_1() is medium for medium in (images(), audio()))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_file_is_turned_upright(tmp_path, orientation):
    picture, medium = Image.fromarray(noise(6, 10)), images(channels=1, size=(6, 10) if orientation < 5 else (10, 6))
    picture.getexif()[0x0112] = orientation
    picture.save(tmp_path / "scan.tif", exif=picture.getexif())
    assert np.array_equal(medium.export(medium.decode(tmp_path / "scan.tif").x)[0], ImageOps.exif_transpose(picture))


@pytest.mark.parametrize(
    ("kind", "dtype", "white"), [("TIFF", np.int32, 255), ("PNG", np.uint16, 4095), ("TIFF", np.uint16, 65535)]
)
def test_deep_files_keep_their_shades(kind, dtype, white):
    ramp, medium = np.arange(256).reshape(16, 16), images(channels=1, size=16)
    file = saved(Image.fromarray((ramp * white / 255).round().astype(dtype)), kind)
    assert np.array_equal(medium.export(medium.decode(file).x)[0], ramp)


@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_a_picture_converted_in_strips_has_no_seams(mode):
    picture, medium = Image.fromarray(noise(1100, 1000, 4)), images(size=(1100, 1000))
    if mode == "P":
        picture = Image.frombytes("P", picture.size, noise(1100, 1000).tobytes())
        picture.putpalette(noise(768).tolist())
        picture.info["transparency"] = 7
    expected = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert("RGB")
    assert np.array_equal(medium.export(medium.decode(saved(picture, compress_level=0)).x)[0], expected)


@pytest.mark.parametrize("side", [10_000, 15_000])
def test_a_huge_png_is_refused_from_its_header(side):
    file = bytearray(saved(Image.new("RGBA", (1, 1))))
    file[16:24] = struct.pack(">II", side, side)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    with warnings.catch_warnings(action="ignore"), pytest.raises(UnreadableError, match="limit of 89,000,000 pixels"):
        images().decode(bytes(file))


def test_a_large_image_that_exhausts_memory_is_the_one_blamed(monkeypatch):
    def exhausted(*arguments):
        raise MemoryError

    large, small = saved(Image.new("1", (4200, 4200))), saved(Image.new("1", (9, 9)))
    monkeypatch.setattr(Image.Image, "resize", exhausted)
    with pytest.raises(UnreadableError, match="17,640,000 pixels do not fit in memory"):
        images(channels=1).decode(large)
    with pytest.raises(MemoryError):
        images().decode(small)


def test_threads_decode_large_images_one_at_a_time(monkeypatch):
    file, inside, resize, crowds = saved(Image.new("L", (4200, 4200))), set(), Image.Image.resize, []

    def counted(*arguments):
        inside.add(threading.get_ident())
        resized = resize(*arguments)
        crowds.append(len(inside))
        inside.remove(threading.get_ident())
        return resized

    monkeypatch.setattr(Image.Image, "resize", counted)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(images(channels=1).decode, [file] * 4))
    assert crowds == [1] * 4


def test_pillows_limit_is_left_as_found():
    code = "from PIL import Image as I; n = I.MAX_IMAGE_PIXELS\n"
    code += "import sorespot.media.image; assert I.MAX_IMAGE_PIXELS == n"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_phones_200_megapixel_photo_loads():
    file = saved(Image.new("L", (16320, 12240), 102), "JPEG")
    with warnings.catch_warnings(action="error"):
        assert torch.allclose(images().decode(file).x, torch.tensor(0.4))


def melody(seconds, rate):
    times = np.arange(seconds * rate) / rate
    return 0.4 * np.sin(2 * np.pi * (300 + 20 * times) * times) + np.random.default_rng(0).normal(0, 0.02, len(times))


def test_a_long_mp3_reads_as_it_does_in_one_piece():
    file = recorded(0.4 * np.sin(0.2 * np.arange(20 * 16000)), 16000, format="MP3")
    expected = soundfile.read(io.BytesIO(file), dtype="float32")[0]
    assert np.allclose(audio(sample_rate=16000, seconds=20).decode(file).x[0], expected, atol=1e-5)


def test_a_cut_off_mp3_gives_what_it_holds_and_then_silence():
    file = recorded(melody(2, 16000), 16000, format="MP3")
    fitted = audio(sample_rate=16000, seconds=2).decode(file[: len(file) // 2])
    length = fitted.lengths[0]
    assert 10_000 < length < 17_000
    assert np.allclose(fitted.x[0, :length], soundfile.read(io.BytesIO(file))[0][:length], atol=1e-5)
    assert not fitted.x[0, length:].any()


@pytest.mark.parametrize("crop", ["start", "center"])
def test_a_flac_of_unknown_length_is_read_to_its_end(monkeypatch, crop):
    samples = (melody(1, 8000) * 32768).astype(np.int16)
    file = bytearray(recorded(samples, 8000, format="FLAC"))
    file[22:26] = bytes(4)  # the count of samples, which an encoder that writes to a pipe leaves at 0
    assert np.array_equal(audio(seconds=1, crop=crop).decode(bytes(file)).x[0] * 32768, samples)
    monkeypatch.setattr("sorespot.media.audio.MAX_CLIP_SECONDS", 0.5)
    with pytest.raises(UnreadableError, match="over the limit"):
        audio(seconds=1, crop=crop).decode(bytes(file))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_files_preview_shows_all_of_it(tmp_path, kind):
    (tmp_path / "photo").write_bytes(saved(Image.new("RGB", (1792, 896), (200, 40, 40)), kind))
    shown = Image.open(
        io.BytesIO(base64.b64decode(images().preview_file(tmp_path / "photo", 448).picture.split(",")[1]))
    )
    assert shown.size == (448, 224)
    assert np.abs(np.asarray(shown, int) - (200, 40, 40)).max() <= 3
