"""Selection where every photo is a new scene: pretrained models on Flickr, and heads on COCO crops and CIFAR-10."""

import numpy as np
import torch

from benchmarks.select.baselines import further_scores, rival_lead
from benchmarks.select.photos import Pair, baselines, fitted, judged, signals_of
from benchmarks.support.common import kept, main, percent, publish
from benchmarks.support.scene_features import TIMM_RESNET, outputs
from sorespot.features.select import views
from sorespot.features.select.one_pass import ranked
from sorespot.features.select.signals import SceneSignals, log_probabilities

TUNING_PAIRS = [
    (TIMM_RESNET, "Flickr"),
    ("ResNet-18", "Flickr"),
    ("ResNet-18", "COCO crops"),
    (TIMM_RESNET, "CIFAR-10"),
]
HELD_OUT_PAIRS = [("ResNet-50", "Flickr"), ("ViT-B", "Flickr"), ("ResNet-50", "COCO crops"), ("DINOv2", "CIFAR-10")]


def with_views(own, others):
    """The baselines that run every input in other views: the mirror alone, and both."""
    scores = {}
    for name, logits in (("mirror", torch.stack([own, others[0]])), ("two views", torch.stack([own, *others]))):
        found = further_scores(logits) | {
            "lead of the mean logits+mutants": rival_lead(logits.mean(0).softmax(1), own.argmax(1))
        }
        scores |= {key.replace("+mutants", f", {name}"): score for key, score in found.items() if "+" in key}
    return scores


def measured(shared, pair):
    pool, reference = (outputs(shared, *pair, part) for part in ("pool", "reference"))
    viewed = {name: outputs(shared, *pair, "pool", name)["logits"] for name in views.VIEW_WEIGHTS}
    wrong = (pool["logits"].argmax(1) != pool["y"]).numpy()

    def look(risk, predicted):
        sure, places = views.sure_inputs(risk, predicted), torch.from_numpy(views.shortlist(risk, len(risk) // 10))
        harmless = (name for name, logits in viewed.items() if views.is_harmless(logits[sure], predicted[sure]))
        return next((views.View(name, places, viewed[name][places]) for name in harmless), None)

    def at_a_tenth(scores):
        return {name: judged(np.argsort(-score.numpy(), kind="stable"), wrong)[1] for name, score in scores.items()}

    ranking = ranked(signals_of(pool, reference), pool["logits"], np.arange(len(wrong)), reference["y"], look)
    order = ranking.order()
    return {
        "error": float(wrong.mean()),
        "auto": judged(order, wrong)[1],
        "forecast": float(ranking.score[order[: len(order) // 10]].mean()),
        "plain": at_a_tenth(baselines(shared, Pair(clean=True), pool, np.ones(len(wrong), bool), reference)),
        "mutating": at_a_tenth(with_views(pool["logits"], list(viewed.values()))),
        "weights": ranking.weights,
    }


def result(shared, pair):
    return kept(f"scenes-{'-'.join(pair)}", lambda: measured(shared, pair))


def held_out_means(shared):
    """FDR at 10%: of `auto`, and of each pair's best baseline without mutants."""
    return np.mean([[(r := result(shared, pair))["auto"], max(r["plain"].values())] for pair in HELD_OUT_PAIRS], 0)


def new_scenes(shared):
    for name, pairs in (("scenes-tuned", TUNING_PAIRS), ("scenes-held-out", HELD_OUT_PAIRS)):
        results = [result(shared, pair) for pair in pairs]
        values = np.array(
            [
                [r["error"], r["auto"], r["forecast"], *(max(r[k].values()) for k in ("plain", "mutating"))]
                for r in results
            ]
        )
        rows = [
            [", ".join(pair), *map(percent, row), "; ".join(max(r[k], key=r[k].get) for k in ("plain", "mutating"))]
            for pair, row, r in zip(pairs, values, results)
        ]
        header = ["Pair", "Its error", "`auto`", "Its forecast", "Best at one pass", "Best that mutates all", "Which"]
        publish(name, header, [*rows, ["**mean**", *map(percent, values.mean(0)), ""]])


def tuning(shared):
    """Prints the weights of `SceneSignals`, and last that of each view."""
    for view in views.VIEW_WEIGHTS:
        cases = []
        for pair in TUNING_PAIRS:
            pool, reference = (outputs(shared, *pair, part) for part in ("pool", "reference"))
            signals, size = SceneSignals(**vars(signals_of(pool, reference))), len(pool["y"])
            found = [signal[:size] for signal in signals.given(torch.cat([torch.full((size,), -1), reference["y"]]))]
            moved = log_probabilities(signals.head, outputs(shared, *pair, "pool", view)["logits"]) - found[0]
            cases.append((torch.stack([*found, moved], 2), pool["y"], pool["logits"].argmax(1)))
        print(view, [round(weight, 2) for weight in fitted(cases, (*SceneSignals.WEIGHTS, 0.3))])


if __name__ == "__main__":
    main(new_scenes, tuning)
