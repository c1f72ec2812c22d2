"""Selection on phone photos of groceries, which played no part in tuning `auto`."""

import csv

import numpy as np
from baselines import further_rankings
from common import card_of, data_of, kept, main, percent, publish, subject_of

from sorespot.core.data import open_data
from sorespot.core.data.labelled import labelled
from sorespot.core.passes import Runner
from sorespot.features.select.methods import METHODS
from sorespot.features.select.task import Task

SUBJECT, BUDGETS = "grocery-resnet18", (5, 10, 20)
ONE_PASS = [name for name in METHODS if name not in ("auto", "nss")]


def task_for(shared):
    """The pool reaches the ranker without its labels, which are returned apart."""
    subject = subject_of(shared, SUBJECT)
    pool, reference = (open_data(data_of(shared, SUBJECT, part), subject.medium) for part in ("pool", "reference"))
    answers = csv.DictReader((shared / "data/grocery/pool-labels.csv").read_text().splitlines())
    label_of = {row["path"]: row["label"] for row in answers}
    y = np.array([subject.classes.find(label_of[f"pool/{photo}"]) for photo in pool.ids])
    return Task(
        Runner(subject, cached=True), pool, labelled(reference, subject.classes), needed=len(y) * max(BUDGETS) // 100
    ), y


def judged(ranking, y):
    wrong = (ranking.predicted != y[ranking.rows])[ranking.order()]
    return {"error": float(wrong.mean()), "fdr": [float(wrong[: len(y) * b // 100].mean()) for b in BUDGETS]}


def results(shared):
    """By method. Empty where the folder lacks the photos."""
    if not (card_of(shared, SUBJECT).exists() and (shared / "data/grocery").is_dir()):
        print(f"Skipping the photos: {shared} lacks subjects/{SUBJECT}.toml or data/grocery/. See docs/benchmarks.md.")
        return {}
    task, y = task_for(shared)

    def baselines():
        rankings = {name: METHODS[name](task) for name in ONE_PASS} | further_rankings(task)
        return {name: judged(ranking, y) for name, ranking in rankings.items()}

    return kept("photos-baselines", baselines) | {"auto": kept("photos-auto", lambda: judged(METHODS["auto"](task), y))}


def groceries(shared):
    if found := results(shared):
        ranked = sorted(found, key=lambda method: found[method]["fdr"], reverse=True)
        rows = [[f"**`{m}`**" if m == "auto" else f"`{m}`", *map(percent, found[m]["fdr"])] for m in ranked]
        publish("select-photos", ["Method", *(f"{budget}%" for budget in BUDGETS)], rows)


if __name__ == "__main__":
    main(groceries)
