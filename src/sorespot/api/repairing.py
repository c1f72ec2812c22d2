"""`repair`: a mended copy of the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

import safetensors.torch
from torch import nn

from sorespot.api.options import Common, number, positive
from sorespot.api.prescribing import Prescription, field_answers
from sorespot.api.session import paths_among, session_for
from sorespot.data.answers import several
from sorespot.data.overlap import marks_bytes, read_marks
from sorespot.errors import InputError
from sorespot.model.torch_subject import TorchSubject
from sorespot.repairs.retraining import planned_steps, retrain
from sorespot.runs.cards import card_bytes
from sorespot.runs.folder import Run, read_run
from sorespot.runs.report import Bar, InRun, Next, Report, Section, Table
from sorespot.runs.result import Result, saved_folder

_MEANINGS = {
    "accuracy": "clean inputs classified correctly",
    "mutated_accuracy": "mutated inputs classified correctly",
    "robust_accuracy": "correct, with no failure found by a fresh search",
    "trigger_success": "sent to the target by the recovered trigger",
    "fresh_trigger_success": "sent there by a new trigger of that size, fitted to each model",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Repair(Result):
    model: nn.Module | None
    """The repaired copy, or None where it lost too much clean accuracy."""
    before: dict[str, float]
    after: dict[str, float]


def _runs(given: Any) -> list[Run]:
    runs = []
    for folder in dict.fromkeys(saved_folder(run) for run in several(given)):
        run = read_run(folder, "select", "generate", "diagnose", "scan")
        parts = [folder / step for step in ("select", "generate", "diagnose") if (folder / step).is_dir()]
        runs += [read_run(part, part.name) for part in parts] if run.command == "scan" else [run]
    return runs


def _files(subject: TorchSubject, trained_on: set[str]) -> Iterator[tuple[str, bytes]]:
    module = subject.module
    weights = {key: value.detach().cpu().contiguous().clone() for key, value in module.state_dict().items()}
    yield "model.safetensors", safetensors.torch.save(weights)
    yield "trained-on.txt", marks_bytes(trained_on)
    spec = subject.card.model or f"{type(module).__module__}:{type(module).__qualname__}"
    keys = {"model": spec, "weights": "model.safetensors", "trained_on": "trained-on.txt"}
    yield "model.toml", card_bytes(subject.card.model_copy(update=keys))


def repair(
    model: Any,
    data: Any,
    *,
    from_: Any,
    labels: Any = None,
    train: Any = None,
    pool: Any = None,
    max_drop: float | str = 2,
    effort: float = 1,
    **common: Unpack[Common],
) -> Repair:
    """Train a copy of the model with the remedies that the runs call for. `max_drop` is in points of accuracy."""
    positive(effort=effort)
    allowed, runs = float(number(str(max_drop).removesuffix("%"), "--max-drop")) / 100, _runs(from_)
    # A scan's selection is optional: it counts only once it is labelled.
    selections = [
        r for r in runs if r.command == "select" and (labels or not (r.folder.parent / "checksums.json").exists())
    ]
    if labels and not selections:
        raise InputError("--labels needs the selection that they answer. Add its run with --from.")
    with session_for("repair", model, data, common) as session:
        subject, plan = session.subject, Prescription(session)
        subject.require("training", "repair")
        assert isinstance(subject, TorchSubject)
        earlier = read_marks(subject.card.trained_on)
        if selections:
            answers, audited = field_answers(session, selections, labels, pool)
            plan.bar(answers.source, audited)
        plan.split(session.labelled(data, "data"), earlier)
        if selections:
            plan.add_answers(answers)
        for run in runs:
            if run.command == "generate":
                plan.add_tests(run)
            elif run.command == "diagnose":
                plan.add_diagnosis(run, None if train is None else session.labelled(train, "train"))
        if not plan.remedies:
            raise InputError("the runs given with --from found nothing to repair. Give tests, answers or a finding.")

        steps = planned_steps(subject, plan.clean, plan.remedies, effort)
        repaired = retrain(subject, plan.clean, plan.remedies, steps, session.seed)
        before, after = (
            {name: measure(s, plan.held) for name, measure in plan.measures.items()} for s in (subject, repaired)
        )
        drop = before["accuracy"] - after["accuracy"]
        accepted, names = drop <= allowed + 1e-6, list(dict.fromkeys(remedy.name for remedy in plan.remedies))

        table = [[name, Bar(before[name]), Bar(after[name]), _MEANINGS[name.rstrip("_0123456789")]] for name in before]
        measured = f"On {len(plan.held):,} held-out inputs. Neither they nor their twins were trained on."
        report = Report(
            f"Repaired ({', '.join(names)}). "
            f"Clean accuracy went from {before['accuracy']:.1%} to {after['accuracy']:.1%}."
            if accepted
            else f"Rejected: clean accuracy fell by {100 * drop:.1f} points, and --max-drop allows {100 * allowed:g}. "
            "No model was written. Give more data, or a lower --effort.",
            "fine" if accepted else "problem",
            [f"  {name}: {before[name]:.1%} → {after[name]:.1%}" for name in before],
            [
                (f"{size:,}", name.replace("_", " ") if "_" in name else f"inputs trained on, from the {name}")
                for name, size in plan.counts.items()
            ],
            [Section("Before and after", measured, table=Table(["Measure", "Before", "After", "Meaning"], table))],
            Next("test it afresh, on data that it has not seen", ["scan", InRun("model.toml"), "NEW_DATA"])
            if accepted
            else None,
        )
        summary = {
            "status": "complete" if accepted else "rejected",
            "passed": accepted,
            "before": before,
            "after": after,
            "remedies": names,
            "held_out": len(plan.held),
            "trained_on": plan.counts,
            "steps": steps,
        }
        options = {
            "from": [run.folder for run in runs],
            "labels": paths_among(several(labels)),
            "max_drop": max_drop,
            "effort": effort,
        }
        return session.finish(
            Repair,
            report,
            summary,
            options,
            lambda: _files(repaired, earlier | plan.trained_on) if accepted else (),
            model=repaired.module if accepted else None,
            before=before,
            after=after,
        )
