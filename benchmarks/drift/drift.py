"""How often `drift` raises a false alarm, how often it finds a tenth of strange inputs, and how well it ranks them.

Each run draws a new pool and reference from one pass over a case's inputs.
"""

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.covariance import LedoitWolf
from sklearn.metrics import roc_auc_score

from benchmarks.drift.cases import REPORTED, TUNED, case
from benchmarks.support.common import kept, main, percent, publish
from sorespot.core.neural.novelty import Seen, doubt_of
from sorespot.core.neural.repeats import Looks
from sorespot.core.stats.clusters import Clusters
from sorespot.features.drift.comparison import Comparison

POOL, REFERENCE, SHARE = 500, 1000, 0.1
RUNS = {"none": 60, "bursts": 60, "unknown": 30, "camera": 30}
_COLUMNS = ("logits", "embedding", "profile", "y")


def _scenes(part, neurons):
    looks = Looks(part["profile"], neurons)
    return looks.repeats(looks(part["profile"]))


def drawn(found, kind, seed):
    """The strange inputs come first, then the rest of the pool, and then the reference. No scene is on both sides."""
    generator, part = np.random.default_rng(seed), found.parts["bursts" if kind == "bursts" else "plain"]
    y, strange = part["y"].numpy(), round(POOL * SHARE) * (kind in ("unknown", "camera"))
    scene = part.setdefault("scene", None)
    if scene is None:
        scene = part["scene"] = np.arange(len(y)) // 5 if kind == "bursts" else _scenes(part, found.neurons)
    odd_part, odd = part, generator.permutation(np.flatnonzero(y < 0))[:strange]
    usable = y >= 0
    if kind == "camera":
        odd_part, odd = found.parts["camera"], generator.permutation(len(found.parts["camera"]["y"]))[:strange]
        usable[odd_part["original"][odd]] = False
    rows = np.flatnonzero(usable)
    rows = rows[np.argsort(generator.permutation(scene.max() + 1)[scene[rows]], kind="stable")]
    pool = rows[: POOL - strange]
    rows = np.concatenate([pool, rows[~np.isin(scene[rows], scene[pool])][:REFERENCE]])
    return {name: torch.cat([odd_part[name][odd], part[name][rows]]) for name in _COLUMNS}, strange


def compared(found, rows, seed):
    seen = Seen(doubt_of(rows["logits"]), rows["embedding"], rows["profile"])
    answers = F.one_hot(rows["logits"].argmax(1), rows["logits"].shape[1]).float()
    properties, in_pool = rows["profile"][:, -found.properties :], np.arange(len(answers)) < POOL
    return Comparison(seen, answers, properties, in_pool, Clusters(_scenes(rows, found.neurons)), False, seed)


def baselines(rows):
    """The neighbours get the best of three counts."""
    logits, points, y = rows["logits"][:POOL].double(), rows["embedding"], rows["y"][POOL:]
    cosines = F.normalize(points[:POOL]) @ F.normalize(points[POOL:]).T
    classes, numbers = y.unique(return_inverse=True)
    means = torch.stack([points[POOL:][y == label].mean(0) for label in classes])
    root = torch.linalg.cholesky(torch.from_numpy(LedoitWolf().fit(points[POOL:] - means[numbers]).precision_))
    return {
        "largest probability": -logits.log_softmax(1).amax(1),
        "largest logit": -logits.amax(1),
        "energy": -logits.logsumexp(1),
        **{f"neighbour {k}": -cosines.topk(k).values[:, -1] for k in (1, 3, 10)},
        "Mahalanobis": torch.cdist(points[:POOL].to(root) @ root, means.to(root) @ root).amin(1),
    }


def simulated(found, kind):
    runs = []
    for seed in range(RUNS[kind]):
        rows, strange = drawn(found, kind, seed)
        comparison = compared(found, rows, seed)
        share = comparison.share
        run = {"alarm": comparison.drifted, "covers": share.low <= strange / POOL <= share.high, **share._asdict()}
        if strange:
            scores = {"drift": comparison.novelty.scores[:POOL], **baselines(rows)}
            run |= {name: roc_auc_score(np.arange(POOL) < strange, values) for name, values in scores.items()}
        runs.append(run)
    return {name: float(np.mean([run[name] for run in runs])) for name in runs[0]}


def results(shared, name):
    found = case(shared, name)
    kinds = [kind for kind in RUNS if kind != "bursts" or "bursts" in found.parts]
    return {kind: kept(f"drift-{name}-{kind}", lambda kind=kind: simulated(found, kind)) for kind in kinds}


def drift(shared):
    alarms, ranks = [], []
    for name in (*REPORTED, *TUNED):
        found, title = results(shared, name), name + " (tuned on)" * (name in TUNED)
        cells = [percent(found[kind]["alarm"]) if kind in found else "" for kind in RUNS]
        shares = [
            f"{r['value']:.0%} ({r['low']:.0%} to {r['high']:.0%}); {percent(r['covers'])}"
            for r in (found["unknown"], found["camera"])
        ]
        alarms.append([title, *cells, *shares])
        for kind in ("unknown", "camera"):
            rivals = dict(list(found[kind].items())[6:])
            best = max(rivals, key=rivals.get)
            ranks.append([title, kind, percent(found[kind]["drift"]), percent(rivals[best]), best])
    header = ["Data", "False alarms", "With bursts", "Unknown classes found", "Another camera found"]
    publish("drift", [*header, "Share of unknown; covered", "Share of the camera; covered"], alarms)
    publish("strange-inputs", ["Data", "Strange part", "`drift`", "Best baseline", "Which"], ranks)


if __name__ == "__main__":
    main(drift)
