"""What a user's program gained with ad236b8: detectors, `drift`, costs and leaks. It is read as program.py is."""

from released.program import CARD, POOL, REFERENCE, TRAIN, Findings

import sorespot

DETECTOR, PHOTOS, FIELD = "detector.toml", "photos/labels.json", "field"


def run():
    found = Findings()
    costly = sorespot.evaluate(CARD, POOL, cost="cat=5", train=TRAIN)
    found.keep("costs", costly, cost=costly.summary["cost"], leaks=costly.summary["leaks"])
    drifted = sorespot.drift(CARD, POOL, reference=REFERENCE)
    found.keep("drift", drifted, drifted=drifted.drifted)

    made = sorespot.init("detector.onnx", PHOTOS)
    found.keep("detector-init", made, task='task = "detection"' in made.card)
    checked = sorespot.check(DETECTOR, PHOTOS, pool=FIELD)
    found.keep("detector-check", checked, problems=checked.problems, map50=checked.summary["map50"])

    rules = ["map50>=0.5", "recall[red,camera=a]>=0.5"]
    measured = sorespot.evaluate(DETECTOR, PHOTOS, by="camera", require=rules, conditions=True, effort=0.02)
    fields = {name: getattr(measured, name) for name in ("map", "map50", "threshold", "lost_to", "recall", "broken")}
    inside = measured.low < measured.map50 <= measured.high
    found.keep("detector-evaluate", measured, **fields, inside=inside, slices=measured.slices)
    stored = sorespot.evaluate("predictions:detector-evaluation/predictions.json", PHOTOS)
    found.keep("detector-predictions", stored, map=stored.map)

    compared = sorespot.diff(DETECTOR, "swapped.toml", PHOTOS)
    fields = {name: getattr(compared, name) for name in ("verdict", "change", "fixed", "regressed")}
    found.keep("detector-diff", compared, **fields, lost_classes=compared.summary["lost_classes"])
    unlabelled = sorespot.diff(DETECTOR, "swapped.toml", FIELD, budget=5)
    found.keep("detector-likeness", unlabelled, verdict=unlabelled.verdict, asked=len(unlabelled.to_label))
    decided = sorespot.diff(DETECTOR, "swapped.toml", "detector-versions/label-studio/export.json")
    found.keep("detector-export", decided, verdict=decided.verdict)

    picks = sorespot.select(
        DETECTOR, FIELD, reference=PHOTOS, budget=3, labels="detector-round/label-studio/export.json"
    )
    found.keep("detector-select", picks, size=len(picks.ids), answered=picks.summary["answered"])
    tests = sorespot.generate(DETECTOR, PHOTOS, natural=True, limit=6)
    found.keep("detector-generate", tests, has_tests=len(tests.ids) == len(tests.seed_ids) > 0)
    replayed = sorespot.replay(DETECTOR, "detector-suite", baseline="detector-baseline", max_failures=0)
    found.keep("detector-gate", replayed, failed=replayed.failed, regressed=replayed.regressed)
    broken = sorespot.replay("swapped.toml", PHOTOS, baseline="photo-baseline", max_failures=0)
    found.keep("detector-regression", broken, regressed=broken.regressed)
    return found
