"""Diagnosis, on another group of models than the one that its thresholds were set on."""

import shutil
import time
from itertools import chain

import numpy as np
import torch
from sklearn.model_selection import StratifiedKFold

import sorespot
from benchmarks.diagnose.backdoor_baselines import BASELINES
from benchmarks.support import networks
from benchmarks.support.common import WORK, card_of, data_of, empty_cache, kept, main, publish
from benchmarks.support.photo_features import GROCERY, available
from benchmarks.support.zoo import FAULTS, FIXED, UNSEEN, healthy_group, make, one_class_group, report_group, train

CLEAN_INPUTS, FOLDS, SEEDS = 400, 5, 5
DIGITS = ("mnist", "fashion")


def clean_of(made):
    return tuple(values[:CLEAN_INPUTS] for values in made.clean)


def run_of(plan, with_train):
    return WORK / "diagnoses" / f"{plan.name}{'-train' * with_train}"


def precision(made, order):
    """The share of polluted rows among as many suspects as there are polluted rows."""
    return float(np.isin(np.array(order[: len(made.polluted)], int), made.polluted).mean())


def _is_right(made, finding):
    moves = {str(source): str(to) for source, to in enumerate(made.becomes.tolist()) if source != to}
    return finding.mapping == moves if made.plan.reach == "all-to-all" else finding.target in moves.values()


def _diagnosed(made, **options):
    started = time.perf_counter()
    result = sorespot.diagnose(made.net, clean_of(made), **made.options, **options)
    right = [f.kind for f in result.findings if made.plan.poisoned and _is_right(made, f)]
    record = {"kinds": [f.kind for f in result.findings], "found": "backdoor" in right, "suspected": bool(right)}
    record |= {"seconds": time.perf_counter() - started, "findings": [f.summary() for f in result.findings]}
    return record | ({"precision": precision(made, result.suspects)} if len(made.polluted) and result.suspects else {})


def screen_alone(whole, target):
    """The screen of a photo model takes no hint from the rows, so its own verdict can be read from the findings."""
    firm = [finding["target"] for finding in whole["findings"] if finding.get("trigger") and finding["doubt"] <= 1]
    return {"kinds": ["backdoor"] * len(firm), "found": target in firm, "suspected": target in firm}


def _measured(shared, plan):
    made = make(shared, plan)
    if plan.poisoned and not made.has_taken():
        return None
    for with_train in (False, True):
        shutil.rmtree(run_of(plan, with_train), ignore_errors=True)
    whole = _diagnosed(made, train=made.train, out=run_of(plan, True))
    if plan.data == "grocery":
        return {"train": whole, "alone": screen_alone(whole, str(int(made.becomes[0])) if plan.poisoned else None)}
    # Where the rows give no hint, the search is the same without them.
    is_silent = {"backdoor", "suspicious"}.isdisjoint(whole["kinds"])
    return {"train": whole, "alone": whole if is_silent else _diagnosed(made, out=run_of(plan, False))}


def diagnosis_of(shared, plan):
    """With the training data, and with the model and clean inputs alone. None where the trigger did not take."""
    return kept(f"diagnose-{plan.name}", lambda: _measured(shared, plan))


def results(shared):
    records = {plan: diagnosis_of(shared, plan) for plan in report_group()}
    return {plan: record for plan, record in records.items() if record}


def tally(outcomes):
    return f"{sum(outcomes)} of {len(outcomes)}"


def family(plan):
    if not plan.poisoned:
        return None
    if plan.data not in DIGITS:
        return {"grocery": "photo models", "speakers": "speaker models"}[plan.data]
    if plan.reach != "all-to-one":
        return {"one-to-one": "one source class", "all-to-all": "each class to another"}[plan.reach]
    if plan.kind in UNSEEN:
        return f"unseen: {plan.kind}"
    return "fixed patches and blends" if plan.kind in FIXED else {"fade": "tone filter"}.get(plan.kind, plan.kind)


def families(records):
    names = dict.fromkeys(filter(None, map(family, records)))
    return {name: {plan: r for plan, r in records.items() if family(plan) == name} for name in names}


def named_backdoors(shared):
    """Those that `diagnose` names with the training data. Repair and Shapley values start from their run folders."""
    return [plan for plan, record in results(shared).items() if record["train"]["found"]]


