"""Slice finding: planted slices beside Domino and k-means, and false alarms where errors are random."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch

from benchmarks.evaluate.slice_baselines import every_setting
from benchmarks.evaluate.slice_cases import (
    CIFAR,
    GAPS,
    GROCERY,
    PLAIN_TUNING,
    PLAIN_UNSEEN,
    SPEAKERS,
    TUNING,
    UNSEEN,
    case,
    plain_plans,
    plans,
    pool,
    unchanged,
)
from benchmarks.support.common import FLICKR, kept, main, publish, subject_of
from sorespot.core.matching import clusters_among
from sorespot.core.passes import Outputs, Runner
from sorespot.core.slices import find_slices

TOP, PRECISION, RUNS = 5, 0.7, 200
GROUPS = {
    "tuned on": [*plans(TUNING, 1), *plain_plans(PLAIN_TUNING, 3)],
    "unseen": [*plans(UNSEEN, 5), *plain_plans(PLAIN_UNSEEN, 6)],
}
MEDIA = {GROCERY: "photos", FLICKR: "photos", CIFAR: "photos", SPEAKERS: "speech"}


@dataclass(frozen=True)
class Recorded(Runner):
    """Its profiles were computed before."""

    profiles: np.ndarray = None

    def measure(self, source, measure, task, rows, key=None, column=None):
        seen = Outputs(self.subject, source, self.seed, rows, None, torch.from_numpy(self.profiles[rows]))
        return {"row": rows} | {name: values.numpy() for name, values in measure(seen).items()}


def searched(shared, name, data, wrong, seed=0, metadata=None, said=None):
    runner, rows = Recorded(subject_of(shared, name), seed, profiles=data["profile"]), np.arange(len(wrong))
    source = pool(shared, name)[0]
    source.annotations = metadata or {}
    clusters = clusters_among(runner, source, rows, None, data["y"])
    return find_slices(
        runner, source, rows, wrong, data["y"], clusters, data["logits"].argmax(1) if said is None else said
    )


def share_found(planted, groups):
    """Of the planted rows, in the best of the top groups that is precise enough. 0 if none is."""
    precise = [group for group in groups[:TOP] if planted[group].mean() >= PRECISION]
    return max((planted[group].sum() / planted.sum() for group in precise), default=0)


def _ours(shared, plan):
    data = case(shared, plan)
    planted, wrong = data["planted"], data["logits"].argmax(1) != data["y"]
    slices = searched(shared, plan.subject, data, wrong)
    return {
        "found": share_found(planted, [one.rows for one in slices]),
        "gap": _gap(data),
        "wrong labels": int(data["wrong labels"]),
        "slices": [[one.name, len(one.rows), round(planted[one.rows].mean(), 2)] for one in slices[:TOP]],
    }


def _theirs(shared, plan):
    data, found = case(shared, plan), defaultdict(dict)
    for method, setting, groups in every_setting(data):
        found[method][setting] = share_found(data["planted"], groups)
    return found


def _cases(shared, group):
    """A plain change that hardly harms the model makes no slice."""
    cases = [plan for plan in GROUPS[group] if (shared / "data" / plan.subject.split("-")[0]).exists()]
    return [plan for plan in cases if plan.gap or _gap(case(shared, plan)) >= GAPS[0]]


def _gap(data):
    wrong = data["logits"].argmax(1) != data["y"]
    return wrong[data["planted"]].mean() - wrong[~data["planted"]].mean()


def planted(shared):
    """Each baseline gets the one setting that does best on these very cases."""
    cases = [(group, plan) for group in GROUPS for plan in _cases(shared, group)]
    ours = [kept(f"slices-{plan.name}", lambda plan=plan: _ours(shared, plan)) for _, plan in cases]
    theirs = [kept(f"slices-baselines-{plan.name}", lambda plan=plan: _theirs(shared, plan)) for _, plan in cases]
    found = {"sorespot": np.array([one["found"] for one in ours])}
    for method in ("Domino", "k-means"):
        settings = {setting: np.array([one[method][setting] for one in theirs]) for setting in theirs[0][method]}
        best = max(settings, key=lambda setting: (np.count_nonzero(settings[setting]), settings[setting].sum()))
        found[f"{method}: {best}"] = settings[best]
    tags = [
        ("all", group, MEDIA.get(plan.subject, "digits"), "graded" if plan.gap else "plain") for group, plan in cases
    ]
    parts = {
        name: [name in own for own in tags]
        for name in ("unseen", "tuned on", "all", "plain", "digits", "photos", "speech")
    }
    rows = [
        [name, *(np.count_nonzero(shares[part]) for part in parts.values()), f"{np.median(shares[shares > 0]):.0%}"]
        for name, shares in found.items()
    ]
    header = [f"{name.capitalize()}, of {sum(part)}" for name, part in parts.items()]
    publish("slices-planted", ["Method", *header, "Median share of the slice, where found"], rows)
    print("missed:", [plan.name for (_, plan), one in zip(cases, ours) if not one["found"]])
    print("with wrong labels:", [plan.name for (_, plan), one in zip(cases, ours) if one["wrong labels"]])


def _raises_alarm(shared, name, by_class, run):
    """The table has columns too: one at random, one that follows the class, and a number."""
    data, rng = unchanged(shared, name), np.random.default_rng([by_class, run])
    y, rate = data["y"], rng.uniform(0.02, 0.3)
    rates = rng.beta(0.7, 0.7 / rate - 0.7, y.max() + 1)[y] if by_class else rate
    columns = {"site": rng.integers(8, size=len(y)), "family": y % 3, "age": rng.normal(y, 10).round(1)}
    metadata = {heading: list(map(str, values)) for heading, values in columns.items()}
    wrong = rng.random(len(y)) < rates
    said = np.where(wrong, rng.permutation(y), y)
    return bool(searched(shared, name, data, wrong, run, metadata, said))


def false_alarms(shared):
    names, rows = list(dict.fromkeys(plan.subject for plan in _cases(shared, "tuned on"))), []
    for by_class, errors in enumerate(("at random", "at random, at a rate for each class")):
        alarms = kept(
            f"slices-alarms-{by_class}",
            lambda b=by_class: sum(_raises_alarm(shared, names[run % len(names)], b, run) for run in range(RUNS)),
        )
        rows.append([errors, f"{alarms} of {RUNS}"])
    publish("slices-alarms", ["Errors fall", "Runs that report a slice"], rows)


if __name__ == "__main__":
    main(planted, false_alarms)
