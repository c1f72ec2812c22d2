"""Data with one planted slice each. The model's outputs are kept on disk, so a search costs no further pass."""

import csv
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from benchmarks.evaluate import slice_kinds as kinds
from benchmarks.support.common import FLICKR, WORK, data_of, subject_of
from sorespot.core.data import open_data
from sorespot.core.passes.table import computed

GROCERY, CIFAR, SPEAKERS = "grocery-resnet18", "cifar10-resnet20", "speakers"
MOST_ROWS, FEWEST_MEMBERS, SHARES, GAPS = 4000, 100, (0.03, 0.08), (0.1, 0.4)

TUNING = {
    "mnist-lenet5": (kinds.noise, kinds.rotation, kinds.occlusion),
    "mnist-lenet1": (kinds.blur, kinds.off_centre, kinds.stamp),
    GROCERY: (kinds.blur, kinds.darkness, kinds.occlusion, kinds.colour_cast, kinds.jpeg),
    CIFAR: (kinds.noise, kinds.rotation, kinds.stamp),
    SPEAKERS: (kinds.hiss, kinds.low_pass, kinds.reverberation, kinds.clipping, kinds.fast_speech, kinds.quietness),
}
UNSEEN = {
    "mnist-lenet5": (kinds.scratches, kinds.slant, kinds.thick_strokes),
    "mnist-lenet1": (kinds.far_away, kinds.ripple, kinds.pixelation),
    GROCERY: (kinds.fog, kinds.pixelation, kinds.banding, kinds.vignette, kinds.posterise),
    CIFAR: (kinds.scratches, kinds.far_away, kinds.ripple),
    SPEAKERS: (kinds.hum, kinds.lost_packets, kinds.high_pass, kinds.clicks, kinds.comb_filter, kinds.few_bits),
}
PLAIN_TUNING = {
    "fashion-lenet5": (kinds.upside_down, kinds.mirrored, kinds.negative, kinds.on_its_side),
    "mnist-lenet5": (kinds.upside_down, kinds.swapped_halves),
    "fashion-lenet1": (kinds.close_up,),
    CIFAR: (kinds.upside_down,),
    GROCERY: (kinds.negative,),
    FLICKR: (kinds.outline,),
}
PLAIN_UNSEEN = {
    "fashion-lenet5": (kinds.swapped_halves, kinds.outline, kinds.cut_off, kinds.squashed),
    "fashion-lenet1": (kinds.upside_down, kinds.mirrored),
    "mnist-lenet1": (kinds.on_its_side, kinds.mirrored, kinds.cut_off),
    CIFAR: (kinds.on_its_side, kinds.swapped_halves),
    GROCERY: (kinds.swapped_channels,),
    FLICKR: (kinds.negative, kinds.upside_down),
}
"""Changes that have no strength. They do what harm they do, and mostly to each class in a way of its own."""


@dataclass(frozen=True)
class Plan:
    subject: str
    kind: object
    gap: float | None
    """How much higher the slice's error is meant to be. None for a plain change."""
    seed: int

    @property
    def name(self):
        return f"{self.subject}-{self.kind.__name__}-{self.seed}"


def plans(group, seed):
    """The gaps are spread evenly over their range, and dealt out at random."""
    pairs = [(subject, kind) for subject, own in group.items() for kind in own]
    gaps = np.random.default_rng(seed).permutation(np.linspace(GAPS[0] + 0.01, GAPS[1] - 0.01, len(pairs)))
    return [Plan(*pair, gap, 100 * seed + number) for number, (pair, gap) in enumerate(zip(pairs, gaps))]


def plain_plans(group, seed):
    return [replace(plan, gap=None) for plan in plans(group, seed)]


@cache
def pool(shared, name):
    """The source, and the classes of the rows that are used."""
    subject = subject_of(shared, name)
    if name == FLICKR:
        source = open_data(shared / "data/flickr/pool.csv", subject.medium)
        return source, source.labels(subject.classes)
    if name not in (GROCERY, SPEAKERS):
        source = open_data(data_of(shared, name, "pool-clean"), subject.medium)
        return source, source.labels(subject.classes)[:MOST_ROWS]
    source = open_data(folder := data_of(shared, name, "pool"), subject.medium)
    _, *answers = csv.reader(folder.with_name("pool-labels.csv").read_text().splitlines())
    label_of = {row[0].removeprefix("pool/"): row[1] for row in answers}
    return source, np.array([subject.classes.find(label_of[sample]) for sample in source.ids])


