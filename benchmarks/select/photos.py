"""Selection on phone photos of groceries: a panel of pairs of model and pool, and the fit of `auto`'s weights.

The rankers get each backbone's outputs from disk, so that a pair costs no further pass.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from benchmarks.select.baselines import further_scores, p_norm, rival_lead
from benchmarks.support.common import kept, main, percent, publish
from benchmarks.support.photo_features import GROCERY, available, features, half, has_mutants, photos
from sorespot.core.data.classes import Classes
from sorespot.core.neural.neighbours import compact, nearest, neighbour_mean
from sorespot.features.select import surprise, uncertainty
from sorespot.features.select.embedding_signals import ShotSignals
from sorespot.features.select.metrics import simulated_order
from sorespot.features.select.one_pass import Pass
from sorespot.features.select.ranker import Stack
from sorespot.tasks.classification.head import ClassHead

BUDGETS, TUNED, REPORTED = (5, 10, 20), 0, 1


@dataclass(frozen=True)
class Pair:
    backbone: str = GROCERY
    side: int | None = TUNED
    """The half of the pool that is scored; None for all. Rankers see every photo that was run, and no label of any."""
    shots: int | None = None
    coarse: bool = False
    shift: str | None = None
    home_reference: bool = False
    clean: bool = False
    thinned: str | None = None


TUNING_PAIRS = {
    "grocery": Pair(),
    "2 reference photos a class": Pair(shots=2),
    "coarse kinds": Pair(coarse=True),
    "night camera": Pair(shift="night"),
    "clean pool, 2 a class": Pair(clean=True, shots=2),
}
HELD_OUT_PAIRS = {
    "ResNet-50": Pair("resnet50", REPORTED),
    "ResNet-50, 8 a class": Pair("resnet50", REPORTED, shots=8),
    "ViT": Pair("vit", REPORTED),
    "ViT, coarse kinds": Pair("vit", REPORTED, coarse=True),
    "webcam": Pair(side=REPORTED, shift="webcam"),
}
# Pools that deny the ranker near neighbours, or the reference's mix of classes.
HARD_POOLS = [Pair(thinned=how) for how in ("sparse", "skewed", "few classes")] + [
    Pair(shift="night", home_reference=True)
]


@cache
def linear_head(shared, backbone):
    train = features(shared, backbone, "train")
    centre, spread = train["embedding"].mean(0), train["embedding"].std()
    fitted = LogisticRegression(C=0.1, max_iter=300).fit(
        (train["embedding"] - centre) / spread, photos(shared, "train")[1][train["row"]]
    )
    return lambda embedding: fitted.decision_function((embedding - centre) / spread).astype(np.float32)


def part_of(shared, pair, part, mutant=None):
    shift = None if part == "reference" and pair.home_reference else pair.shift
    side = pair.side if part == "pool" and (shift or mutant is not None) else None
    found = features(shared, pair.backbone, part, shift, side, mutant)
    _, y, kinds = photos(shared, part)
    logits = found["logits"] if pair.backbone == GROCERY else linear_head(shared, pair.backbone)(found["embedding"])
    logits, y = torch.from_numpy(logits), y[found["row"]]
    if pair.coarse:
        logits, y = torch.stack([logits[:, kinds == kind].logsumexp(1) for kind in np.unique(kinds)], 1), kinds[y]
    columns = {"row": found["row"], "y": y, "logits": logits, "embedding": found["embedding"]}
    return {name: torch.as_tensor(values) for name, values in columns.items()}


def rows_of(part, kept_rows):
    return {name: values[kept_rows] for name, values in part.items()}


def sides(shared, pair):
    """The pool, which of its rows are scored, and the reference."""
    pool, reference, generator = (
        part_of(shared, pair, "pool"),
        part_of(shared, pair, "reference"),
        np.random.default_rng(0),
    )
    if pair.shots is not None:
        order = torch.from_numpy(generator.permutation(len(reference["y"])))
        few = torch.cat([order[reference["y"][order] == label][: pair.shots] for label in reference["y"].unique()])
        if pair.clean:
            pool = rows_of(reference, ~torch.isin(reference["row"], few))
        reference = rows_of(reference, few.sort().values)
    if pair.thinned:
        share = {
            "sparse": np.full(81, 0.25),
            "skewed": generator.random(81) ** 3 + 0.03,
            "few classes": np.arange(81) % 8 == 0,
        }
        pool = rows_of(pool, generator.random(len(pool["y"])) < share[pair.thinned][pool["y"]])
    everything = pair.clean or pair.side is None
    return (
        pool,
        np.isin(pool["row"], pool["row"] if everything else half(len(photos(shared, "pool")[1]), pair.side)),
        reference,
    )


def evidence_of(pool, reference):
    head = ClassHead(Classes(map(str, range(pool["logits"].shape[1]))))
    logits, embedding = (torch.cat([pool[name], reference[name]]) for name in ("logits", "embedding"))
    rows, known = (np.arange(len(part["y"])) for part in (pool, reference))
    return Pass(rows, known, logits, [embedding], reference["y"].numpy()).evidence(head, torch.device("cpu"))


def plain_probes(pool, reference):
    """Logistic regression on the reference's centred embeddings, at three penalties and scored in two ways."""
    known, asked = (normalize(part["embedding"] - pool["embedding"].mean(0)) for part in (reference, pool))
    predicted = pool["logits"].argmax(1)
    for strength in (1, 10, 100):
        q = torch.from_numpy(LogisticRegression(C=strength).fit(known, reference["y"]).predict_proba(asked))
        yield from (rival_lead(q, predicted), -q[range(len(q)), predicted])


