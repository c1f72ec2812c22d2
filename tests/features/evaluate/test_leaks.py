import io

import numpy as np
import pytest
import soundfile
import torch
from helpers import rows_of, subject_for
from PIL import Image
from scipy.ndimage import gaussian_filter, rotate
from scipy.signal import resample_poly

import sorespot


class AlwaysTheFirst(torch.nn.Module):
    def forward(self, x):
        return x.mean((2, 3)) * torch.tensor([3.0, -2.0])


def scene(seed):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(96, 96)), 1.5)
    broad = gaussian_filter(np.random.default_rng(seed + 1000).normal(size=(96, 96)), 8)
    return (128 + 130 * noise + 900 * broad).clip(0, 255).astype(np.uint8)


def recompressed(picture):
    picture.save(buffer := io.BytesIO(), "JPEG", quality=40)
    return Image.open(buffer)


def test_copies_are_listed_and_left_out_but_a_second_shot_is_not(tmp_path):
    train = np.stack([scene(seed) for seed in range(30)])
    pictures = [Image.fromarray(picture) for picture in train]
    copies = [pictures[0], pictures[1].resize((60, 60)), pictures[2].crop((14, 3, 92, 83)), recompressed(pictures[3])]
    others = [
        Image.fromarray(p) for p in (rotate(train[4], 5, reshape=False, mode="reflect"), *map(scene, range(50, 55)))
    ]
    model = subject_for(AlwaysTheFirst(), 96)
    for number, picture in enumerate([*copies, *others]):
        (folder := tmp_path / "data" / ("0" if number < 7 else "1")).mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"{number}.png")
    result = sorespot.evaluate(model, tmp_path / "data", train=train, require="accuracy>=0.6", out=tmp_path / "run")
    assert [(row["id"], row["train_id"]) for row in rows_of(tmp_path / "run/leaks.csv")] == [
        (f"0/{n}.png", str(n)) for n in range(4)
    ]
    assert (result.summary["leaks"], result.summary["accuracy_with_leaks"], result.accuracy) == (4, 0.7, 0.5)
    assert not result.passed


def test_digits_that_only_look_alike_are_not_accused(digits):
    x, y = (np.concatenate([new[:300], old[:5]]) for new, old in zip(digits.fresh, digits.train))
    assert 5 <= sorespot.evaluate(digits.subject, (x, y), train=digits.train).summary["leaks"] <= 7
    with pytest.raises(sorespot.InputError, match="all of it is copied"):
        sorespot.evaluate(digits.subject, (x[300:], y[300:]), train=digits.train)


def test_a_trimmed_and_resampled_clip(voices, tmp_path):
    clips = np.random.default_rng(0).normal(0, 0.1, (12, 2000)).astype(np.float32)
    (tmp_path / "data/ann").mkdir(parents=True)
    for name, clip in {"copy": clips[3, 300:1800] / 2, "new": clips[10], "newer": clips[11]}.items():
        soundfile.write(tmp_path / f"data/ann/{name}.wav", resample_poly(clip, 2, 1), 8000)
    sorespot.evaluate(voices.card, tmp_path / "data", train=clips[:10], out=tmp_path / "run")
    assert [(row["id"], row["train_id"]) for row in rows_of(tmp_path / "run/leaks.csv")] == [("ann/copy.wav", "3")]
