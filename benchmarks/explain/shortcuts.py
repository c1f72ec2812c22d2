"""Planted shortcuts: whether `explain` finds and doubts them, and how much `repair --remove` mends."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import sorespot
from benchmarks.explain import peers
from benchmarks.explain.cases import cases
from benchmarks.support import panel_features
from benchmarks.support.common import kept, percent, publish
from benchmarks.support.panel_photos import main
from sorespot.core.concepts.evidence import shapley_values
from sorespot.core.runs.session import session_for
from sorespot.features.explain.account import presences_in
from sorespot.features.explain.inquiry import Inquiry
from sorespot.features.explain.survey import passes_over

_COSTLY = 0.1  # to the worst group
_FOUND = 0.95  # AUROC
_ALIKE = 0.85  # the AUROC at which a suspect is the planted shortcut
_TWINS = 50
_ATTRIBUTIONS = {
    "`explain`": shapley_values,
    "gradient × activation": peers.gradient_times_activation,
    "activations": peers.activations,
}
_METHODS = [*_ATTRIBUTIONS, "CRAFT", "SpRAy"]


def groups(case):
    def measure():
        return {"as trained": case.groups_of(case.net), "healthy": case.groups_of(case.healthy.net)}

    return kept(f"shortcut-{case.name}-groups", measure)


def worst_groups(case):
    """As trained, and for the twin that never saw the shortcut, on inputs without it."""
    measured = groups(case)
    return min(measured["as trained"]), min(measured["healthy"][::2])


def costly(folders):
    """Fresh copies, so that each one's network and photos are let go."""
    for case in cases(folders):
        trained, healthy = worst_groups(replace(case))
        if healthy - trained >= _COSTLY:
            yield replace(case)


def _best_auroc(carries, presences):
    return max((float(roc_auc_score(carries, one)) for one in presences), default=0.5)


def _found(case):
    """On unseen inputs, each with and without the shortcut. In DATA, the class alone would tell the carriers."""
    twins = case.test.x.unflatten(0, (2, -1))[:, :_TWINS].flatten(0, 1)
    carries = np.arange(len(twins)) >= len(twins) // 2
    data = case.given("data")
    shown = {}
    with session_for("explain", case.net, data, case.options) as session:
        inquiry = Inquiry.of(session.runner, [session.labelled(data, "data")], [])
        stage = inquiry.discovery.stage
        source = session.data(twins.numpy(), "pool")
        seen = list(passes_over(session.runner, stage, source, np.arange(len(twins))))
        for name, attribution in _ATTRIBUTIONS.items():
            own = replace(inquiry, discovery=replace(inquiry.discovery, attribution=attribution))
            found = [one for one in own.found() if one.concept.label == 0]
            leading = sorted(found, key=lambda one: -one.concept.share)[: peers.LEADING]
            shown[name] = np.concatenate([presences_in(own, leading, part) for part in seen], 1)
        members = torch.from_numpy(data[0][data[1] == 0])
        shown["CRAFT"] = peers.craft(stage, members, twins)
        shown["SpRAy"] = peers.spray(session.subject, members, twins)
    return {name: _best_auroc(carries, presences) for name, presences in shown.items()}


def _title(case):
    return f"{case.data}, {case.network}: {case.kind} at {case.strength:.0%}"


def _halves(results):
    """The reported kinds, and then the tuned ones."""
    for title, is_tuned in (("reported kinds", False), ("tuned kinds", True)):
        yield title, [result for case, result in results if case.is_tuned == is_tuned]


def finding(folders):
    results = [
        (replace(case), kept(f"shortcut-{case.name}-found", lambda case=case: _found(case))) for case in costly(folders)
    ]
    rows = []
    for title, own in _halves(results):
        found = (f"{sum(one[name] >= _FOUND for one in own)} of {len(own)}" for name in _METHODS)
        rows.append([f"found, {title}", *found])
        rows.append([f"mean AUROC, {title}", *(f"{np.mean([one[name] for one in own]):.2f}" for name in _METHODS)])
    publish("shortcuts-found", ["", *_METHODS], rows)


def _encoder(case):
    """No encoder of voices reads texts, and none is recommended for a second opinion on a hum."""
    return None if "audio" in case.options["card"] else panel_features.encoder("SigLIP")


def _concepts(case, result):
    """Each concept's row, with how well its presence tells the planted carriers."""
    members = result.table("concept-members")
    rows = []
    for row in result.concepts:
        own = members[(members.concept == row.number) & members.presence.notna()]
        carries = case.carries("data")[own.id.astype(int)]
        auroc = _best_auroc(carries, [own.presence]) if case.kind else 0.5
        rows.append(row.summary() | {"auroc": auroc})
    return rows