def _outputs(subject, source, rows, change=None):
    """Every input goes through an array, changed or not, so that nothing but the change tells them apart."""
    parts = []
    for batch in source.batches(rows, 16 if subject.budget.input_values > 10**5 else 256):
        inputs = subject.medium.export(batch.x)
        for at, (row, length) in enumerate(zip(batch.rows, batch.lengths) if change else ()):
            if inputs.dtype == np.uint8:
                picture = change(np.atleast_3d(inputs[at]).astype(float), row)
                inputs[at] = picture.clip(0, 255).round().reshape(inputs[at].shape)
            else:
                clip = change(inputs[at, :length].astype(float), row).clip(-1, 1)
                inputs[at] = np.pad(np.round(clip * 32768) / 32768, (0, inputs.shape[1] - len(clip)))
        changed = open_data(inputs, subject.medium)
        names = ["logits", "embedding", "profile"]
        parts.append(computed(subject, changed, changed.read(np.arange(len(inputs))), names, "fp32"))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _on_disk(name, compute):
    path = WORK / "slices" / f"{name}.npz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **compute())
    return dict(np.load(path))


@cache
def unchanged(shared, name):
    source, y = pool(shared, name)
    return _on_disk(name, lambda: _outputs(subject_of(shared, name), source, np.arange(len(y))) | {"y": y})


def _planted(shared, plan):
    """The strength is halved in on until the model's own errors make the gap. Wrong labels make up what it cannot."""
    subject, (source, y), rng = (
        subject_of(shared, plan.subject),
        pool(shared, plan.subject),
        np.random.default_rng(plan.seed),
    )
    if plan.gap is None:
        members = np.sort(rng.choice(len(y), max(FEWEST_MEMBERS, len(y) // 20), replace=False))
        found = _outputs(subject, source, members, lambda x, row: plan.kind(x, None, None))
        return found | {"y": y[members], "members": members, "wrong labels": 0}
    size = rng.integers(max(FEWEST_MEMBERS, SHARES[0] * len(y)), SHARES[1] * len(y))
    members = np.sort(rng.choice(len(y), size, replace=False))
    wrong = unchanged(shared, plan.subject)["logits"].argmax(1) != y
    usual, low, high, tried = np.delete(wrong, members).mean(), 0.0, 1.0, []
    for _ in range(6):
        strength = (low + high) / 2
        found = _outputs(
            subject,
            source,
            members,
            lambda x, row, s=strength: plan.kind(x, s, np.random.default_rng([plan.seed, row])),
        )
        gap = (found["logits"].argmax(1) != y[members]).mean() - usual
        if gap <= GAPS[1]:
            tried.append((abs(gap - plan.gap), gap, strength, found))
        if abs(gap - plan.gap) < 0.04 and GAPS[0] <= gap <= GAPS[1]:
            break
        low, high = (strength, high) if gap < plan.gap else (low, strength)
    miss, gap, strength, found = min(tried, key=lambda one: one[0])
    labels, right = y[members], np.flatnonzero(found["logits"].argmax(1) == y[members])
    lacking = round((plan.gap - gap) * size) if gap < GAPS[0] or (gap < plan.gap and miss > 0.08) else 0
    spoilt = rng.choice(right, lacking, replace=False)
    labels[spoilt] = (labels[spoilt] + rng.integers(1, y.max() + 1, lacking)) % (y.max() + 1)
    return found | {"y": labels, "members": members, "strength": strength, "wrong labels": lacking}


def case(shared, plan):
    """`logits`, `embedding`, `profile`, `y` and `planted` for every row, and how the slice was made."""
    slice_ = _on_disk(plan.name, lambda: _planted(shared, plan))
    whole = {name: values.copy() for name, values in unchanged(shared, plan.subject).items()}
    for name, values in whole.items():
        values[slice_["members"]] = slice_[name]
    return slice_ | whole | {"planted": np.isin(np.arange(len(whole["y"])), slice_["members"])}
