"""Copies of training inputs are planted among new ones. How many are found, and how many new ones accused?"""

import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image, ImageEnhance
from scipy.signal import resample_poly

from benchmarks.support.common import kept, main, percent, publish, subject_of
from sorespot.core.card import validated
from sorespot.core.data import open_data
from sorespot.core.leaks import find_leaks
from sorespot.core.medium import medium_of

_EACH_KIND, _MOST_NEW = 50, 1000
KINDS = ("resized", "cropped", "recompressed", "all three, and brighter or louder")


def copied_picture(picture, kind, rng):
    """Small pictures lose less, or nothing would be left of them."""
    is_small, every = min(picture.size) < 64, kind == KINDS[-1]
    if kind == "cropped" or every:
        size = np.array(picture.size) * (rng.uniform(0.85 if is_small else 0.75, 0.95) + rng.uniform(-0.03, 0.03, 2))
        corner = rng.uniform(0, picture.size - size)
        picture = picture.crop(tuple(np.round([*corner, *(corner + size)]).astype(int)))
    if kind == "resized" or every:
        scale = rng.uniform(0.75, 2) if is_small else rng.uniform(96, 400) / min(picture.size)
        picture = picture.resize([round(side * scale) for side in picture.size], rng.choice([1, 2, 3]))
    if every:
        picture = ImageEnhance.Brightness(picture).enhance(rng.uniform(0.8, 1.15))
    if kind == "recompressed" or every:
        picture.save(buffer := io.BytesIO(), "JPEG", quality=int(rng.integers(50 if is_small else 30, 90)))
        picture = Image.open(buffer)
    return picture


def write_copied_clip(path, original, kind, rng):
    (sound, rate), every = soundfile.read(original), kind == KINDS[-1]
    if kind == "cropped" or every:
        sound = sound[round(rng.uniform(0, 0.15) * len(sound)) : round(rng.uniform(0.85, 1) * len(sound))]
    if kind == "resized" or every:
        sound, rate = resample_poly(sound, 22050, rate), 22050
    if every:
        sound = (sound * rng.uniform(0.3, 1.5)).clip(-1, 1)
    suffix = ".ogg" if kind == "recompressed" or every else ".wav"
    soundfile.write(path.with_suffix(suffix), sound, rate)


def _sets(shared):
    """By name: whether its thresholds were set on it, the medium, the training inputs and the new ones."""
    data = shared / "data"
    photo = medium_of(validated({"image": {"channels": 3, "size": 224, "resize": 256}}, "photos"))
    stretched = medium_of(validated({"image": {"channels": 3, "size": 224}}, "photos"))
    own = {name: subject_of(shared, name).medium for name in ("grocery-resnet18", "mnist-lenet5", "fashion-lenet5")}
    own |= {name: subject_of(shared, name).medium for name in ("cifar10-resnet20", "speakers")}
    return {
        "grocery": (True, own["grocery-resnet18"], data / "grocery/train", data / "grocery/pool"),
        "digits": (True, own["mnist-lenet5"], data / "mnist/train.npz", data / "mnist/pool-clean.npz"),
        "speakers": (True, own["speakers"], data / "speakers/train", data / "speakers/pool"),
        "Flickr": (False, photo, data / "flickr/pool", data / "flickr/reference"),
        "COCO": (False, stretched, data / "coco/pool", data / "coco/reference"),
        "CIFAR-10": (False, own["cifar10-resnet20"], data / "cifar10/pool-clean.npz", data / "cifar10/reference.npz"),
        "Fashion": (True, own["fashion-lenet5"], data / "fashion/train.npz", data / "fashion/pool-clean.npz"),
        "voices": (False, own["speakers"], data / "voices/pool", data / "voices/reference"),
    }


def _picture(source, row):
    if file := source.file(row):
        return Image.open(file).convert("RGB")
    return Image.fromarray(source.medium.export(source.read(np.array([row])).x)[0].squeeze())


def plant(train, folder, rng):
    """Each file's name gives its kind and its original."""
    for number, row in enumerate(rng.choice(len(train), _EACH_KIND * len(KINDS), replace=False).tolist()):
        kind = number % len(KINDS)
        path = folder / f"{kind}-{row}.png"
        if train.medium.name == "audio":
            write_copied_clip(path, train.file(row), KINDS[kind], rng)
        else:
            copied_picture(_picture(train, row), KINDS[kind], rng).save(path)


def measured(medium, train, new):
    """The copies are sought among the new inputs, since those show how near separate ones come."""
    rng = np.random.default_rng(0)
    train = open_data(train, medium)
    new = open_data(new, medium)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plant(train, folder, rng)
        rows = rng.permutation(len(new))[:_MOST_NEW].tolist()
        for row in rows:
            if file := new.file(row):
                shutil.copy(file, folder / f"{len(KINDS)}-{row}{file.suffix}")
            else:
                _picture(new, row).save(folder / f"{len(KINDS)}-{row}.png", compress_level=1)
        both = open_data(folder, medium)
        found = find_leaks(both, np.arange(len(both)), train)
    *copies, accused = np.bincount([int(both.ids[row][0]) for row in found.rows], minlength=len(KINDS) + 1).tolist()
    return {"found": [count / _EACH_KIND for count in copies], "accused": accused / len(rows), "train": len(train)}


def leaks(shared):
    rows = []
    for name, (tuned, *arguments) in _sets(shared).items():
        found = kept(f"leaks-{name}", lambda arguments=arguments: measured(*arguments))
        shares = [*found["found"], np.mean(found["found"]), found["accused"]]
        rows.append([name + " (tuned on)" * tuned, f"{found['train']:,}", *map(percent, shares)])
    publish("leaks", ["Data", "Training inputs", *(kind.capitalize() for kind in KINDS), "All found", "Accused"], rows)


if __name__ == "__main__":
    main(leaks)
