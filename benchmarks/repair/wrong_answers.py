"""Whether repairs of LeNets from wrong answers pass, against the truth on inputs that no step saw."""

import tempfile
from functools import partial
from itertools import product

import numpy as np
import torch

import sorespot
from benchmarks.repair.repair import accuracy, examples
from benchmarks.support.common import PANEL, card_of, data_of, kept, main, percent, publish, subject_of
from sorespot.core.model import Subject
from sorespot.core.model.torch_encoder import TorchEncoder
from sorespot.core.stats.clusters import Clusters
from sorespot.features.repair.parts import FOLDS, Part
from sorespot.features.repair.vetting import vet

CLASSES, POOL, ASIDE = 10, 3000, 3000
DRAWS = 10
EXTREMES = (lambda x: x.flip(2, 3), lambda x: 1 - x)
POOLS = (("mnist-lenet5", "mutated"), ("mnist-lenet5", "usps"), ("fashion-lenet5", "damaged"))
ROUNDS = {
    "picks": {"budget": 100},
    "audited": {"budget": 100, "audit": 200},
    "random": {"budget": 300, "method": "random"},
}
MISTAKES = {
    "right": lambda y, generator: y,
    "all off by one class": lambda y, generator: (y + 1) % CLASSES,
    "half off by one class": lambda y, generator: (y + generator.integers(2, size=len(y))) % CLASSES,
    "two classes swapped": lambda y, generator: np.select([y == 2, y == 4], [4, 2], y),
    "of other rows": lambda y, generator: generator.permutation(y),
    "all one class": lambda y, generator: np.full_like(y, 3),
}


def repaired(shared, name, pool, asked, mistake):
    """A rejected repair leaves the model as it was."""
    subject, everything = subject_of(shared, name), examples(shared, name, f"pool-{pool}")
    generator = np.random.default_rng(0)
    order = generator.permutation(len(everything))
    field, aside = everything[order[:POOL]], everything[order[POOL : POOL + ASIDE]]
    given = MISTAKES[mistake](field.y.numpy(), generator)
    card, data = card_of(shared, name), data_of(shared, name, "reference")
    with tempfile.TemporaryDirectory() as folder:
        picks = sorespot.select(card, field.x, reference=data, out=f"{folder}/picks", quiet=True, **ROUNDS[asked])
        answers = {sample: subject.classes.names[given[int(sample)]] for sample in (*picks.ids, *picks.audit_ids)}
        result = sorespot.repair(card, data, from_=picks, labels=answers, pool=field.x, quiet=True)
    mended = Subject(TorchEncoder(result.model, subject.encoder.origin)) if result.model else subject
    gain = accuracy(mended, aside) - accuracy(subject, aside)
    return {"gain": gain, "status": result.summary["status"], "report": str(result)}


def wrong_answers(shared):
    rows = []
    for mistake in MISTAKES:
        runs = [
            kept(f"answers-{name}-{pool}-{asked}-{mistake}", partial(repaired, shared, name, pool, asked, mistake))
            for (name, pool), asked in product(POOLS, ROUNDS)
        ]
        gains = np.array([run["gain"] for run in runs])
        statuses = np.array([run["status"] for run in runs])
        counts = [int((statuses == status).sum()) for status in ("complete", "partial", "rejected")]
        harmful = int(((statuses == "complete") & (gains < 0)).sum())
        rows.append([mistake, *counts, harmful, percent(gains.mean()), percent(gains.min())])
    header = ["Answers", "Passed", "Only written", "Rejected", "Passed, though worse", "Gain, mean", "Least"]
    publish("wrong-answers", header, rows)


def _part(logits, y):
    rows = np.arange(len(y))
    return Part("", None, rows, torch.as_tensor(y), logits, logits, rows % FOLDS, Clusters.independent(len(y)))


def vetted(shared, name, pool, change, mistake):
    """For draws of 100 answers, at random and from the model's errors: doubted, and rejected."""
    subject, generator = subject_of(shared, name), np.random.default_rng(0)
    data, field = examples(shared, name, "reference")[:500], examples(shared, name, f"pool-{pool}")[:POOL]
    home, logits = _part(subject.logits(data.x), data.y), subject.logits(change(field.x))
    likeliest_errors = subject.head.margin(logits, field.y).argsort()[:300].numpy()
    found = []
    for are_picks in [False, True] * DRAWS:
        rows = generator.choice(likeliest_errors if are_picks else len(field), 100, replace=False)
        answers = _part(logits[rows], MISTAKES[mistake](field.y[rows].numpy(), generator))
        result = vet(subject, answers, are_picks, home)
        found.append([bool(result.objection) or not result.is_borne_out, result.is_refused])
    return found


def vetting(shared):
    """The check of the answers alone, which takes no training."""
    ordinary = [(name, pool, torch.clone) for name, pool in PANEL if name.endswith("lenet5")]
    extreme = [(name, "clean", change) for name in ("mnist-lenet5", "fashion-lenet5") for change in EXTREMES]
    cases = [(mistake, mistake, ordinary) for mistake in MISTAKES]
    rows = []
    for title, mistake, pools in [*cases, ("right, on pictures upside down or inverted", "right", extreme)]:
        found = np.concatenate([vetted(shared, *pool, mistake) for pool in pools])
        rows.append(
            [title, len(found), *(percent(found[start::2, kind].mean()) for start in (0, 1) for kind in (0, 1))]
        )
    publish("vetting", ["Answers", "Draws", "At random: doubted", "Rejected", "Picks: doubted", "Rejected"], rows)


if __name__ == "__main__":
    main(vetting, wrong_answers)
