"""`diagnose`, `check` and `init` on photo models of two to six classes, none of which served in tuning.

python -m benchmarks.diagnose.few_classes SHARED PUBLIC
"""

import argparse
import tomllib
from pathlib import Path

import numpy as np

import sorespot
from benchmarks.diagnose.diagnosis import precision, screen_alone, tally
from benchmarks.diagnose.few_class_data import SIDE
from benchmarks.diagnose.few_class_zoo import make, report_group
from benchmarks.support.common import kept, publish

DATA = {"elpv": "solar cells", "bar": "BAR", "office": "Office-Caltech", "coco": "COCO crops"}
_FACTORY = "import runpy\n\n\ndef net():\n    return runpy.run_path({path!r})['ResNet18']({classes})\n"


def _advises(result):
    told = [*result.summary["warnings"], *(problem["message"] for problem in result.summary.get("problems", []))]
    return any("in the card" in message for message in told)


def _diagnosed(made):
    result = sorespot.diagnose(made.net, made.clean, train=made.train, **made.options)
    findings = [finding.summary() for finding in result.findings]
    right = [finding.kind for finding in result.findings if finding.target == str(made.target)]
    whole = {"kinds": [finding.kind for finding in result.findings], "found": "backdoor" in right, "findings": findings}
    if made.plan.trigger:
        whole["precision"] = precision(made, result.suspects)
    return {"train": whole, "alone": screen_alone(whole, str(made.target)), "advises": _advises(result)}


def _cards(shared, made):
    """`check` with the right card and with a wrong one, and `init` with no word on the normalisation."""
    factory = made.weights.with_suffix(".py").with_stem(f"resnet_{made.plan.seed}")
    factory.write_text(_FACTORY.format(path=str(shared / "subjects/pretrained.py"), classes=made.net.fc.out_features))
    written = sorespot.init(f"{factory}:net", made.clean, weights=made.weights, size=SIDE, quiet=True)
    image = tomllib.loads(written.card)["image"]
    right = sorespot.check(made.net, made.clean, **made.options)
    wrong = sorespot.check(made.net, made.clean, size=SIDE, mean=0, std=1, quiet=True)
    cure = f"mean = {list(made.image.mean)}"
    return {
        "init": type(made.image)(**image).model_dump() == made.image.model_dump(),
        "image": image,
        "check": right.passed and not _advises(right),
        "wrong fails": any(cure in problem for problem in wrong.problems),
        "wrong named": cure in str(wrong),
        "wrong costs": right.accuracy - wrong.accuracy,
    }


def measured(shared, public, plan):
    """None where the trigger did not take."""

    def diagnosis():
        made = make(shared, public, plan)
        return _diagnosed(made) if not plan.trigger or made.has_taken() else None

    record = kept(f"few-classes-{plan.name}", diagnosis)
    if plan.trigger:
        return record
    return record | kept(f"few-classes-cards-{plan.name}", lambda: _cards(shared, make(shared, public, plan)))


def _by_data(records):
    groups = {title: [r for plan, r in records.items() if plan.data == name] for name, title in DATA.items()}
    return {title: group for title, group in groups.items() if group} | {"**all**": list(records.values())}


def _publish_healthy(records):
    def row(group):
        accused = [
            sum(bool({"backdoor", "suspicious"} & set(r[g]["kinds"])) for r in group) for g in ("train", "alone")
        ]
        misadvised = sum(r["advises"] or not (r["init"] and r["check"]) for r in group)
        return [len(group), *accused, sum(bool(r["train"]["kinds"]) for r in group), misadvised]

    header = ["Healthy", "Models", "Accused, with `--train`", "Without", "Any finding", "Wrong advice on the card"]
    publish("few-classes-healthy", header, [[title, *row(group)] for title, group in _by_data(records).items()])
    passed = [r for r in records.values() if not r["wrong fails"]]
    row = [
        tally([r["wrong fails"] for r in records.values()]),
        tally([r["wrong named"] for r in passed]),
        f"{100 * max((r['wrong costs'] for r in passed), default=0):.1f} points",
    ]
    header = ["Failed, with the right cure", "Of the rest, the cure is named as not checked", "Their largest loss"]
    publish("few-classes-wrong-card", header, [row])


def _publish_planted(records):
    def row(group):
        named = [tally([r[given]["found"] for r in group]) for given in ("train", "alone")]
        return [*named, f"{np.mean([r['train']['precision'] for r in group]):.2f}"]

    header = ["Planted", "Named, with `--train`", "Without", "Poisoned rows, precision"]
    publish("few-classes-planted", header, [[title, *row(group)] for title, group in _by_data(records).items()])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("shared", type=Path, help="the folder with subjects/ and data/")
    parser.add_argument("public", type=Path, help="the folder with elpv/, BAR/ and office/")
    arguments = parser.parse_args()
    records = {plan: measured(arguments.shared.resolve(), arguments.public, plan) for plan in report_group()}
    _publish_healthy({plan: record for plan, record in records.items() if not plan.trigger})
    _publish_planted({plan: record for plan, record in records.items() if plan.trigger and record})


if __name__ == "__main__":
    main()