def baselines(shared, pair, pool, scored, reference):
    p, predicted = pool["logits"].double().softmax(1), pool["logits"].argmax(1)
    scores = {name: getattr(uncertainty, name)(p) for name in ("gini", "margin", "entropy")} | {
        "p-norm": p_norm(pool["logits"])
    }
    around = neighbour_mean(p.numpy(), nearest(compact(pool["embedding"]).numpy(), 10)[1])
    scores["nns"] = uncertainty.gini((p + torch.from_numpy(around)) / 2)
    for method in (surprise.Datis, surprise.Dsa, surprise.Mdsa):
        scores[method.__name__.lower()] = method(reference["embedding"], reference["y"], p.shape[1])(
            pool["embedding"], predicted
        )
    scores = {name: values[scored] for name, values in scores.items()}
    if not pair.clean and has_mutants(pair.backbone, pair.shift, pair.side):
        views = [part_of(shared, pair, "pool", mutant)["logits"] for mutant in range(3)]
        scores |= further_scores(torch.stack([pool["logits"][scored], *views]))
    return scores


def judged(order, wrong):
    return [float(wrong[order[: len(wrong) * budget // 100]].mean()) for budget in BUDGETS]


def measured(shared, pair):
    pool, scored, reference = sides(shared, pair)
    wrong = (pool["logits"].argmax(1) != pool["y"]).numpy()
    ranking = Stack(evidence_of(pool, reference)).ranking()
    order = ranking.order(np.flatnonzero(~scored).tolist())
    counts = [int(scored.sum()) * budget // 100 for budget in BUDGETS]
    found = {
        "error": float(wrong[scored].mean()),
        "auto": [float(wrong[order[:count]].mean()) for count in counts],
        "forecast": [float(ranking.score[order[:count]].mean()) for count in counts],
        "auroc": float(roc_auc_score(wrong[scored], ranking.score[scored])),
    }
    if pair.side is None:
        asked = simulated_order(ranking, pool["y"].numpy(), counts[-1], 5)
        found["rounds"] = float(wrong[asked[: counts[-1]]].mean())
    if pair.shots == 0:
        return found

    def by(score):
        return judged(np.argsort(-score.numpy(), kind="stable"), wrong[scored])

    found["probe"] = np.max([by(score[scored]) for score in plain_probes(pool, reference)], 0).tolist()
    return found | {"baselines": {name: by(s) for name, s in baselines(shared, pair, pool, scored, reference).items()}}


def result(shared, pair):
    return kept(f"photos-{'-'.join(map(str, vars(pair).values()))}", lambda: measured(shared, pair))


def best_baseline(found, budget=1):
    return max(((values[budget], name) for name, values in found["baselines"].items()), key=lambda entry: entry[0])


def held_out_means(shared):
    """FDR at 10%: of `auto`, and of each pair's best baseline."""
    results = [result(shared, pair) for pair in HELD_OUT_PAIRS.values()]
    return np.mean([[found["auto"][1], best_baseline(found)[0]] for found in results], 0)


def groceries(shared):
    if not available(shared):
        print(f"Skipping the photos: {shared} lacks subjects/{GROCERY}.toml or data/grocery/.")
        return
    variants = {"`auto`": Pair(), "`auto`, no labels": Pair(shots=0)}
    found = {
        title: [result(shared, replace(pair, side=side)) for side in (REPORTED, None)]
        for title, pair in variants.items()
    }

    def three(values):
        return " / ".join(map(percent, values))

    rows = [
        [title, *(three(r["auto"]) for r in results), three(results[1]["forecast"])] for title, results in found.items()
    ]
    plain = found["`auto`"]
    rows.append(["a plain probe", *(three(r["probe"]) for r in plain), ""])
    for name in sorted(plain[0]["baselines"], key=lambda name: -plain[0]["baselines"][name][1]):
        rows.append([f"`{name}`", *(three(r["baselines"].get(name, ())) for r in plain), ""])
    rows.append(["`auto`, at 20% in five rounds", "", percent(plain[1]["rounds"]), ""])
    publish("select-photos", ["FDR at 5 / 10 / 20%", "The half not tuned on", "The whole pool", "Its forecast"], rows)

    for name, pairs in (("photos-held-out", HELD_OUT_PAIRS), ("photos-tuned", TUNING_PAIRS)):
        results = {title: result(shared, pair) for title, pair in pairs.items()}
        values = np.array(
            [[r["error"], r["auto"][1], r["forecast"][1], r["probe"][1], best_baseline(r)[0]] for r in results.values()]
        )
        rows = [
            [title, *map(percent, row), f"`{best_baseline(r)[1]}`", "yes" if "gini+mutants" in r["baselines"] else "no"]
            for (title, r), row in zip(results.items(), values)
        ]
        header = [
            "Pair",
            "Its error",
            "`auto`",
            "Its forecast",
            "A plain probe",
            "Best baseline",
            "Which",
            "Mutants tried",
        ]
        publish(name, header, [*rows, ["**mean**", *map(percent, values.mean(0)), "", ""]])


def tuning(shared):
    """Prints the weights of `ShotSignals`: those that best tell the model's errors, and next its inputs' classes."""
    pairs = [pair for pair in [*TUNING_PAIRS.values(), *HARD_POOLS] if not pair.clean]
    for group in (pairs, list(dict.fromkeys(replace(pair, shots=0, home_reference=False) for pair in pairs))):
        cases = []
        for pool, scored, reference in (sides(shared, pair) for pair in group):
            evidence = evidence_of(pool, reference)
            found = ShotSignals(**vars(evidence.parts[0][0])).given(evidence.known({}))
            x = torch.stack([signal[: len(scored)][scored] for signal in found], 2)
            cases.append((x, pool["y"][scored], pool["logits"].argmax(1)[scored]))
        print([round(weight, 2) for weight in fitted(cases)])


def fitted(cases, start=ShotSignals.WEIGHTS):
    weights = torch.tensor(start, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        total = 0
        for x, y, predicted in cases:
            log_q = (x @ weights).log_softmax(1)
            right, wrong = log_q[range(len(y)), predicted], log_q.scatter(1, predicted[:, None], -99).logsumexp(1)
            total = total - torch.where(y == predicted, right, wrong).mean() - 0.3 * log_q[range(len(y)), y].mean()
        total.backward()
        return total

    optimiser.step(loss)
    return weights.tolist()


if __name__ == "__main__":
    main(groceries, tuning)
