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
from benchmarks.support.look_alikes import parts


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


def leaks_among(x, train, folder):
    result = sorespot.evaluate(subject_for(AlwaysTheFirst(), 64), (x, np.zeros(len(x), int)), train=train, out=folder)
    return {int(row["id"]): int(row["train_id"]) for row in rows_of(folder / "leaks.csv")}, result


@pytest.mark.parametrize("noise", [0, 2])
def test_separate_parts_are_no_copies_but_the_same_picture_is(tmp_path, noise):
    types = np.stack([scene(seed)[:64, :64] for seed in range(3)])
    x = parts(types, 260, np.random.default_rng(0), noise=noise)[0]
    found, result = leaks_among(np.concatenate([x[:3], x[200:]]), x[:200], tmp_path / "run")
    assert found == {0: 0, 1: 1, 2: 2} and "separate inputs" in result.summary["not_checked"]["altered copies"]


def test_a_lone_look_alike_is_held_against_how_near_the_others_come(tmp_path):
    """Each part is a pattern with a grain of its own. Ten patterns have one part on each side, and one has many."""
    rng = np.random.default_rng(0)
    patterns = np.stack([scene(seed)[:64, :64] for seed in [*range(10), *[10] * 20]])
    train, x = (
        (patterns + gaussian_filter(rng.normal(0, 9, (2, 30, 64, 64)), (0, 0, 1, 1))).clip(0, 255).astype("uint8")
    )
    brighter = (train[:2] * 0.9 + 20).round().astype(np.uint8)
    assert leaks_among(np.concatenate([brighter, x]), train, tmp_path / "run")[0] == {0: 0, 1: 1}


def test_a_copy_is_found_though_training_has_several_versions_of_it(tmp_path):
    pictures = np.stack([scene(seed)[:64, :64] for seed in range(30)])
    versions = np.stack([pictures[0] * gain for gain in (1, 0.95, 0.9, 0.85)]).astype(np.uint8)
    train = np.concatenate([versions, pictures[1:2].repeat(20, 0), pictures[2:20]])
    x = np.concatenate([(pictures[:2] * 0.8).astype(np.uint8), pictures[20:]])
    assert set(leaks_among(x, train, tmp_path / "run")[0]) == {0, 1}


def test_a_trimmed_and_resampled_clip(voices, tmp_path):
    clips = np.random.default_rng(0).normal(0, 0.1, (12, 2000)).astype(np.float32)
    (tmp_path / "data/ann").mkdir(parents=True)
    for name, clip in {"copy": clips[3, 300:1800] / 2, "new": clips[10], "newer": clips[11]}.items():
        soundfile.write(tmp_path / f"data/ann/{name}.wav", resample_poly(clip, 2, 1), 8000)
    sorespot.evaluate(voices.card, tmp_path / "data", train=clips[:10], out=tmp_path / "run")
    assert [(row["id"], row["train_id"]) for row in rows_of(tmp_path / "run/leaks.csv")] == [("ann/copy.wav", "3")]