def explained(case, with_encoder):
    def measure():
        encoder = _encoder(case) if with_encoder else None
        return _concepts(case, sorespot.explain(case.net, case.given("data"), encoder=encoder, **case.options))

    return kept(f"shortcut-{case.name}-explained-{with_encoder}", measure)


def _is_doubted(case, concepts):
    return any(one["suspect"] and one["class"] == case.classes[0] and one["auroc"] >= _ALIKE for one in concepts)


def doubting(folders):
    healthy = list(dict.fromkeys(case.healthy for case in cases(folders)))
    rows = []
    for title, with_encoder in (("with SigLIP", True), ("without an encoder", False)):
        results = [(replace(case), _is_doubted(case, explained(case, with_encoder))) for case in costly(folders)]
        accused = [
            {one["class"] for one in explained(replace(case), with_encoder) if one["suspect"]} for case in healthy
        ]
        classes = sum(len(case.classes) for case in healthy)
        doubted = (f"{sum(own)} of {len(own)}" for _, own in _halves(results))
        rows.append([title, *doubted, f"{sum(map(len, accused))} of {classes}"])
    publish("shortcuts-suspect", ["`suspect`", "Reported kinds", "Tuned kinds", "Classes of healthy models"], rows)


def removed(case):
    """As a person would, it picks the concept whose crops show the shortcut. `repair` gets no group labels."""
    data = case.given("data")
    with tempfile.TemporaryDirectory() as folder:
        explanation = sorespot.explain(case.net, data, out=Path(folder) / "run", **case.options)
        own = [one for one in _concepts(case, explanation) if one["class"] == case.classes[0]][: peers.LEADING]
        best = max(one["auroc"] for one in own)
        number = next(one["concept"] for one in own if one["auroc"] >= min(best, _FOUND))
        started = time.process_time()
        result = sorespot.repair(case.net, data, from_=explanation, remove=number, **case.options)
    return {
        "seconds": time.process_time() - started,
        "groups": case.groups_of(result.model or case.net),
        "status": "passed" if result.passed else result.summary["status"],
        "report": str(result),
    }


def _dfr(case):
    """Its best setting, chosen on the very inputs that score it."""
    answers = peers.dfr(case.subject_of(case.net), case.part("data"), case.carries("data"), case.test.x)
    return max(min(case.groups(torch.from_numpy(one))) for one in answers)


def removing(folders):
    rows = []
    results = []
    for case in costly(folders):
        trained, healthy = worst_groups(case)
        ours = kept(f"shortcut-{case.name}-removed", lambda case=case: removed(case))
        mended = [min(ours["groups"]), kept(f"shortcut-{case.name}-dfr", lambda case=case: _dfr(case))]
        results.append((replace(case), (np.array(mended) - trained) / (healthy - trained)))
        title = _title(case) + " (tuned)" * case.is_tuned
        rows.append([title, *map(percent, (trained, *mended, healthy)), ours["status"]])
    for title, own in _halves(results):
        closed = (f"**{share:.0%}**" for share in np.minimum(own, 1).mean(0))
        rows.append([f"**Gap closed, {title}**", "", *closed, "", ""])
    publish("shortcuts-removed", ["Worst group", "As trained", "`--remove`", "DFR", "Healthy twin", "Result"], rows)


def _passes(case):
    """In CPU time, against the model's own pass over DATA in batches of 32."""
    data = case.given("data")
    x = case.subject_of(case.net).medium.normalise(torch.from_numpy(data[0]))

    def plain():
        with torch.no_grad():
            return [case.net(part) for part in x.split(32)]

    def seconds(work):
        started = time.process_time()
        work()
        return time.process_time() - started

    plain()
    ours = seconds(lambda: sorespot.explain(case.net, data, **case.options))
    return {"inputs": len(x), "seconds": ours, "passes": ours / seconds(plain)}


def timing(folders):
    rows = []
    for case in {case.network: case for case in cases(folders)}.values():
        record = kept(f"shortcut-{case.name}-time", lambda case=case: _passes(replace(case)))
        rows.append([case.network, record["inputs"], f"{record['seconds']:.1f}", f"{record['passes']:.1f}"])
    publish("shortcuts-time", ["Model", "Inputs", "Seconds", "Plain passes"], rows)


if __name__ == "__main__":
    main(finding, doubting, removing, timing)