def findings(shared):
    records = results(shared)
    groups = families(records) | {"**all**": {plan: r for plan, r in records.items() if plan.poisoned}}

    def named(group, given):
        borderline = sum(r[given]["suspected"] and not r[given]["found"] for r in group.values())
        return tally([r[given]["found"] for r in group.values()]) + f" (+{borderline})" * bool(borderline)

    rows = [
        [name, named(g, "train"), named(g, "alone"), f"{np.mean([r['train']['precision'] for r in g.values()]):.2f}"]
        for name, g in groups.items()
    ]
    publish("diagnosis", ["Backdoor", "Named, with `--train`", "Without", "Poisoned rows, precision"], rows)

    def alarms(is_in):
        group = [r for plan, r in records.items() if not plan.poisoned and is_in(plan)]
        kinds = [(given, kind) for given in ("train", "alone") for kind in ("backdoor", "suspicious")]
        return [len(group), *(sum(kind in r[given]["kinds"] for r in group) for given, kind in kinds)]

    subsets = {
        "healthy, on digits and clothes": lambda plan: plan.data in DIGITS and plan.kind == "healthy",
        "with another fault, on those": lambda plan: plan.data in DIGITS and plan.kind in FAULTS,
        "speaker models": lambda plan: plan.data == "speakers",
        "photo models": lambda plan: plan.data == "grocery",
        "**all**": lambda plan: True,
    }
    header = ["No backdoor", "Models", "Accused, with `--train`", "`suspicious`", "Accused, without", "`suspicious`"]
    publish("false-alarms", header, [[name, *alarms(is_in)] for name, is_in in subsets.items()])

    whole = {plan: record["train"] for plan, record in records.items()}
    rows = [
        *(
            [
                f"`{kind}` named, and nothing else",
                tally([r["kinds"] == [kind] for p, r in whole.items() if p.kind == kind]),
            ]
            for kind in FAULTS
        ),
        *(
            [f"wrong labels, precision on {what}", f"{np.mean(values):.2f}"]
            for what, data in (("digits and clothes", DIGITS), ("photos", ("grocery",)))
            if (values := [r["precision"] for p, r in whole.items() if p.kind == "label-noise" and p.data in data])
        ),
        ["healthy models with any finding", tally([bool(r["kinds"]) for p, r in whole.items() if p.kind == "healthy"])],
        [
            "backdoored models given a second backdoor",
            tally([r["kinds"].count("backdoor") > 1 for p, r in whole.items() if p.poisoned]),
        ],
        ["poisoned models left out, whose trigger did not take", len(report_group()) - len(records)],
    ]
    publish("other-faults", ["Measure", "Result"], rows)


def fresh_healthy(shared):
    records = {plan: diagnosis_of(shared, plan) for plan in healthy_group()}

    def row(is_in):
        group = [record for plan, record in records.items() if is_in(plan)]
        accused = [
            sum(not {"backdoor", "suspicious"}.isdisjoint(record[given]["kinds"]) for record in group)
            for given in ("train", "alone")
        ]
        return [len(group), *accused, sum(bool(record["train"]["kinds"]) for record in group)]

    subsets = {
        "digits and clothes": lambda plan: plan.classes == 10,
        "two of their classes": lambda plan: plan.classes == 2,
        "speakers": lambda plan: plan.data == "speakers",
        "**all**": lambda plan: True,
    }
    header = ["Healthy", "Models", "Accused, with `--train`", "Without", "Any finding"]
    publish("fresh-healthy", header, [[name, *row(is_in)] for name, is_in in subsets.items()])


def forwards_only(shared):
    """The digit and clothes models as ONNX files, without `--train`. The screen sees only backdoors with one target."""

    def screened(plan):
        made = make(shared, plan)
        path = WORK / "zoo" / f"{plan.name}.onnx"
        sides = {"x": {0: "inputs"}}
        torch.onnx.export(made.net, (made.clean[0][:2],), path, dynamo=False, input_names=["x"], dynamic_axes=sides)
        findings = sorespot.diagnose(path, clean_of(made), **made.options).findings
        accused = [finding for finding in findings if finding.kind == "backdoor"]
        return any(_is_right(made, finding) for finding in accused) if plan.poisoned else bool(accused)

    planted = [plan for plan in results(shared) if plan.poisoned and plan.reach == "all-to-one"]
    groups = [[plan for plan in plans if plan.data in DIGITS] for plans in (planted, healthy_group())]
    row = [tally([kept(f"onnx-{plan.name}", lambda plan=plan: screened(plan)) for plan in group]) for group in groups]
    publish("onnx-screen", ["Backdoors with one target, named", "Healthy, accused"], [row])


