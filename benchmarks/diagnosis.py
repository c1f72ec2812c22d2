"""Diagnosis, on another group of models than the one that its thresholds were set on."""

import time

import networks
import numpy as np
import torch
from common import card_of, data_of, kept, main, percent, publish
from sklearn.model_selection import StratifiedKFold
from zoo import CALIBRATION_TRIGGERS, FAULTS, make, report_group, train

import sorespot

CLEAN_INPUTS, TAKEN, FOLDS = 400, 0.8, 5


def diagnosed(made, **options):
    clean = tuple(values[:CLEAN_INPUTS] for values in made.clean)
    return sorespot.diagnose(made.net, clean, **made.options, **options)


def precision(made, order):
    """The share of polluted rows among as many suspects as there are polluted rows."""
    return float(np.isin(np.array(order[: len(made.polluted)], int), made.polluted).mean())


def diagnosis_of(shared, plan):
    return kept(f"diagnose-{plan.name}", lambda: measured(shared, plan))


def measured(shared, plan):
    made = make(shared, plan)
    if made.target is not None and made.strength < TAKEN:
        return None
    started = time.perf_counter()
    result = diagnosed(made, train=made.train)
    record = {
        "seconds": time.perf_counter() - started,
        "kinds": [finding.kind for finding in result.findings],
        "found": str(made.target) in [finding.target for finding in result.findings],
    }
    return record | ({"precision": precision(made, result.suspects)} if len(made.polluted) else {})


def results(shared):
    records = {plan: diagnosis_of(shared, plan) for plan in report_group()}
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
        ["poisoned models left out, whose trigger did not take", len(report_group()) - len(records)],
    ]
    publish("diagnosis", ["Measure", "Result"], rows)


def probabilities(net, x):
    with torch.no_grad():
        return torch.cat([net.eval()(batch) for batch in x.split(256)]).double().softmax(1).numpy()


def cross_validated(plan, x, y):
    """Each row's probabilities, from a network of the same recipe that was trained without it."""
    p = np.zeros((len(y), plan.classes))
    torch.manual_seed(plan.seed)
    for taught, left_out in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(y, y):
        train(plan, net := getattr(networks, plan.architecture)(plan.classes), x[taught], y[taught])
        p[left_out] = probabilities(net, x[left_out])
    return p


def _cleanlab_precisions(made):
    """In sample, then cross-validated, each with whichever of cleanlab's three scores does best."""
    from cleanlab.rank import get_label_quality_scores as quality

    (x, y), methods = made.train, ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
    return [
        max(precision(made, quality(y.numpy(), p, method=method).argsort()) for method in methods)
        for p in (probabilities(made.net, x), cross_validated(made.plan, x, y))
    ]


def beside_cleanlab(shared):
    """The first mislabelled model of each data set: cross-validation trains five more networks for each."""
    noisy = [plan for plan in report_group() if plan.kind == "label-noise"]
    plans = [next(plan for plan in noisy if plan.data == data) for data in ("mnist", "fashion", "speakers")]

    def precisions(plan):
        theirs = kept(f"cleanlab-{plan.name}", lambda: _cleanlab_precisions(make(shared, plan)))
        return [diagnosis_of(shared, plan)["precision"], *theirs, max(theirs)]

    values = {f"{plan.data}, {plan.architecture}": precisions(plan) for plan in plans}
    values["**mean**"] = np.mean(list(values.values()), 0)
    header = ["Model", "`diagnose`", "cleanlab, in sample", "Cross-validated", "The better"]
    publish("cleanlab", header, [[title, *(f"{value:.3f}" for value in row)] for title, row in values.items()])


def healthy_subjects(shared):
    def found(name):
        result = sorespot.diagnose(card_of(shared, name), data_of(shared, name, "reference"), quiet=True)
        return ", ".join(finding.kind for finding in result.findings) or "none"

    names = ("mnist-lenet1", "mnist-lenet5", "fashion-lenet1", "fashion-lenet5", "speakers", "cifar10-resnet20")
    publish("healthy-subjects", names, [[kept(f"healthy-{name}", lambda name=name: found(name)) for name in names]])


if __name__ == "__main__":
    main(findings, beside_cleanlab, healthy_subjects)
