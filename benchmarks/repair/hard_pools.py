"""Whether a repair for a pool can do harm, where its teacher, its answers or the pool itself mislead it."""

import tempfile
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import sorespot
from benchmarks.repair.fields import ReadingOpinions
from benchmarks.repair.repair import accuracy, examples
from benchmarks.support.common import card_of, kept, main, percent, publish, subject_of
from sorespot.core.model import Subject
from sorespot.core.model.torch_encoder import TorchEncoder

POOL, DATA, ASIDE, PICKS, SEEDS = 1000, 1000, 3000, 100, 2
EFFORT = 0.25
FIELDS = [("mnist-lenet5", "usps"), ("fashion-lenet5", "damaged")]
_UNKNOWN_SHARE = 0.2
_NOISE = 0.3  # in a made teacher's view of the class
_OTHER = -1


@dataclass(frozen=True)
class Case:
    teacher: str = ""
    """ "noise", or "misnamed" for one that sees the classes and names each as the next."""
    mistaken: float | None = None
    """The share of the labeller's answers that are off by one class. None where there are no picks."""
    pool: str = ""
    """ "one class" or "unknown"."""


CASES = {
    "nothing amiss, and no encoder": Case(),
    "a useless teacher": Case(teacher="noise"),
    "a teacher with the wrong names": Case(teacher="misnamed"),
    "all answers off by one class": Case(mistaken=1),
    "half of them": Case(mistaken=0.5),
    "a pool of one class": Case(pool="one class"),
    "20% unknown classes": Case(pool="unknown"),
}


def _teacher(kind, y, classes):
    generator = torch.Generator().manual_seed(0)
    seen = _NOISE * torch.randn(len(y), classes, generator=generator)
    if kind == "misnamed":
        seen += F.one_hot(y, classes)
    return ReadingOpinions(kind, F.normalize(seen, dim=1), 20 * torch.eye(classes).roll(1, 0))


def _pool(shared, name, case, field, seed):
    if case.pool == "one class":
        field = field[field.y == seed + 2]
    x, y = field.x[:POOL].clone(), field.y[:POOL].clone()
    if case.pool == "unknown":
        other = next(other for other, _ in FIELDS if other != name)
        count = round(_UNKNOWN_SHARE * len(y))
        x[:count] = examples(shared, other, "pool-clean").x[:count]
        y[:count] = _OTHER
    return x, y


def repaired(shared, name, part, case, seed):
    """The labeller of the picks also labels the proof. The gain is on inputs of every class that no step saw."""
    subject = subject_of(shared, name)
    names = subject.classes.names
    generator = np.random.default_rng(seed)
    everything = examples(shared, name, f"pool-{part}")
    everything = everything[generator.permutation(len(everything))]
    aside = everything[: min(ASIDE, len(everything) // 2)]
    x, y = _pool(shared, name, case, everything[len(aside) :], seed)
    clean = examples(shared, name, "reference")
    clean = clean[generator.permutation(len(clean))[:DATA]]
    pool = {"x": x, "id": np.arange(len(x))}
    data = {"x": clean.x, "y": clean.y, "id": len(x) + np.arange(len(clean))}
    said = (y + torch.from_numpy(generator.random(len(y)) < (case.mistaken or 0))) % len(names)

    def answers(ids):
        return {sample: "_other" if y[int(sample)] == _OTHER else names[said[int(sample)]] for sample in ids}

    card = card_of(shared, name)
    options = {"seed": seed, "quiet": True}
    given = {"encoder": _teacher(case.teacher, torch.cat([y, clean.y]), len(names))} if case.teacher else {}
    with tempfile.TemporaryDirectory() as folder:
        if case.mistaken:
            given["labels"] = answers(sorespot.select(card, pool, budget=PICKS, reference=data, **options).ids)
        result = sorespot.repair(card, data, pool=pool, effort=EFFORT, out=f"{folder}/new", **given, **options)
        passed = result.passed
        if result.to_label:
            proof = {"from_": result, "labels": answers(result.to_label), "effort": 0.01}
            passed = sorespot.diff(card, f"{folder}/new", pool, **proof, **options).passed
    mended = Subject(TorchEncoder(result.model, subject.encoder.origin)) if result.model else subject
    gain = accuracy(mended, aside) - accuracy(subject, aside)
    return {"gain": gain, "written": result.model is not None, "passed": passed, "report": str(result)}


def table(shared):
    cases = [(title, case, FIELDS) for title, case in CASES.items()]
    rows = []
    for title, case, fields in [*cases, ("the speakers, with no encoder", Case(), [("speakers", "clean")])]:
        runs = [
            kept(f"hard-{name}-{title}-{seed}", partial(repaired, shared, name, part, case, seed))
            for name, part in fields
            for seed in range(SEEDS)
        ]
        gains = np.array([run["gain"] for run in runs if run["written"]])
        counts = len(runs), len(gains), sum(run["passed"] for run in runs)
        harmful = sum(run["passed"] and run["gain"] < 0 for run in runs)
        figures = (percent(gains.mean()), percent(gains.min())) if len(gains) else ("", "")
        rows.append([title, *counts, harmful, *figures])
    header = ["Case", "Runs", "Written", "Passed", "Passed, though worse", "Gain where written, mean", "Least"]
    publish("hard-pools", header, rows)


if __name__ == "__main__":
    main(table)