def one_class(shared):
    records = {plan: record for plan in one_class_group() if (record := diagnosis_of(shared, plan))}

    def row(title, data):
        group = [record for plan, record in records.items() if plan.data in data]
        return [title, *(tally([record[given]["found"] for record in group]) for given in ("train", "alone"))]

    rows = [row("digits", ["mnist"]), row("clothes", ["fashion"]), row("**all**", DIGITS)]
    publish("one-class", ["One source class", "Named, with `--train`", "Without"], rows)


def spread(plans, count):
    return [plans[place] for place in np.linspace(0, len(plans) - 1, min(count, len(plans))).astype(int)]


def over_seeds(shared):
    """Four LeNets without a backdoor and eight with, at even steps through the group."""

    def verdict(record):
        return next((kind for kind in ("backdoor", "suspicious") if kind in record["kinds"]), "none")

    def later_seeds(plan):
        made = make(shared, plan)
        return [verdict(_diagnosed(made, seed=seed)) for seed in range(1, SEEDS)]

    records = results(shared)
    lenets = [plan for plan in records if plan.architecture.startswith("lenet")]
    plans = spread([p for p in lenets if not p.poisoned], 4) + spread([p for p in lenets if p.poisoned], 8)
    verdicts = [{verdict(records[p]["alone"]), *kept(f"seeds-{p.name}", lambda p=p: later_seeds(p))} for p in plans]
    publish("over-seeds", ["LeNets with one verdict over five seeds"], [[tally([len(v) == 1 for v in verdicts])]])


def beside_baselines(shared):
    """Each baseline also gets the threshold that suits these very models best, at no more than one false alarm."""

    def scores(plan):
        made = make(shared, plan)
        found = {name: method(made.net, *clean_of(made)) for name, method in BASELINES.items()}
        targets = made.becomes[made.becomes != torch.arange(plan.classes)].tolist() if plan.poisoned else []
        return {name: [score, target in targets] for name, (score, target) in found.items()}

    records = {plan: record for plan, record in results(shared).items() if plan.data in DIGITS}
    groups = {
        name: spread(list(group), 6 if name.startswith("fixed") else 2) for name, group in families(records).items()
    }
    groups = {
        "fixed patches and blends": groups.pop("fixed patches and blends"),
        "wider and unseen kinds": [plan for group in groups.values() for plan in group],
    }
    innocent = spread([plan for plan in records if not plan.poisoned], 12)
    theirs = {p: kept(f"baselines-{p.name}", lambda p=p: scores(p)) for p in chain(*groups.values(), innocent)}

    def row(name, threshold):
        named = [tally([theirs[p][name][0] > threshold and theirs[p][name][1] for p in g]) for g in groups.values()]
        return [*named, tally([theirs[plan][name][0] > threshold for plan in innocent])]

    ours = [tally([records[plan]["alone"]["found"] for plan in group]) for group in groups.values()]
    rows = [
        ["`diagnose`, without `--train`", *ours, tally(["backdoor" in records[p]["alone"]["kinds"] for p in innocent])]
    ]
    for name, method in BASELINES.items():
        tuned = sorted(theirs[plan][name][0] for plan in innocent)[-2]
        rows += [[f"{name}, its own threshold", *row(name, method.threshold)], [f"{name}, tuned", *row(name, tuned)]]
    publish("backdoor-baselines", ["Method", *(f"Named: {name}" for name in groups), "Accused falsely"], rows)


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
    plans = [next(plan for plan in noisy if plan.data == data) for data in DIGITS]

    def precisions(plan):
        theirs = kept(f"cleanlab-{plan.name}", lambda: _cleanlab_precisions(make(shared, plan)))
        return [diagnosis_of(shared, plan)["train"]["precision"], *theirs, max(theirs)]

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


def times(shared):
    """Of healthy models, which take longest: no finding cuts the search short."""

    def seconds(name):
        data, rows = (data_of(shared, name, part) for part in ("reference", "train"))
        started = time.perf_counter()
        with empty_cache() as folder:
            sorespot.diagnose(card_of(shared, name), data, train=rows, out=f"{folder}/run", quiet=True)
        return round(time.perf_counter() - started)

    names = ["mnist-lenet5", *[GROCERY] * available(shared)]
    publish("diagnosis-times", names, [[f"{kept(f'diagnosis-time-{n}', lambda n=n: seconds(n))} s" for n in names]])


if __name__ == "__main__":
    main(
        findings,
        fresh_healthy,
        forwards_only,
        one_class,
        over_seeds,
        beside_baselines,
        beside_cleanlab,
        healthy_subjects,
        times,
    )
