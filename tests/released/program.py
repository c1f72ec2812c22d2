"""A user's program, written against the first release: it uses every public function and field.

It runs in the folder of project.py, on the files stored there. What it returns under "same" names must never change.
Under "has" names are the keys, columns, arguments and flags that it relies on; later releases may add to those.
Training may improve, so of `auto` and `repair` it keeps only what any good result has.
"""

import inspect
from pathlib import Path

import numpy as np
import torch

import sorespot
from sorespot.cli import main

CARD, POOL, REFERENCE, TRAIN = "model.toml", "pool.npz", "reference.npz", "train.npz"
ANSWERS = ["round1/selection.csv", "round1/audit.csv"]


class Findings(dict):
    def keep(self, name, result, **same):
        folder = result.save(f"new-{name}")
        assert result.folder == folder and "iframe" in result._repr_html_() and str(result)
        self[f"same {name}"] = same | {"passed": result.passed, "status": result.summary["status"]}
        self[f"has {name} summary"] = sorted(result.summary)
        self[f"has {name} files"] = sorted(path.name for path in folder.iterdir())
        for table in sorted(folder.glob("*.csv")):
            self[f"columns {name} {table.name}"] = table.read_text().splitlines()[0].split(",")


def run():
    found = Findings()
    keep = found.keep
    made = sorespot.init("net.py:net", REFERENCE, weights="net.safetensors", classes="ant,bee,cat")
    keep("init", made, classes='classes = ["ant", "bee", "cat"]' in made.card, size="size = [6, 6]" in made.card)
    checked = sorespot.check(CARD, REFERENCE, pool=POOL, seed=1, device="cpu", batch_size=50, quiet=True)
    keep("check", checked, problems=checked.problems, layers=checked.layers, accuracy=checked.accuracy)

    for method in ("gini", "nss"):
        picks = sorespot.select(CARD, POOL, budget="10%", method=method, labels="round2/labelled.csv", audit=4)
        fields = ("ids", "predicted", "suspected", "scores", "audit_ids")
        keep(method, picks, answered=picks.summary["answered"], **{name: getattr(picks, name) for name in fields})
    picks = sorespot.select(CARD, POOL, budget=5, reference=REFERENCE, labels={"0": "ant"})
    keep("auto", picks, count=len(picks.ids), risks=all(0 <= score <= 1 for score in picks.scores))
    accuracy = sorespot.estimate(CARD, POOL, reference=REFERENCE, labels=ANSWERS, from_="round1")
    keep("estimate", accuracy, interval=[accuracy.low, accuracy.accuracy, accuracy.high], guess=0 < accuracy.guess < 1)
    table = sorespot.compare(CARD, POOL, methods="margin,nns,dsa", budgets=[5, "20%"], reference=REFERENCE, rounds=2)
    rows = [
        [r.method, r.budget, r.selected, r.faults, r.fdr, r.fault_types, r.apfd, r.seconds >= 0] for r in table.rows
    ]
    keep("compare", table, rows=rows, pool_error=table.pool_error)

    tests = sorespot.generate(CARD, REFERENCE, eps="38/255", norm="linf", method="pgd", limit=4, steps=20)
    fields = {name: getattr(tests, name) for name in ("ids", "seed_ids", "predicted")}
    keep("generate", tests, shape=tests.x.shape, dtype=str(tests.x.dtype), y=tests.y.tolist(), **fields)
    for name, suite in (("folder", "suite"), ("array", "suite/tests.npz"), ("answers", "round2/labelled.csv")):
        replayed = sorespot.replay(CARD, suite, max_failures="50%")
        keep(f"replay-{name}", replayed, failed=replayed.failed)
    later = sorespot.replay("repaired/model.toml", POOL, baseline="baseline", max_failures=0, junit="junit.xml")
    keep("gate", later, failed=later.failed, fixed=later.fixed, regressed=later.regressed)
    seen = sorespot.replay("repaired", REFERENCE)
    keep("trained-on", seen, warned=[w.split("trained on ")[1].split(" inputs")[0] for w in seen.summary["warnings"]])

    for kind in ("sensitive", "excitable"):
        ranked = sorespot.neurons(CARD, REFERENCE, kind=kind, estimator="exact", loss="cross-entropy", limit=150)
        keep(kind, ranked, rows=[[row.layer, row.neuron, row.score] for row in ranked.rows[:3]])
    covered = sorespot.coverage(CARD, POOL, reference=REFERENCE, threshold=0.6, sections=10, top=2)
    keep("coverage", covered, coverage=covered.coverage)

    diagnosis = sorespot.diagnose(CARD, REFERENCE, train=TRAIN, effort=1)
    findings = [[f.kind, f.target, bool(f.evidence), f.measures["success"] > 0.7] for f in diagnosis.findings]
    keep("diagnose", diagnosis, findings=findings, suspects=[len(diagnosis.suspects), sorted(diagnosis.suspects[:20])])
    mended = sorespot.repair(
        CARD, REFERENCE, from_=["diagnosis", "suite", "round1"], labels=ANSWERS, train=TRAIN, pool=POOL, max_drop=5
    )
    with torch.no_grad():
        x, y = (torch.tensor(np.load(REFERENCE)[key]) for key in "xy")
        works = bool((mended.model(x / 255).argmax(1) == y).float().mean() > 0.9)
    cured = mended.after["trigger_success"] < 0.1 < 0.7 < mended.before["trigger_success"]
    keep("repair", mended, works=works, cured=cured, left_out=mended.summary["trained_on"]["suspects_left_out"])
    found["has repair measures"] = sorted(mended.before)
    scanned = sorespot.scan(CARD, REFERENCE, train=TRAIN)
    keep("scan", scanned, not_run=sorted(scanned.not_run), findings=[f["kind"] for f in scanned.summary["findings"]])
    found["has scan steps"] = sorted(scanned.steps)

    try:
        sorespot.select(CARD, "nowhere")
    except sorespot.InputError as error:
        found["same error"] = isinstance(error, ValueError)
    found["has names"] = sorespot.__all__
    for name, command in main.commands.items():
        parameters = inspect.signature(getattr(sorespot, name)).parameters.values()
        found[f"has {name} arguments"] = [f"{p.name}, {p.kind.description}" for p in parameters if p.name != "common"]
        flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
        common = {flag for parameter in main.commands["init"].params for flag in parameter.opts}
        found[f"has {name} flags"] = sorted(flags if name in ("init", "demo") else flags - common)
    assert Path("junit.xml").read_text().count("<testcase") == 60
    return found


def demo():
    """Apart, since it trains for a while."""
    result = sorespot.demo(quiet=True, seed=0)
    return result.passed, set(result.steps)
