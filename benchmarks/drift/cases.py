"""Models that were taught only some classes, and what they see in known inputs, in unknown ones, and through another
camera or microphone. Each pass is kept on disk.
"""

import csv
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from PIL import Image
from scipy.signal import butter, lfilter
from sklearn.linear_model import LogisticRegression

from benchmarks.support import networks
from benchmarks.support.common import WORK, loaded, subject_of
from benchmarks.support.panel_features import backbone
from benchmarks.support.photo_features import TRAINING_PHOTOS, photos, webcam
from sorespot.core.data import open_data
from sorespot.core.model import Recipe
from sorespot.core.model.pooled_neurons import profiled_neurons
from sorespot.core.passes import Runner

TUNED = ("Fashion", "CIFAR-10", "speakers")
REPORTED = ("grocery", "digits", "voices")
_MOST, _CHANGED, _SHOTS, _SCENES = 3000, 150, 5, 400


@dataclass(frozen=True)
class Case:
    parts: dict
    """By name, the logits, embedding, profile and y of some inputs. `y` is -1 for an unknown class."""
    neurons: int
    properties: int
    """A profile begins with the former, and ends with the latter."""


def another_camera(medium, x):
    if medium.name == "audio":
        return torch.from_numpy(lfilter(*butter(2, (0.08, 0.6), "bandpass"), x.numpy())).float()
    if min(x.shape[2:]) > 64:
        return medium.from_array(np.stack([webcam(Image.fromarray(photo)) for photo in medium.export(x)])).x
    soft = torch.nn.functional.avg_pool2d(x, 3, 1, 1).lerp(x, 0.5)
    return medium.to_grid(0.85 * soft + 0.03 + 0.01 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0)))


def bursts(medium, x):
    """Each input five times, a little brighter or louder, and noisier."""
    generator, x = torch.Generator().manual_seed(0), x.repeat_interleave(_SHOTS, 0)
    gain = 0.9 + 0.1 * torch.rand(len(x), *[1] * (x.ndim - 1), generator=generator)
    return medium.to_grid(gain * x + 0.03 * x.std() * torch.randn(x.shape, generator=generator) * medium.support(x))


def _seen(subject, x, y):
    source = open_data(subject.medium.export(x), subject.medium)
    runner, rows = Runner(subject, cached=True), np.arange(len(x))
    embedded, profiled = (runner.read(source, rows, column) for column in ("embedding", "profile"))
    return {"logits": embedded.logits, "embedding": embedded.values, "profile": profiled.values, "y": y[embedded.rows]}


def _renumbered(y, unknown):
    known = torch.tensor([label for label in y.unique().tolist() if label not in unknown])
    return torch.where(torch.isin(y, known), torch.searchsorted(known, y), -1)


def _trained(shared, name, like, build, unknown, epochs, batch, pool):
    stand_in = subject_of(shared, like)
    (x, y), (pool_x, pool_y) = (
        (x, _renumbered(y, unknown)) for x, y in (loaded(shared, stand_in, name, n) for n in ("train", pool))
    )
    torch.manual_seed(0)
    net = build(int(y.max()) + 1)
    networks.train(net, stand_in.medium.normalise(x[y >= 0]), y[y >= 0], epochs, batch)
    keys = {stand_in.medium.name: stand_in.card.inputs.model_dump(exclude_none=True), "output": "logits"}
    return Recipe(net.eval(), keys, "cpu").build(), None, (pool_x[:_MOST], pool_y[:_MOST])


def _with_a_head(shared, name):
    """A pretrained network, the inputs that teach its head, and the rest."""
    generator = np.random.default_rng(0)
    if name == "voices":
        table = shared / "data/voices/pool-labels.csv"
        subject = Recipe(shared / "subjects/voice-encoder.toml", {"task": "classification", "output": "logits"}).build()
        speakers = [row["label"] for row in csv.DictReader(table.read_text().splitlines())]
        x = open_data(table, subject.medium).read(np.arange(len(speakers))).x
        y = torch.tensor(np.unique(speakers, return_inverse=True)[1])
        teaches = torch.tensor([speakers[:row].count(speaker) < 2 for row, speaker in enumerate(speakers)])
        y = _renumbered(y, generator.permutation(137)[:25].tolist())
        return subject, (x[teaches & (y >= 0)], y[teaches & (y >= 0)]), (x[~teaches | (y < 0)], y[~teaches | (y < 0)])
    subject = backbone(shared)
    if name == "CIFAR-10":
        x, y = loaded(shared, subject_of(shared, "cifar10-resnet20"), "cifar10", "pool-clean")
        x, y = torch.nn.functional.interpolate(x[:1700], 224, mode="bilinear"), _renumbered(y[:1700], (1, 3, 6))
        return subject, (x[:500][y[:500] >= 0], y[:500][y[:500] >= 0]), (x[500:], y[500:])
    sides, unknown = [], generator.permutation(81)[:16].tolist()
    for part, size in (("train", TRAINING_PHOTOS), ("pool", 1800)):
        source, y, _ = photos(shared, part)
        y = _renumbered(torch.tensor(y), unknown)
        rows = np.sort(generator.permutation(np.flatnonzero((y >= 0) | (part == "pool")))[:size])
        sides.append((source.read(rows).x, y[rows]))
    return subject, *sides


def _computed(shared, name):
    subject, taught, (x, y) = {
        "digits": lambda: _trained(shared, "mnist", "mnist-lenet5", networks.lenet5, (0, 3, 7), 3, 128, "pool-clean"),
        "Fashion": lambda: _trained(
            shared, "fashion", "fashion-lenet5", networks.lenet5, (2, 5, 8), 3, 128, "pool-clean"
        ),
        "speakers": lambda: _trained(shared, "speakers", "speakers", networks.speaker, (1, 4), 20, 32, "pool"),
    }.get(name, lambda: _with_a_head(shared, name))()
    known = torch.from_numpy(np.random.default_rng(0).permutation(np.flatnonzero(y >= 0)))
    parts = {"plain": _seen(subject, x, y)}
    parts["camera"] = _seen(subject, another_camera(subject.medium, x[known[:_CHANGED]]), y[known[:_CHANGED]])
    parts["camera"]["original"] = known[:_CHANGED]
    if not taught:
        parts["bursts"] = _seen(
            subject, bursts(subject.medium, x[known[:_SCENES]]), y[known[:_SCENES]].repeat_interleave(_SHOTS)
        )
        return Case(parts, len(profiled_neurons(subject)), len(subject.medium.properties))
    space = "logits" if name == "voices" else "embedding"
    train = _seen(subject, *taught)
    centre, spread = train[space].mean(0), train[space].std()
    head = LogisticRegression(C=0.1, max_iter=300).fit((train[space] - centre) / spread, train["y"])
    for part in parts.values():
        part["embedding"] = part[space]
        part["logits"] = torch.from_numpy(head.decision_function((part[space] - centre) / spread)).float()
    return Case(parts, len(profiled_neurons(subject)), len(subject.medium.properties))


@cache
def case(shared, name):
    if not (path := WORK / "drift" / f"{name}.pt").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(vars(_computed(shared, name)), path)
    return Case(**torch.load(path))
