"""How often `drift` raises a false alarm, how often it finds a tenth of strange inputs, and how well it ranks them.

Each run draws a new pool and reference from one pass over a case's inputs.
"""

from functools import partial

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
from sorespot.features.drift.outage import Stuck
from sorespot.features.select.embedding_signals import whitened
from sorespot.features.select.unknowns import _are_far

POOL, REFERENCE, SHARE = 500, 1000, 0.1
RUNS = {"none": 60, "bursts": 60, "unknown": 30, "camera": 30}
COPIED, COPIES, RUNS_WITH_COPIES = 20, 5, 100
RUNS_OF_A_MIX = 20
_COLUMNS = ("logits", "embedding", "profile", "y")


def _looks(found, part):
    looks = Looks(part["profile"], found.neurons, found.properties)
    return looks, looks(part["profile"])


def _scenes(found, name):
    part = found.parts[name]
    if "scene" not in part:
        looks, placed = _looks(found, part)
        part["scene"] = np.arange(len(placed)) // 5 if name == "bursts" else looks.repeats(placed)
    return part["scene"]


def _by_scene(rows, scene, generator):
    """In a random order of their scenes."""
    return rows[np.argsort(generator.permutation(scene.max() + 1)[scene[rows]], kind="stable")]


def _taken(part, rows):
    return {name: part[name][rows] for name in _COLUMNS}


def drawn(found, kind, seed):
    """The strange inputs come first, then the rest of the pool, and then the reference. No scene is on both sides."""
    generator = np.random.default_rng(seed)
    name = "bursts" if kind == "bursts" else "plain"
    part, scene = found.parts[name], _scenes(found, name)
    y = part["y"].numpy()
    strange = round(POOL * SHARE) if kind in ("unknown", "camera") else 0
    odd_part, odd = part, generator.permutation(np.flatnonzero(y < 0))[:strange]
    usable = y >= 0
    if kind == "camera":
        odd_part, odd = found.parts["camera"], generator.permutation(len(found.parts["camera"]["y"]))[:strange]
        usable[odd_part["original"][odd]] = False
    rows = _by_scene(np.flatnonzero(usable), scene, generator)
    pool = rows[: POOL - strange]
    rows = np.concatenate([pool, rows[~np.isin(scene[rows], scene[pool])][:REFERENCE]])
    return {name: torch.cat([odd_part[name][odd], part[name][rows]]) for name in _COLUMNS}, strange


def compared(found, rows, seed, pool=POOL, named=None):
    """The comparison, and whether `drift` raises an alarm. `named` are the clusters of the pool's rows."""
    seen = Seen(doubt_of(rows["logits"]), rows["embedding"], rows["profile"])
    answers = F.one_hot(rows["logits"].argmax(1), rows["logits"].shape[1]).float()
    in_pool = np.arange(len(answers)) < pool
    looks, placed = _looks(found, rows)
    repeats = looks.repeats(placed)
    clusters = Clusters(repeats if named is None else np.concatenate([-1 - named, repeats[pool:]]))
    properties = rows["profile"][:, -found.properties :]
    comparison = Comparison(seen, answers, properties, in_pool, clusters, False, seed, repeats)
    return comparison, comparison.drifted or bool(Stuck.of(looks, placed, repeats, in_pool).places)


def with_copies(found, is_named):
    """The share of alarms, where the pool is a few inputs of the reference's own source, each copied."""
    part, scene = found.parts["plain"], _scenes(found, "plain")
    alarms = []
    for seed in range(RUNS_WITH_COPIES):
        generator = np.random.default_rng([int(is_named), seed])
        rows = _by_scene(generator.permutation(np.flatnonzero(part["y"] >= 0)), scene, generator)
        pool = rows[np.sort(np.unique(scene[rows], return_index=True)[1])[:COPIED]].repeat(COPIES)
        reference = rows[~np.isin(scene[rows], scene[pool])][: (100, 500)[seed % 2]]
        both = _taken(part, np.concatenate([pool, reference]))
        alarms.append(compared(found, both, seed, len(pool), pool if is_named else None)[1])
    return float(np.mean(alarms))


def with_a_new_mix(found, share_of_classes):
    """How often there is an alarm, and a strange part, where the pool has only some of the classes."""
    part, scene = found.parts["plain"], _scenes(found, "plain")
    y = part["y"].numpy()
    runs = []
    for seed in range(RUNS_OF_A_MIX):
        generator = np.random.default_rng(seed)
        rows = _by_scene(np.flatnonzero(y >= 0), scene, generator)
        reference = rows[: min(REFERENCE, len(rows) // 2)]
        rest = rows[~np.isin(scene[rows], scene[reference])]
        classes = generator.permutation(np.unique(y[rest]))
        pool = rest[np.isin(y[rest], classes[: max(1, round(share_of_classes * len(classes)))])][:POOL]
        comparison, alarm = compared(found, _taken(part, np.concatenate([pool, reference])), seed, len(pool))
        runs.append([alarm, comparison.share.low > 0])
    return np.mean(runs, 0).tolist()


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
        comparison, alarm = compared(found, rows, seed)
        share = comparison.share
        run = {"alarm": alarm, "covers": share.low <= strange / POOL <= share.high, **share._asdict()}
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


def innocent(shared):
    rows = []
    for name in (*REPORTED, *TUNED):
        found = case(shared, name)
        copies = [kept(f"drift-{name}-copies-{named}", partial(with_copies, found, named)) for named in (False, True)]
        mixes = [kept(f"drift-{name}-mix-{share}", partial(with_a_new_mix, found, share)) for share in (0.1, 0.5)]
        cells = [" / ".join(map(percent, pair)) for pair in (copies, *mixes)]
        rows.append([name + " (tuned on)" * (name in TUNED), *cells])
    header = ["Data", "Copies: alarms without / with `--cluster`", "A tenth of the classes: alarms / called strange"]
    publish("drift-innocent", [*header, "Half of them"], rows)


def _marked(found, kind):
    """How many of a pool's unknown inputs, and of its known ones, `select` would take for none of the classes."""
    counts = []
    for seed in range(RUNS_OF_A_MIX):
        rows, strange = drawn(found, kind, seed)
        points = whitened(rows["embedding"])
        marks = _are_far(points[:POOL], points[POOL:], np.ones(POOL, bool))
        counts.append([marks[:strange].sum(), marks[strange:].sum()])
    return np.mean(counts, 0).tolist()


def unknowns(shared):
    rows = []
    for name in (*REPORTED, *TUNED):
        clean, mixed = (
            kept(f"unknowns-{name}-{k}", partial(_marked, case(shared, name), k)) for k in ("none", "unknown")
        )
        rows.append([name + " (tuned on)" * (name in TUNED), *(f"{marked:.1f}" for marked in (clean[1], *mixed))])
    publish(
        "unknowns", ["Data", "Marked of 500 known", "Marked of 50 unknown", "And of the 450 known beside them"], rows
    )


if __name__ == "__main__":
    main(drift, innocent, unknowns)
