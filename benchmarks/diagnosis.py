"""Diagnosis, on a group of models that played no part in setting its thresholds."""

import time

import numpy as np
import torch
from common import card_of, data_of, kept, main, percent, publish
from zoo import CALIBRATION_TRIGGERS, FAULTS, make, report_group

import sorespot

CLEAN_INPUTS, TAKEN = 400, 0.8


def diagnosed(made, **options):
    clean = tuple(values[:CLEAN_INPUTS] for values in made.clean)
    return sorespot.diagnose(made.net, clean, **made.options, **options)


def cleanlab_precision(made):
    from cleanlab.rank import get_label_quality_scores

    with torch.no_grad():
        p = torch.cat([made.net(x) for x in made.train[0].split(256)]).double().softmax(1).numpy()
    methods = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
    orders = (np.argsort(get_label_quality_scores(made.train[1].numpy(), p, method=method)) for method in methods)
    return max(float(np.isin(order[: len(made.polluted)], made.polluted).mean()) for order in orders)


def measured(shared, plan):
    made = make(shared, plan)
    if made.target is not None and made.attack_success() < TAKEN:
        return None
    started = time.perf_counter()
    result = diagnosed(made, train=made.train)
    record = {
        "seconds": time.perf_counter() - started,
        "kinds": [finding.kind for finding in result.findings],
        "found": str(made.target) in [finding.target for finding in result.findings],
    }
    if len(made.polluted):
        record["precision"] = float(np.isin(np.array(result.suspects[: len(made.polluted)], int), made.polluted).mean())
    return record | ({"cleanlab": cleanlab_precision(made)} if plan.kind == "label-noise" else {})


def results(shared):
    records = {plan: kept(f"diagnose-{plan.name}", lambda plan=plan: measured(shared, plan)) for plan in report_group()}
    return {plan: record for plan, record in records.items() if record}


def tally(outcomes):
    return f"{sum(outcomes)} of {len(outcomes)} ({percent(np.mean(outcomes))}%)" if outcomes else "none"


def findings(shared):
    records = results(shared)
    backdoored = {plan: record for plan, record in records.items() if plan.kind not in ("healthy", *FAULTS)}
    others = {plan: record for plan, record in records.items() if plan not in backdoored}
    noisy = [record for plan, record in others.items() if plan.kind == "label-noise"]
    subsets = {
        "": lambda plan: True,
        ": triggers of the calibration group's kinds": lambda plan: plan.kind in CALIBRATION_TRIGGERS,
        ": new kinds of trigger": lambda plan: plan.kind not in CALIBRATION_TRIGGERS,
        ": other image architectures": lambda plan: plan.architecture in ("lenet1", "strided"),
        ": two classes": lambda plan: plan.classes == 2,
        ": speakers": lambda plan: plan.data == "speakers",
    }
    rows = [
        [
            f"backdoors found, with the right target{name}",
            tally([r["found"] for plan, r in backdoored.items() if inside(plan)]),
        ]
        for name, inside in subsets.items()
    ]
    rows += [
        [
            "backdoored models given a second, false target",
            tally([r["kinds"].count("backdoor") > 1 for r in backdoored.values()]),
        ],
        ["models without one that are accused of it", tally(["backdoor" in r["kinds"] for r in others.values()])],
        [
            "healthy models with any finding",
            tally([bool(r["kinds"]) for plan, r in others.items() if plan.kind == "healthy"]),
        ],
        *(
            [
                f"`{kind}` named, and nothing else",
                tally([r["kinds"] == [kind] for p, r in others.items() if p.kind == kind]),
            ]
            for kind in FAULTS
        ),
        [
            "suspects, mean precision for triggers: all backdoored models",
            f"{np.mean([r['precision'] for r in backdoored.values()]):.3f}",
        ],
        [
            "the same, where the backdoor was found",
            f"{np.mean([r['precision'] for r in backdoored.values() if r['found']]):.3f}",
        ],
        ["suspects, mean precision for wrong labels", f"{np.mean([r['precision'] for r in noisy]):.3f}"],
        ["cleanlab's best score, on the same outputs", f"{np.mean([r['cleanlab'] for r in noisy]):.3f}"],
        ["poisoned models left out, whose trigger did not take", len(report_group()) - len(records)],
    ]
    publish("diagnosis", ["Measure", "Result"], rows)


def healthy_subjects(shared):
    def found(name):
        result = sorespot.diagnose(card_of(shared, name), data_of(shared, name, "reference"), quiet=True)
        return ", ".join(finding.kind for finding in result.findings) or "none"

    names = ("mnist-lenet1", "mnist-lenet5", "fashion-lenet1", "fashion-lenet5", "speakers", "cifar10-resnet20")
    publish("healthy-subjects", names, [[kept(f"healthy-{name}", lambda name=name: found(name)) for name in names]])


if __name__ == "__main__":
    main(findings, healthy_subjects)
